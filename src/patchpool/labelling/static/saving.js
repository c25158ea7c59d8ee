// The dialog that follows training. It is modal, so no key reaches the images meanwhile.

import { refresh } from "./browsing.js";
import { byId, counted, element, percent, whenChanged } from "./dom.js";
import { intervalText } from "./panels.js";
import { call } from "./requests.js";
import { queue, redraw, state } from "./state.js";

/** @import { Estimate, Job, Saved } from "./state.js" */

const FEW_SCORED = 30;

/** @type {Record<string, string>} */
const TITLES = {
  running: "Training…",
  done: "The model is saved",
  failed: "No model was saved",
  cancelled: "Training was cancelled",
};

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
function paragraphs({ path, command, labelled, proposed, estimate, test, warnings }) {
  const others = proposed ? `, and from its proposals for ${counted(proposed, "other")}` : "";
  return [
    element("p", {}, element("code", {}, path)),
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
    ...warnings.map((text) => element("p", { className: "warning" }, text)),
    element("p", {}, "Next, label new images with ", element("code", {}, command)),
  ];
}

const drawJob = whenChanged((/** @type {Job} */ { phase, stage, share, error, result }) => {
  byId("saving-title").textContent = TITLES[phase];
  byId("saving-text").replaceChildren(
    ...(result ? paragraphs(result) : [element("p", {}, error ?? stage ?? "")]),
  );
  Object.assign(byId("progress"), { hidden: phase !== "running", value: share ?? 0 });
  if (!share) byId("progress").removeAttribute("value"); // The bar then moves to and fro.
  byId("leave-saving").textContent = phase === "running" ? "Cancel" : "Keep labelling";
  byId("finish").hidden = !result;
});

export function drawSaving() {
  const watched = state.saving === "watching" && state.pile.job;
  if (state.unreachable) drawJob({ phase: "failed", error: byId("message").textContent });
  else drawJob(watched || { phase: "running", stage: "Starting" });
}

export function save() {
  state.saving = "asked";
  redraw();
  byId("saving", HTMLDialogElement).showModal();
  byId("saving").focus(); // So that a stray Enter presses no button.
  queue.run(async () => {
    await call("save");
    await refresh();
    state.saving &&= "watching";
  });
}

export function leaveSaving() {
  state.saving = "";
  queue.run(() => call("cancel"));
}

export async function finish() {
  await call("finish");
  state.finished = true;
  document.body.replaceChildren(
    element("span"),
    element("section", {}, "Finished. You can close this tab."),
  );
}
