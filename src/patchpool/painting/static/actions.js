// What the painting page asks of the server.

import { say } from "./messages.js";
import { call } from "./requests.js";
import { queue, redraw, scene } from "./scene.js";
import { currentView, drawLayers, showImage } from "./viewer.js";

/** @import { Step } from "./scene.js" */

const TAB = `${Math.random()}`;
const RETRY_AFTER = 1000;

/** Say what is in view, and learn how things stand: now, or once they differ from a stamp. */
export async function refresh(/** @type {unknown} */ since = null) {
  const view = currentView();
  const told = await call("state", { tab: TAB, view, since });
  // Answers may overtake each other, and one may be about the image before.
  const isOld = [0, 1].some((at) => told.stamp[at] < scene.told.stamp[at]);
  if (!isOld && view?.row === currentView()?.row) scene.told = told;
  redraw();
}

/** Follow the model, other tabs and any training. */
export async function keepListening() {
  while (!scene.finished) {
    try {
      await refresh(scene.told.stamp);
      if (scene.unreachable) say();
      scene.unreachable = false;
    } catch (error) {
      if (scene.finished) return;
      scene.unreachable = true;
      say(error instanceof Error ? error.message : String(error), true);
      redraw();
      await new Promise((wake) => setTimeout(wake, RETRY_AFTER));
    }
  }
}

/** @param {number} row */
export async function openImage(row) {
  const opened = await call("open", { row }).catch((error) => ({ trouble: error.message }));
  Object.assign(scene, { row, size: null, trouble: "" }, opened);
  history.replaceState(null, "", `#${row + 1}`); // So that reloading comes back to it.
  showImage();
  await refresh();
}

/** @type {(path: string, values: object, row?: number) => Promise<void>} */
async function change(path, values, row = -1) {
  const { step } = await call(path, values);
  if (step === null) return;
  scene.done.push({ step, row });
  scene.undone = [];
  say();
}

/**
 * Save a stroke. Its `draft` stays on the screen until the saved one is there.
 * @param {{ row: number, points: number[][], width: number, name: string | null }} stroke
 * @param {L.Layer} draft
 */
export function saveStroke(stroke, draft) {
  scene.unsaved += 1;
  return queue.run(async () => {
    try {
      await change("paint", stroke, stroke.row);
      await refresh();
    } catch (error) {
      draft.remove();
      throw error;
    } finally {
      scene.unsaved -= 1;
    }
    Promise.resolve(drawLayers().at(-1)).then(() => draft.remove());
  });
}

/**
 * Revert the last of some steps, where it can be seen. That is itself a step, for the other list.
 * @type {(from: Step[], to: Step[], verb: string) => Promise<void>}
 */
async function revert(from, to, verb) {
  const last = from.at(-1);
  if (!last) return;
  const { step, refused } = await call("undo", { number: last.step });
  from.pop();
  if (step !== null) to.push({ step, row: last.row });
  say(refused ? "Some of that had been changed since, and stayed so." : verb);
  await (last.row < 0 || last.row === scene.row ? refresh() : openImage(last.row));
}

export const undo = () => revert(scene.done, scene.undone, "Undone.");
export const redo = () => revert(scene.undone, scene.done, "Redone.");

/** @type {(action: string, values: { name?: string, old?: string }) => Promise<void>} */
export async function editClass(action, values) {
  const before = scene.told.classes.map(({ name }) => name);
  await change(`class/${action}`, values);
  await refresh();
  // The server tidies a name, so the new one is found by looking.
  const made = scene.told.classes.find(({ name }) => !before.includes(name));
  if (made && (action === "add" || values.old === scene.chosen)) scene.chosen = made.name;
}
