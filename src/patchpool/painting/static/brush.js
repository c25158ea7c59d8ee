// Mouse, pen and touch. One pointer paints or moves the image, and two fingers are Leaflet's.

import { saveStroke } from "./actions.js";
import { byId } from "./dom.js";
import { say } from "./messages.js";
import { chosenClass, scene } from "./scene.js";
import { map } from "./viewer.js";

const PEN_ERASER = 32; // Among a pointer's `buttons`.
const MOST_POINTS = 10000;
const surface = byId("map");

/**
 * @typedef {object} Gesture
 * @property {number} id
 * @property {string} kind
 * @property {(event: PointerEvent) => void} move
 * @property {(keep: boolean) => void} end
 */
/** @type {Gesture | null} */
let gesture = null;
/** @type {Set<number>} */
const fingers = new Set();

const onScreen = (/** @type {number} */ width) => Math.max(width * 2 ** map.getZoom(), 1);

/** @param {PointerEvent} start */
function moving(start) {
  let last = start;
  const move = (/** @type {PointerEvent} */ event) => {
    map.panBy([last.clientX - event.clientX, last.clientY - event.clientY], { animate: false });
    last = event;
  };
  return { move, end() {} };
}

/** @type {(name: string | null, color: string) => Pick<Gesture, "move" | "end">} */
function painting(name, color) {
  const { row, width } = scene;
  /** @type {[number, number][]} */
  const points = [];
  const style = { color, opacity: 0.85, interactive: false, smoothFactor: 0, noClip: true };
  const draft = L.polyline([], style).addTo(map);
  return {
    move(event) {
      const { lat, lng } = map.mouseEventToLatLng(event);
      const [y, x] = points.at(-1) ?? [Infinity, Infinity];
      const isNear = Math.hypot(lat - y, lng - x) < Math.min(width / 4, 2);
      if (isNear || points.length === MOST_POINTS) return;
      points.push([Number(lat.toFixed(1)), Number(lng.toFixed(1))]);
      // A dot is drawn as a line from a point to itself.
      draft.setLatLngs([points[0], ...points]).setStyle({ weight: onScreen(width) });
    },
    end: (keep) => (keep ? saveStroke({ row, points, width, name }, draft) : draft.remove()),
  };
}

/** @param {PointerEvent} event */
function begin(event) {
  const [chosen, isEraserEnd] = [chosenClass(), event.buttons & PEN_ERASER];
  if (!isEraserEnd && (event.button || scene.spaceHeld || scene.tool === "hand"))
    return moving(event);
  scene.strokes = true;
  if (isEraserEnd || scene.tool === "eraser") return painting(null, "white");
  if (chosen) return painting(chosen.name, chosen.colour ?? "");
  say("Add a class first, in the box on the left.");
}

function finish(keep = false) {
  gesture?.end(keep);
  gesture = null;
}

surface.addEventListener("pointerdown", (event) => {
  const { pointerId: id, pointerType: kind, target } = event;
  if (!scene.size || (target instanceof Element && target.closest(".leaflet-control"))) return;
  if (kind === "touch") fingers.add(id);
  // A second finger makes a pinch of the first, and a pen shows that a touch was the palm.
  if (gesture?.kind === "touch") finish();
  if (gesture || (kind === "touch" && fingers.size > 1)) return;
  const begun = begin(event);
  if (!begun) return;
  gesture = { id, kind, ...begun };
  surface.focus();
  surface.setPointerCapture(id);
  gesture.move(event);
});

surface.addEventListener("pointermove", (event) => {
  const { x, y } = map.mouseEventToContainerPoint(event);
  const [cursor, side] = [byId("cursor"), `${onScreen(scene.width)}px`];
  cursor.hidden = scene.tool === "hand" || scene.spaceHeld || event.pointerType === "touch";
  Object.assign(cursor.style, { left: `${x}px`, top: `${y}px`, width: side, height: side });
  if (gesture?.id !== event.pointerId) return;
  for (const each of [...(event.getCoalescedEvents?.() ?? []), event]) gesture.move(each);
});

for (const type of /** @type {const} */ (["pointerup", "pointercancel"]))
  window.addEventListener(type, ({ pointerId }) => {
    fingers.delete(pointerId);
    if (gesture?.id === pointerId) finish(type === "pointerup" || gesture.kind !== "touch");
  });

surface.addEventListener("pointerleave", () => {
  byId("cursor").hidden = true;
});
surface.addEventListener("contextmenu", (event) => event.preventDefault());
