// What each key does.

import { nextBatch, openZoom, stepRow, stepTo, stepView, toggle } from "./browsing.js";
import { KEYED_CLASSES } from "./class-list.js";
import { byId } from "./dom.js";
import { accept, confirm, giveLabel, removeLabel, skip, undo } from "./editing.js";
import { currentItem, items, queue, state } from "./state.js";
import { magnify } from "./zoom.js";

/** @typedef {Record<string, (shift: boolean) => unknown>} Keys */

/** @param {number} direction */
function resize(direction) {
  const slider = byId("side", HTMLInputElement);
  if (state.zoom.open) return magnify(state.zoom.scale * 2 ** direction);
  slider.stepUp(direction);
  state.side = slider.valueAsNumber;
}

function backOut() {
  if (state.zoom.open) state.zoom.open = false;
  else state.selected.clear();
}

/** @param {number} at */
const giveClassAt = (at) => state.pile.classes[at] && giveLabel(state.pile.classes[at].name);

/**
 * Keys that act on the images in view. They are dropped if others take their place first.
 * @type {Keys}
 */
const AIMED = {
  ...Object.fromEntries(
    Array.from({ length: KEYED_CLASSES }, (_, at) => [
      (at + 1) % KEYED_CLASSES,
      () => giveClassAt(at),
    ]),
  ),
  enter: accept,
  backspace: removeLabel,
  delete: removeLabel,
  r: confirm,
  s: skip,
  " ": () => toggle(items().slice(state.current, state.current + 1)),
  a: () =>
    toggle(
      state.screen.sections.find((each) => each.items.some((item) => item === currentItem()))
        ?.items ?? [],
    ),
  arrowleft: (shift) => stepTo(state.current - 1, shift),
  arrowright: (shift) => stepTo(state.current + 1, shift),
  arrowup: (shift) => stepRow(-1, shift),
  arrowdown: (shift) => stepRow(1, shift),
};

/** @type {Keys} */
const GENERAL = {
  escape: backOut,
  h: () => openZoom(!(state.zoom.open && state.zoom.heat)),
  n: nextBatch,
  u: undo,
  z: () => (state.zoom.open ? backOut() : openZoom(false)),
  "+": () => resize(1),
  "=": () => resize(1),
  "-": () => resize(-1),
  "[": () => stepView(-1),
  "]": () => stepView(1),
  "?": () => byId("keys", HTMLDialogElement).showModal(),
};

/** Do what a key does, and say whether it does anything. */
export function press(key = "", shift = false) {
  if (Object.hasOwn(AIMED, key)) queue.aim(() => AIMED[key](shift));
  else if (Object.hasOwn(GENERAL, key)) queue.run(() => GENERAL[key](shift));
  else return false;
  return true;
}

export const focusImages = () => byId("sections").focus({ preventScroll: true });

/**
 * Whether the control that has the focus has its own use for a key.
 * @type {(target: EventTarget | null, key: string, finder: HTMLInputElement) => boolean}
 */
function isTaken(target, key, finder) {
  const isArrow = key.startsWith("arrow");
  if (target === finder)
    return Boolean(finder.value) || !(isArrow || ["enter", "escape", "undo"].includes(key));
  if (target instanceof HTMLInputElement)
    return target.type === "range" ? isArrow : key !== "escape";
  if (target instanceof HTMLSelectElement) return isArrow || key === " ";
  return target instanceof HTMLButtonElement && ["enter", " "].includes(key);
}

/** @type {(event: KeyboardEvent, classList: import("./class-list.js").ClassList) => void} */
export function onKey(event, classList) {
  const { target, ctrlKey, metaKey, altKey } = event;
  // Many keyboards type brackets with AltGr or Option, which are no shortcuts.
  const isShortcut = (ctrlKey || metaKey || altKey) && !["[", "]"].includes(event.key);
  const isUndo = isShortcut && event.key === "z" && !altKey;
  const key = isUndo ? "undo" : event.key.toLowerCase();
  if (state.finished || event.defaultPrevented || document.querySelector("dialog[open]")) return;
  if ((isShortcut && !isUndo) || (metaKey && !isUndo) || isTaken(target, key, classList.finder))
    return;
  const isHeld = event.repeat && !key.startsWith("arrow"); // A held key would label unseen.
  if (key === "escape" && target instanceof HTMLInputElement) focusImages();
  else if (key === "c") classList.focus();
  else if (!isHeld && !press(isUndo ? "u" : key, event.shiftKey)) return;
  else if (target !== classList.finder && !isHeld) focusImages();
  if (!isHeld || key === " ") event.preventDefault();
}
