// The actions that change the table. The server applies each only to what this tab last saw.

import { moveTo, nextBatch, putOnScreen, refresh, show } from "./browsing.js";
import { counted } from "./dom.js";
import { say } from "./messages.js";
import { call } from "./requests.js";
import { items, shownLabel, shownProposal, state, targets } from "./state.js";
import { IN_BATCHES } from "./views.js";

/** @import { Item } from "./state.js" */

const isDone = (/** @type {Item} */ item) =>
  Boolean(shownLabel(item) || item.skipped || item.failure);

/**
 * Ask for a change that can be undone, and say whether all of it was made.
 * @type {(path: string, values: object, changed?: Item[]) => Promise<boolean>}
 */
async function send(path, values, changed = []) {
  const { step, refused } = await call(path, values);
  const answered = changed.filter((item) => item.answered);
  if (step !== null) state.history.push({ step, screen: state.screen, items: changed, answered });
  say(refused ? `${counted(refused, "image")} had been changed elsewhere, and stayed so.` : "");
  return !refused;
}

/**
 * Change the targets for which `changeOf` gives a change, and move on past them all.
 * @param {(item: Item) => { label?: string, skipped?: boolean, confirmed?: boolean } | false} changeOf
 * @param {string} otherwise What to say if there are none.
 */
async function mark(changeOf, otherwise = "") {
  const chosen = targets();
  const changed = chosen.filter(changeOf);
  const changes = changed.map((item) => {
    const { id, label: was, proposal, drawn } = item;
    return { id, was, proposal, drawn, ...changeOf(item) };
  });
  if (!changes.length && otherwise) return say(otherwise);
  if (changes.length && (await send("mark", { changes }, changed)))
    for (const [at, item] of changed.entries()) item.answered ||= "label" in changes[at];
  await refresh();
  await advancePast(chosen);
}

/** @param {Item[]} chosen */
async function advancePast(chosen) {
  const all = items();
  for (const item of chosen) state.selected.delete(item);
  if (IN_BATCHES.includes(state.screen.view) && all.length && all.every(isDone)) return nextBatch();
  const last = all.findLastIndex((item) => chosen.includes(item));
  const open = all.findIndex((item, at) => at > last && !isDone(item));
  const earlier = IN_BATCHES.includes(state.screen.view)
    ? all.findIndex((item) => !isDone(item))
    : -1;
  moveTo([open, earlier].find((at) => at >= 0) ?? last + 1);
}

/** To give a doubted image the label that it has is to say that the label is right. */
export const giveLabel = (/** @type {string} */ label) =>
  mark((item) =>
    shownLabel(item) === label
      ? state.screen.view === "doubtful" && { confirmed: true }
      : { label },
  );

export const accept = () =>
  mark(
    (item) => Boolean(shownProposal(item)) && { label: shownProposal(item) },
    "There is no proposal to accept.",
  );

export const removeLabel = () =>
  mark((item) => Boolean(shownLabel(item)) && { label: "" }, "There is no label to remove.");

export function confirm() {
  const confirmed = !targets().every((item) => item.confirmed);
  return mark(
    (item) => Boolean(shownLabel(item)) && { confirmed },
    "There is no label to confirm.",
  );
}

export function skip() {
  const skipped = !targets().every((item) => item.skipped);
  return mark(() => ({ skipped }));
}

/** Revert this tab's last change, and go back to where it was made. */
export async function undo() {
  const last = state.history.at(-1);
  if (!last) return;
  const { refused } = await call("undo", { number: last.step });
  state.history.pop();
  for (const item of last.items) item.answered = last.answered.includes(item);
  const at = last.screen.sections.flatMap((section) => section.items).indexOf(last.items[0]);
  if (last.screen !== state.screen) await putOnScreen(last.screen, at);
  else {
    await refresh();
    if (at >= 0) state.selected.clear();
    moveTo(at < 0 ? state.current : at);
  }
  say(refused ? "Some of that had been changed since, and stayed so." : "Undone.");
}

/** @type {(action: string, values: object) => Promise<void>} */
export async function editClass(action, values) {
  await send(`class/${action}`, values);
  await refresh();
  if (["rename", "merge"].includes(action)) await show(state.screen.view);
}

/** @param {boolean} restore */
export async function settleLost(restore) {
  await send("lost", { restore });
  await refresh();
}
