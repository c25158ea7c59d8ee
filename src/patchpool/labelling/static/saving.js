// What the labelling page says of the model that it has saved.

import { refresh } from "./browsing.js";
import { byId, counted, element, percent } from "./dom.js";
import { intervalText, SaveDialog } from "./save-dialog.js";
import { queue, state } from "./state.js";

/** @import { Estimate, Saved } from "./state.js" */

const FEW_SCORED = 30;

/** @type {(opening: string, estimate: Estimate, noun: string) => HTMLElement} */
const accuracy = (opening, estimate, noun) =>
  element(
    "p",
    {},
    opening,
    element("b", {}, percent(estimate.rate)),
    ` (${intervalText(estimate)}), on ${counted(estimate.of, noun)}.`,
  );

/** @param {Saved} saved */
function describe({ labelled, proposed, estimate, test }) {
  const others = proposed ? `, and from its proposals for ${counted(proposed, "other")}` : "";
  return [
    element("p", {}, `It learned from ${counted(labelled, "labelled image")}${others}.`),
    estimate
      ? accuracy("Expected accuracy: ", estimate, "held-out image")
      : element(
          "p",
          {},
          "There is no estimate. For one, label some images under Check, and save again.",
        ),
    estimate && estimate.of < FEW_SCORED
      ? element("p", {}, "So few say little. For a narrower interval, label more under Check.")
      : "",
    test ? accuracy("Accuracy on the held-out split: ", test, "image") : "",
  ];
}

export const saveDialog = new SaveDialog({
  queue,
  refresh,
  describe,
  goOn: "Keep labelling",
  onFinish: () => {
    state.finished = true;
  },
});

export const drawSaving = () =>
  saveDialog.show(state.pile.job, state.unreachable ? byId("message").textContent : "");
