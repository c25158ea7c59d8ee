// Drawing the current image at a large size.

import { byId, element, whenChanged } from "./dom.js";
import { captions } from "./grid.js";
import { currentItem, state } from "./state.js";

const MOST_SCALE = 16;
const SIDES = { plain: "2048", heat: "768" };

// A new element, since an old one would show the last image until the next had loaded.
const drawPicture = whenChanged((/** @type {{ src: string, alt: string }} */ { src, alt }) =>
  byId("stage").replaceChildren(element("img", { id: "zoom-image", src, alt })),
);

export function drawZoom() {
  const item = currentItem();
  byId("zoom").hidden = !(state.zoom.open && item);
  if (!(state.zoom.open && item)) return;
  const heat = state.zoom.heat && item.proposal;
  const query = new URLSearchParams(heat ? { side: SIDES.heat, heat } : { side: SIDES.plain });
  drawPicture({ src: `image/${item.id}?${query}`, alt: item.name });
  byId("stage").style.setProperty("--scale", `${state.zoom.scale}`);
  byId("heat").ariaPressed = `${Boolean(heat)}`;
  byId("zoom-caption").textContent = captions(item).filter(Boolean).join(" → ");
  byId("zoom-name").textContent = item.name + (heat ? `. Orange is evidence for ${heat}` : "");
}

/**
 * Magnify about the middle of the stage.
 * @param {number} scale
 */
export function magnify(scale) {
  const stage = byId("stage");
  const ratio = Math.max(1, Math.min(scale, MOST_SCALE)) / state.zoom.scale;
  const [across, down] = [stage.clientWidth / 2, stage.clientHeight / 2];
  const [left, top] = [stage.scrollLeft + across, stage.scrollTop + down];
  state.zoom.scale *= ratio;
  drawZoom();
  stage.scrollTo(left * ratio - across, top * ratio - down);
}
