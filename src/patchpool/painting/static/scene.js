// All that the painting page knows. Actions change it, and then every part is drawn from it.

import { Queue } from "./requests.js";

/**
 * @typedef {import("./class-list.js").Class & { area: number, share: number, count: number | null }} Class
 * @typedef {{ images: number, estimate: { rate: number, interval: number[] } | null }} Saved
 * @typedef {{ step: number, row: number }} Step
 */

export const scene = {
  about: {
    /** @type {string[]} */
    names: [],
    /** @type {number[]} */
    bands: [],
    folder: "",
    tile: 512,
    levels: 0,
  },
  /** What the server last said. */
  told: {
    /** @type {[revision: number, drawn: number, doing: string]} */
    stamp: [-1, -1, ""],
    /** @type {Class[]} */
    classes: [],
    unit: "",
    classified: 0,
    exact: true,
    fresh: true,
    /** @type {number[]} */
    painted: [],
    /** @type {number[]} */
    suggested: [],
    failure: "",
    /** @type {import("./save-dialog.js").Job<Saved> | null} */
    job: null,
  },
  row: 0,
  /** The image's height and width, once it is open. @type {number[] | null} */
  size: null,
  trouble: "",
  chosen: "",
  /** @type {"brush" | "eraser" | "hand"} */
  tool: "brush",
  width: 7,
  /** @type {"classes" | "outlines" | "doubt"} */
  layer: "classes",
  overlay: true,
  strokes: true,
  spaceHeld: false,
  /** @type {Step[]} */
  done: [],
  /** @type {Step[]} */
  undone: [],
  /** Strokes that the server has yet to save. */
  unsaved: 0,
  unreachable: false,
  finished: false,
};

/** @type {(() => void)[]} */
export const drawers = [];

export function redraw() {
  if (!scene.finished) for (const draw of drawers) draw();
}

export const queue = new Queue(redraw);

/** The brush's class. If that is gone, the first takes its place. */
export const chosenClass = () =>
  scene.told.classes.find(({ name }) => name === scene.chosen) ?? scene.told.classes.at(0);

export const suggestion = () => scene.told.suggested.find((row) => row !== scene.row);
