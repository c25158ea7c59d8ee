// The image with its layers, in Leaflet. A point's latitude is its y, and its longitude its x.

import { byId, element } from "./dom.js";
import { scene } from "./scene.js";

const MOST_ZOOM = 5;

export const map = L.map("map", {
  crs: L.Util.extend({}, L.CRS.Simple, { transformation: new L.Transformation(1, 0, 1, 0) }),
  center: [0, 0],
  zoom: 0,
  maxZoom: MOST_ZOOM,
  zoomSnap: 0,
  zoomDelta: 0.5,
  attributionControl: false,
  fadeAnimation: false,
  zoomAnimation: false,
  // The brush has these gestures.
  dragging: false,
  doubleClickZoom: false,
  boxZoom: false,
  tapHold: false,
  keyboard: false,
});

/**
 * Tiles that can be replaced in place, with no flicker. They load two at a time, since a browser
 * has few connections, and a stroke must never wait behind a large image's slow tiles.
 */
class Layer extends L.GridLayer {
  /** @type {Map<HTMLElement, () => Promise<void>>} */
  #loaders = new Map();
  #lanes = [Promise.resolve(), Promise.resolve()];

  /**
   * @param {L.LatLngBounds} bounds
   * @param {number} zIndex
   * @param {Source} source
   */
  constructor(bounds, zIndex, source) {
    const { tile: tileSize, levels } = scene.about;
    const zooms = { minZoom: -Infinity, minNativeZoom: -levels, maxNativeZoom: 0 };
    super({ ...zooms, tileSize, bounds, zIndex, keepBuffer: 0 });
    this.row = scene.row;
    this.source = source;
    this.on("tileunload", ({ tile }) => this.#loaders.delete(tile));
  }

  /** @type {(coords: L.Coords, done: L.DoneCallback) => HTMLElement} */
  createTile({ x, y, z }, done) {
    const tile = element("img", { alt: "" });
    // When its turn comes, a tile takes the newest source, or nothing if it has left the view.
    const load = async () => {
      const [name, query] = this.source;
      const path = `tile/${name}/${this.row}/${Math.abs(z)}/${y}/${x}?${new URLSearchParams(query)}`;
      if (!this.#loaders.has(tile) || tile.getAttribute("src") === path) return;
      tile.src = path;
      await tile.decode().catch(() => {});
    };
    this.#loaders.set(tile, load);
    this.#inTurn(load).then(() => this.#loaders.has(tile) && done(undefined, tile));
    return tile;
  }

  /** @param {() => Promise<void>} load */
  #inTurn(load) {
    this.#lanes = [this.#lanes[1], this.#lanes[0].then(load)];
    return this.#lanes[1];
  }

  /** @param {Source} source */
  follow(source) {
    if (JSON.stringify(source) !== JSON.stringify(this.source)) {
      this.source = source;
      for (const load of this.#loaders.values()) this.#inTurn(load);
    }
    return Promise.all(this.#lanes);
  }
}

/** @typedef {[name: string, query: Record<string, string>]} Source */

/** @type {Layer[]} */
let layers = [];

/** @param {string} id */
const slider = (id) => byId(id, HTMLInputElement).value;

/** @returns {Source[]} */
function sources() {
  const [revision, drawn] = scene.told.stamp;
  const bands = [...byId("bands").querySelectorAll("select")].map(({ value }) => value);
  const look = { brightness: slider("brightness"), contrast: slider("contrast") };
  return [
    ["image", { ...look, bands: new Set(bands).size > 1 ? bands.join() : (bands[0] ?? "0") }],
    [scene.layer, { version: `${drawn}` }],
    ["strokes", { version: `${revision}` }],
  ];
}

const imageBounds = () => L.latLngBounds([0, 0], [scene.size?.[0] ?? 1, scene.size?.[1] ?? 1]);

export function fit() {
  map.setMinZoom(-scene.about.levels);
  map.fitBounds(imageBounds(), { animate: false });
  map.setMinZoom(Math.min(map.getZoom() - 1, 0));
}

/** Put the scene's image on the map, whole. */
export function showImage() {
  for (const layer of layers) layer.remove();
  layers = [];
  if (!scene.size) return;
  fit();
  layers = sources().map((source, at) => new Layer(imageBounds(), at, source).addTo(map));
}

/** Bring the layers up to date. It resolves when their tiles have loaded. */
export function drawLayers() {
  // Thin outlines would be lost at an opacity that suits areas.
  const opacity = Number(slider("opacity")) * (scene.layer === "classes" ? 1 : 2.5);
  layers[1]?.setOpacity(scene.overlay ? Math.min(opacity, 1) : 0);
  layers[2]?.setOpacity(scene.strokes ? 0.85 : 0);
  const wanted = sources();
  return layers.map((layer, at) => layer.follow(wanted[at]));
}

/** What is on the screen, for the server to classify. */
export function currentView() {
  if (!scene.size) return null;
  const seen = map.getBounds();
  const box = [seen.getSouth(), seen.getWest(), seen.getNorth() + 1, seen.getEast() + 1];
  return { row: scene.row, box, level: Math.max(-Math.round(map.getZoom()), 0) };
}

new ResizeObserver(() => map.invalidateSize()).observe(byId("map"));
