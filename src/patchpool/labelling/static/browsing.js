// Choosing what is on the screen, and which of it is current or selected.

import { cardOf } from "./grid.js";
import { say } from "./messages.js";
import { call } from "./requests.js";
import { classNumber, currentItem, items, queue, redraw, state } from "./state.js";
import { BY_CLASS, TOUR } from "./views.js";

/** @import { Item, Screen, Section, View } from "./state.js" */

/** Learn the counts and classes, and what has been said of the images on the screen. */
export async function refresh() {
  const shown = items();
  const { images, ...pile } = await call("state", { ids: shown.map(({ id }) => id) });
  state.pile = pile;
  for (const [at, item] of shown.entries()) Object.assign(item, images[at]);
}

/** @type {(view: View, only: string | null, seen?: number[]) => Promise<Screen>} */
async function fetchScreen(view, only, seen = []) {
  const { sections, estimate, encoded } = await call("view", { name: view, only, seen });
  for (const section of sections) for (const item of section.items) item.first = item.label;
  state.estimate = estimate;
  return { view, only, sections, encoded };
}

/** @param {Screen} screen */
export async function putOnScreen(screen, current = 0) {
  state.screen = screen;
  state.selected.clear();
  state.zoom.open &&= items().length > 0;
  try {
    await refresh();
  } finally {
    window.scrollTo(0, 0);
    moveTo(current);
    queue.dropAimed();
  }
}

/** @param {View} view */
export async function show(view, only = state.screen.only) {
  const applies = only !== null && BY_CLASS.includes(view) && classNumber(only) >= 0;
  await putOnScreen(await fetchScreen(view, applies ? only : null));
}

/**
 * Add to a section. A refit changes the order, so this names what is shown rather than counting it.
 * @param {Section} section
 */
export async function showMore(section) {
  const { view, only } = state.screen;
  const [seen, current] = [items().map(({ id }) => id), currentItem()];
  const { sections } = await fetchScreen(
    view,
    (BY_CLASS.includes(view) && section.title) || only,
    seen,
  );
  const added = sections.find(({ title }) => title === section.title);
  section.items = [...section.items, ...(added?.items ?? [])];
  section.more = added?.more ?? 0;
  state.current = current ? items().indexOf(current) : 0;
}

export function nextBatch() {
  const canTeach = state.pile.classes.filter((each) => each.images).length > 1;
  return show(state.screen.view === "clusters" && canTeach ? "ask" : state.screen.view);
}

/** @param {number} by */
export const stepView = (by) =>
  show(TOUR.at((TOUR.indexOf(state.screen.view) + by) % TOUR.length) ?? "ask");

/** @param {number} at */
export function moveTo(at) {
  state.current = Math.max(0, Math.min(at, items().length - 1));
  redraw();
  const item = currentItem();
  if (item) cardOf(item).scrollIntoView({ block: "nearest" });
}

/** @type {(to: number, selecting: boolean) => void} */
export function stepTo(to, selecting) {
  const [low, high] = [Math.max(Math.min(to, state.current), 0), Math.max(to, state.current)];
  if (selecting && !state.zoom.open)
    for (const item of items().slice(low, high + 1)) state.selected.add(item);
  moveTo(to);
}

/** @type {(direction: number, selecting: boolean) => void} */
export function stepRow(direction, selecting) {
  const boxes = items().map((item) => cardOf(item).getBoundingClientRect());
  const gaps = boxes.map(({ top, left }) => {
    const down = direction * (top - boxes[state.current].top);
    return down > 1 ? 100 * down + Math.abs(left - boxes[state.current].left) : Infinity;
  });
  if (gaps.some(Number.isFinite)) stepTo(gaps.indexOf(Math.min(...gaps)), selecting);
}

/**
 * Select these images or, if they all are selected, let go of them.
 * @param {Item[]} chosen
 */
export function toggle(chosen) {
  if (state.zoom.open || !chosen.length) return;
  const all = chosen.every((item) => state.selected.has(item));
  for (const item of chosen) state.selected[all ? "delete" : "add"](item);
  if (!chosen.some((item) => item === currentItem())) moveTo(items().indexOf(chosen[0]));
}

/** @param {boolean} heat */
export function openZoom(heat) {
  if (heat && !currentItem()?.proposal) return say("A heat map comes with a proposal.");
  state.zoom = { open: items().length > 0, heat, scale: state.zoom.open ? state.zoom.scale : 1 };
}
