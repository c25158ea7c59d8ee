// What each key does. Most buttons press one.

import { openImage, redo, undo } from "./actions.js";
import { KEYED_CLASSES } from "./class-list.js";
import { byId } from "./dom.js";
import { say } from "./messages.js";
import { queue, redraw, scene, suggestion } from "./scene.js";
import { fit, map } from "./viewer.js";

export const WIDTHS = [1, 2, 3, 5, 7, 10, 15, 20, 30, 50, 75, 100, 150, 250, 500];
const PAN = 120;

/** @param {string | undefined} name */
export const choose = (name) => name && Object.assign(scene, { chosen: name, tool: "brush" });

const set = (/** @type {Partial<typeof scene>} */ values) => Object.assign(scene, values);

/** @param {"outlines" | "doubt"} layer */
const toggleLayer = (layer) =>
  set({ layer: scene.layer === layer ? "classes" : layer, overlay: true });

/** @param {number} step */
const resize = (step) => set({ width: WIDTHS[WIDTHS.indexOf(scene.width) + step] ?? scene.width });

/** @param {number} step */
function stepImage(step) {
  const count = scene.about.names.length;
  return openImage((scene.row + step + count) % count);
}

function openSuggested() {
  const row = suggestion();
  return row === undefined ? say("There is no suggestion yet.") : openImage(row);
}

/**
 * Keys that act at once, so that the next stroke already has their effect.
 * @type {Record<string, () => unknown>}
 */
const AT_ONCE = {
  ...Object.fromEntries(
    Array.from({ length: KEYED_CLASSES }, (_, at) => [
      (at + 1) % KEYED_CLASSES,
      () => choose(scene.told.classes[at]?.name),
    ]),
  ),
  b: () => set({ tool: "brush" }),
  e: () => set({ tool: "eraser" }),
  m: () => set({ tool: "hand" }),
  " ": () => set({ spaceHeld: true }),
  "[": () => resize(-1),
  "]": () => resize(1),
  o: () => toggleLayer("outlines"),
  d: () => toggleLayer("doubt"),
  v: () => set({ overlay: !scene.overlay }),
  s: () => set({ strokes: !scene.strokes }),
  ",": () => byId("opacity", HTMLInputElement).stepDown(2),
  ".": () => byId("opacity", HTMLInputElement).stepUp(2),
  "+": () => map.zoomIn(),
  "=": () => map.zoomIn(),
  "-": () => map.zoomOut(),
  f: fit,
  "shift arrowleft": () => map.panBy([-PAN, 0]),
  "shift arrowright": () => map.panBy([PAN, 0]),
  "shift arrowup": () => map.panBy([0, -PAN]),
  "shift arrowdown": () => map.panBy([0, PAN]),
  "?": () => byId("keys", HTMLDialogElement).showModal(),
};

/**
 * Keys that wait for the strokes before them to be saved.
 * @type {Record<string, () => unknown>}
 */
const IN_TURN = {
  u: undo,
  "ctrl z": undo,
  r: redo,
  "ctrl y": redo,
  "ctrl shift z": redo,
  n: openSuggested,
  arrowleft: () => stepImage(-1),
  arrowright: () => stepImage(1),
};

/** Do what a key does, and say whether it does anything. */
export function press(key = "") {
  if (Object.hasOwn(IN_TURN, key)) queue.run(IN_TURN[key]);
  else if (Object.hasOwn(AT_ONCE, key)) AT_ONCE[key]();
  else return false;
  redraw();
  return true;
}

/** @param {KeyboardEvent} event */
function nameOf({ key, ctrlKey, metaKey, altKey, shiftKey }) {
  // Many keyboards type brackets with AltGr or Option, which are no shortcuts.
  if (["[", "]"].includes(key) && !metaKey) return key;
  const isShortcut = ctrlKey || metaKey;
  const isShifted = shiftKey && (isShortcut || key.startsWith("Arrow"));
  const parts = [altKey && "alt", isShortcut && "ctrl", isShifted && "shift", key.toLowerCase()];
  return parts.filter(Boolean).join(" ");
}

/** @type {(event: KeyboardEvent, classList: import("./class-list.js").ClassList) => void} */
export function onKey(event, classList) {
  const [key, { target }] = [nameOf(event), event];
  if (scene.finished || event.defaultPrevented || document.querySelector("dialog[open]")) return;
  const isTyping = target instanceof HTMLInputElement && target.type !== "range";
  const isControl = target instanceof Element && target.matches("input, select, button");
  if (key === "escape") byId("map").focus();
  else if (isTyping || (isControl && (key === " " || key.includes("arrow")))) return;
  else if (key === "c") classList.focus();
  else if (!press(key)) return;
  event.preventDefault();
}
