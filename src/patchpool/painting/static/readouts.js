// Drawing the painting page's controls and figures from the scene.

import { byId, counted, element, percent, whenChanged, whole, write } from "./dom.js";
import { scene, suggestion } from "./scene.js";
import { WIDTHS } from "./shortcuts.js";

const CHANNELS = ["Red", "Green", "Blue"];
const compact = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });

/** Offer a band for each colour. The same band in all three is shown in grey. */
export function resetLook() {
  const { bands } = scene.about;
  const choices = CHANNELS.map((name, channel) => {
    const options = bands.map((band, at) => element("option", { value: `${at}` }, `${band}`));
    const select = element("select", { ariaLabel: `The band shown as ${name}` }, ...options);
    select.selectedIndex = channel % bands.length;
    return element("label", {}, name, select);
  });
  byId("bands").replaceChildren(...(bands.length > 1 ? choices : []));
  for (const id of ["brightness", "contrast"]) byId(id, HTMLInputElement).value = "0";
}

const drawImages = whenChanged((/** @type {{ names: number, painted: number[] }} */ now) => {
  const [painted, { options }] = [new Set(now.painted), byId("image", HTMLSelectElement)];
  for (const [row, name] of scene.about.names.entries()) {
    const text = `${name}${painted.has(row) ? "  ✎" : ""}`;
    if (!options[row]) options.add(element("option"));
    if (options[row].textContent !== text) options[row].textContent = text;
  }
});

const drawCensus = whenChanged((/** @type {string[][]} */ rows) => {
  const row = (/** @type {string[]} */ cells) =>
    element("tr", {}, ...cells.map((text) => element("td", {}, element("bdi", {}, text))));
  byId("census-rows").replaceChildren(...rows.map(row));
});

function drawFigures() {
  const { classes, classified, exact, unit } = scene.told;
  const covered = scene.size ? classified / scene.size[0] / scene.size[1] : 0;
  byId("census").hidden = !covered;
  byId("census-title").textContent =
    covered < 1
      ? `In the ${Math.floor(100 * covered) || "<1"}% classified so far`
      : "In this image";
  byId("area-title").textContent = unit === "px" ? "Pixels" : `${unit}²`;
  drawCensus(
    classes.map(({ name, share, area, count }) => [
      name,
      percent(share),
      compact.format(area),
      count === null ? "–" : `${exact ? "" : "≈"}${whole(count)}`,
    ]),
  );
}

function hint() {
  const { classes, painted } = scene.told;
  if (classes.length < 2) return "Add two or more classes, one of them for the background.";
  if (classes.filter(({ images }) => images).length < 2)
    return "Paint a stroke of each class. A class’s number chooses it.";
  const others = scene.about.names.length > 1 ? ", and then try another image" : "";
  return `Paint where the overlay is wrong${others}. Strokes are saved for ${counted(painted.length, "image")}.`;
}

function doing() {
  const [, , work] = scene.told.stamp;
  if (scene.unsaved) return "Saving…";
  if (!scene.told.fresh) return `${work || "Learning"}…`;
  return work ? `Has every stroke. ${work}…` : "Up to date";
}

export function drawReadouts() {
  const { tool, layer, told } = scene;
  const pressed = {
    brush: tool === "brush",
    eraser: tool === "eraser",
    hand: tool === "hand",
    outlines: layer === "outlines",
    doubt: layer === "doubt",
    strokes: scene.strokes,
    overlay: scene.overlay,
  };
  for (const [id, is] of Object.entries(pressed)) byId(id).ariaPressed = `${is}`;
  const idle = {
    undo: !scene.done.length,
    redo: !scene.undone.length,
    suggested: suggestion() === undefined,
  };
  for (const [id, is] of Object.entries(idle)) byId(id, HTMLButtonElement).disabled = is;
  Object.assign(byId("size"), { max: WIDTHS.length - 1, value: WIDTHS.indexOf(scene.width) });
  byId("map").classList.toggle("moving", tool === "hand" || scene.spaceHeld);
  drawImages({ names: scene.about.names.length, painted: told.painted });
  const images = byId("image", HTMLSelectElement);
  // Someone may be choosing from it.
  if (document.activeElement !== images) images.selectedIndex = scene.row;
  const texts = {
    width: `${scene.width} px`,
    trouble: scene.trouble || told.failure,
    hint: hint(),
    doing: doing(),
    folder: `Strokes are saved as masks in ${scene.about.folder}`,
  };
  for (const [id, text] of Object.entries(texts)) write(id, text);
  drawFigures();
}
