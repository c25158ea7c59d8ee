// Drawing the counts, the estimate and the tools round the images.

import { byId, counted, element, percent, whenChanged, whole, write } from "./dom.js";
import { intervalText } from "./save-dialog.js";
import { shownLabel, shownProposal, state, targets } from "./state.js";
import { BY_CLASS, TOUR, VIEWS } from "./views.js";

const drawFilter = whenChanged((/** @type {{ names: string[], only: string | null }} */ now) => {
  const options = now.names.map((value) =>
    element("option", { value, selected: value === now.only }, value),
  );
  byId("only").replaceChildren(element("option", { value: "" }, "All classes"), ...options);
});

function drawCounts() {
  const { labelled, usable, encoded, skipped, unreadable, table, lost } = state.pile;
  write("labelled", whole(labelled));
  write("total", `of ${whole(usable)}`);
  write("encoding", encoded < usable && `Encoding: ${percent(encoded / usable)}`);
  write("skipped", skipped && `${whole(skipped)} skipped`);
  write("unreadable", unreadable && `${whole(unreadable)} unreadable`);
  write("table", `Every change is saved in ${table}`);
  write("estimate", state.estimate ? percent(state.estimate.rate) : "–");
  write(
    "interval",
    state.estimate
      ? `${intervalText(state.estimate)}, on ${whole(state.estimate.of)} ${state.estimate.of < usable ? "drawn at random" : "images"}`
      : "Label two classes, then some images under Teach or Check.",
  );
  byId("lost").hidden = !lost.count;
  write(
    "lost-text",
    `Another program has changed ${counted(lost.count, "label")} that you gave here, perhaps by saving an older copy of the table: ${lost.names}.`,
  );
}

function drawTools() {
  const { view, only } = state.screen;
  for (const button of byId("views").querySelectorAll("button"))
    button.ariaPressed = `${button.name === view}`;
  drawFilter({ names: state.pile.classes.map(({ name }) => name), only });
  byId("only", HTMLSelectElement).disabled = !BY_CLASS.includes(view);
  byId("side", HTMLInputElement).valueAsNumber = state.side;
  byId("selection").textContent = state.selected.size
    ? `${whole(state.selected.size)} selected`
    : "";
  byId("accept", HTMLButtonElement).disabled = !targets().some(shownProposal);
  byId("confirm", HTMLButtonElement).disabled = !targets().some(shownLabel);
  byId("undo", HTMLButtonElement).disabled = !state.history.length;
}

function drawGuide() {
  const { view, encoded } = state.screen;
  const onward = TOUR.includes(view) && TOUR[TOUR.indexOf(view) + 1];
  const early = !encoded && " The images were still being encoded, so press N to look again.";
  write("about", VIEWS[view].about + (state.screen.sections.length && early ? early : ""));
  write("onward", Boolean(onward) && `Then: ${VIEWS[onward || view].title} →`);
}

export function drawPanels() {
  drawCounts();
  drawTools();
  drawGuide();
}
