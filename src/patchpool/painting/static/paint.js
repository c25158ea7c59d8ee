// The painting page: this joins its controls to its actions, and starts it.

import "./brush.js";
import { editClass, keepListening, openImage, refresh } from "./actions.js";
import { ClassList } from "./class-list.js";
import { byId, counted, element, percent } from "./dom.js";
import { drawReadouts, resetLook } from "./readouts.js";
import { call } from "./requests.js";
import { intervalText, SaveDialog } from "./save-dialog.js";
import { chosenClass, drawers, queue, redraw, scene } from "./scene.js";
import { choose, onKey, press, WIDTHS } from "./shortcuts.js";
import { drawLayers, map } from "./viewer.js";

const AFTER_MOVING = 100;
const KEY_OF_BUTTON = {
  previous: "arrowleft",
  next: "arrowright",
  suggested: "n",
  undo: "u",
  redo: "r",
  "show-keys": "?",
  brush: "b",
  eraser: "e",
  hand: "m",
  outlines: "o",
  doubt: "d",
  strokes: "s",
  overlay: "v",
};

const focusMap = () => byId("map").focus({ preventScroll: true });

const classList = new ClassList(
  byId("class-list"),
  (name) => {
    choose(name);
    focusMap();
    redraw();
  },
  (action, values) => queue.run(() => editClass(action, values)),
  "Find a class",
);

const saveDialog = new SaveDialog({
  queue,
  refresh,
  describe: (/** @type {import("./scene.js").Saved} */ { images, estimate }) => [
    element("p", {}, `It learned afresh from all the strokes on ${counted(images, "image")}.`),
    estimate
      ? element(
          "p",
          {},
          "Mean IoU on held-out images’ strokes: ",
          element("b", {}, percent(estimate.rate)),
          ` (${intervalText(estimate)}).`,
        )
      : "",
  ],
  goOn: "Keep painting",
  onFinish: () => {
    scene.finished = true;
  },
});

drawers.push(
  drawReadouts,
  drawLayers,
  () => {
    const listed = scene.told.classes.map(({ name, images, colour }) => ({ name, images, colour }));
    classList.show(listed, chosenClass()?.name);
  },
  () => saveDialog.show(scene.told.job, scene.unreachable ? byId("message").textContent : ""),
);

for (const [id, key] of Object.entries(KEY_OF_BUTTON))
  byId(id).onclick = () => {
    focusMap();
    press(key);
  };
byId("save").onclick = () => saveDialog.save();
byId("look").oninput = byId("opacity").oninput = redraw;
byId("reset-look").onclick = () => {
  resetLook();
  redraw();
};
byId("size").oninput = () => {
  scene.width = WIDTHS[byId("size", HTMLInputElement).valueAsNumber];
  redraw();
};
byId("image").onchange = () => {
  const row = byId("image", HTMLSelectElement).selectedIndex;
  queue.run(() => openImage(row));
  focusMap();
};

function releaseSpace() {
  scene.spaceHeld = false;
  redraw();
}
document.addEventListener("keydown", (event) => onKey(event, classList));
document.addEventListener("keyup", ({ key }) => key === " " && releaseSpace());
window.addEventListener("blur", releaseSpace);
window.addEventListener("beforeunload", (event) => scene.unsaved && event.preventDefault());

let settling = 0;
map.on("moveend", () => {
  clearTimeout(settling);
  settling = setTimeout(() => queue.run(() => scene.finished || refresh()), AFTER_MOVING);
});

queue.run(async () => {
  scene.about = await call("about");
  resetLook();
  const row = Number(location.hash.slice(1)) - 1;
  await openImage(scene.about.names[row] ? row : 0);
  if (!scene.told.classes.length) classList.focus();
  keepListening();
});
