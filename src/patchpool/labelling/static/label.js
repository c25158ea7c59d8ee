// The labelling page: this joins its controls to its actions, and starts it.

import { moveTo, openZoom, refresh, show, showMore, stepTo, toggle } from "./browsing.js";
import { ClassList } from "./class-list.js";
import { byId, element } from "./dom.js";
import { editClass, giveLabel, settleLost } from "./editing.js";
import { cardOf, drawGrid } from "./grid.js";
import { focusImages, onKey, press } from "./keys.js";
import { say } from "./messages.js";
import { drawPanels } from "./panels.js";
import { drawSaving, saveDialog } from "./saving.js";
import { items, onChange, queue, redraw, state } from "./state.js";
import { TOUR, VIEWS } from "./views.js";
import { drawZoom, magnify } from "./zoom.js";

const POLL_EVERY = 1000;
const NEARLY_ALL = 0.9;
const KEY_OF_BUTTON = {
  accept: "enter",
  confirm: "r",
  skip: "s",
  undo: "u",
  next: "n",
  "show-keys": "?",
  heat: "h",
  "close-zoom": "z",
  onward: "]",
};

const classList = new ClassList(
  byId("class-list"),
  (name) => queue.aim(() => giveLabel(name)),
  (action, values) => queue.run(() => editClass(action, values)),
);

/** @param {MouseEvent} event */
function onImagesClick({ target, shiftKey, detail }) {
  if (!(target instanceof Element)) return;
  const boxes = [...byId("sections").children];
  const section = state.screen.sections[boxes.findIndex((box) => box.contains(target))];
  const item = section?.items.find((each) => cardOf(each).contains(target));
  queue.aim(() => {
    if (target.closest(".more")) return showMore(section);
    if (target.closest(".select-all")) return toggle(section.items);
    if (!item) return;
    if (!shiftKey) toggle([item]);
    if (shiftKey) stepTo(items().indexOf(item), true);
    else moveTo(items().indexOf(item));
    if (detail === 2) openZoom(false);
  });
}

/** Follow other tabs and programs, the encoding and any training. */
async function poll() {
  const wasEncoding = state.pile.encoded < state.pile.usable || !state.screen.encoded;
  await refresh().catch((error) => {
    state.unreachable = true;
    throw error;
  });
  if (state.unreachable) say();
  state.unreachable = false;
  // Images are never swapped under someone who could be about to label them.
  const isUnused = !state.screen.encoded && !state.pile.classes.length && !state.selected.size;
  if (wasEncoding && state.pile.encoded && (isUnused || !items().length))
    await show(state.screen.view);
}

async function keepPolling() {
  await queue.run(() => state.finished || poll());
  if (!state.finished) setTimeout(keepPolling, POLL_EVERY);
}

for (const draw of [drawGrid, drawPanels, drawZoom, drawSaving]) onChange(draw);
onChange(() => classList.show(state.pile.classes));

for (const [id, key] of Object.entries(KEY_OF_BUTTON)) byId(id).onclick = () => press(key);
for (const name of TOUR)
  byId("views").append(
    element("button", { name, onclick: () => queue.run(() => show(name)) }, VIEWS[name].title),
  );
byId("skipped").onclick = () => queue.run(() => show("skipped"));
byId("unreadable").onclick = () => queue.run(() => show("unreadable"));
byId("restore").onclick = () => queue.run(() => settleLost(true));
byId("forget").onclick = () => queue.run(() => settleLost(false));
byId("sections").onclick = onImagesClick;
byId("stage").onclick = () => magnify(state.zoom.scale < 4 ? 2 * state.zoom.scale : 1);
byId("save").onclick = () => saveDialog.save();
byId("only").onchange = () => {
  const only = byId("only", HTMLSelectElement).value || null;
  queue.run(() => show(state.screen.view, only));
  focusImages();
};
byId("side").oninput = () => {
  state.side = byId("side", HTMLInputElement).valueAsNumber;
  redraw();
};

document.addEventListener("keydown", (event) => onKey(event, classList));
// Once a button or a dialog has done its work, Enter and Space belong to the images again.
document.addEventListener("click", ({ target }) => {
  if (
    target instanceof Element &&
    target.closest("button") &&
    !document.querySelector("dialog[open]")
  )
    focusImages();
});
document.addEventListener("close", focusImages, { capture: true });

queue.run(async () => {
  await refresh();
  const { labelled, usable } = state.pile;
  await show(labelled >= NEARLY_ALL * usable ? "doubtful" : labelled ? "ask" : "clusters");
});
keepPolling();
