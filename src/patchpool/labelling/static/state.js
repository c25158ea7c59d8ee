// All that the labelling page knows. Actions change it, and then every part is drawn from it.

import { Queue } from "./requests.js";

/**
 * An image on the screen. `first` is the label that it came with. One that is `random` hides that
 * until it is `answered`.
 * @typedef {object} Item
 * @property {number} id
 * @property {string} name
 * @property {string} label
 * @property {string} first
 * @property {boolean} skipped
 * @property {boolean} confirmed
 * @property {string} failure
 * @property {string} [proposal]
 * @property {number} [probability]
 * @property {boolean} [random]
 * @property {boolean} [drawn]
 * @property {boolean} [answered]
 */
/** @typedef {{ title: string, more: number, items: Item[] }} Section */
/** @typedef {{ rate: number, interval: number[], of: number }} Estimate */
/** @typedef {keyof typeof import("./views.js").VIEWS} View */
/** @typedef {{ view: View, only: string | null, sections: Section[], encoded: boolean }} Screen */
/** @typedef {{ step: number, screen: Screen, items: Item[], answered: Item[] }} Undo */
/**
 * @typedef {object} Saved
 * @property {number} labelled
 * @property {number} proposed
 * @property {Estimate | null} estimate
 * @property {Estimate | null} test
 */
/** @typedef {import("./save-dialog.js").Job<Saved>} Job */

export const state = {
  /** What the server last said of the whole pile. */
  pile: {
    /** @type {import("./class-list.js").Class[]} */
    classes: [],
    usable: 0,
    labelled: 0,
    skipped: 0,
    unreadable: 0,
    encoded: 0,
    lost: { count: 0, names: "" },
    table: "",
    /** @type {Job | null} */
    job: null,
  },
  /** @type {Screen} */
  screen: { view: "clusters", only: null, sections: [], encoded: false },
  /** @type {Estimate | null} */
  estimate: null,
  current: 0,
  /** @type {Set<Item>} */
  selected: new Set(),
  /** @type {Undo[]} */
  history: [],
  side: 140,
  zoom: { open: false, heat: false, scale: 1 },
  unreachable: false,
  finished: false,
};

const changes = new EventTarget();
export const onChange = (/** @type {() => void} */ draw) =>
  changes.addEventListener("change", draw);
export const redraw = () => changes.dispatchEvent(new Event("change"));
export const queue = new Queue(() => state.finished || redraw());

export const items = () => state.screen.sections.flatMap((section) => section.items);

/** @returns {Item | undefined} */
export const currentItem = () => items()[state.current];

/** The images that a key acts on. The zoom hides the selection, so there it is the picture. */
export const targets = () =>
  state.selected.size && !state.zoom.open
    ? items().filter((item) => state.selected.has(item))
    : items().slice(state.current, state.current + 1);

export const classNumber = (/** @type {string} */ name) =>
  state.pile.classes.findIndex((each) => each.name === name);

export const shownLabel = (/** @type {Item} */ item) =>
  item.random && item.first && !item.answered ? "" : item.label;

/**
 * The proposal that is on show, if any. It goes as soon as a person has said anything else.
 * @param {Item} item
 */
export function shownProposal({ proposal, label, first, skipped, confirmed }) {
  const isOpen = state.screen.view === "doubtful" ? label === first && !confirmed : !label;
  return proposal && isOpen && !skipped && classNumber(proposal) >= 0 ? proposal : "";
}
