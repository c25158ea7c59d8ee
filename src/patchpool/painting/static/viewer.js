// The image with its layers, in Leaflet. A point's latitude is its y, and its longitude its x.

import { byId } from "./dom.js";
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

/** Tiles that can be replaced in place, with no flicker. */
class Layer extends L.TileLayer {
  /** @type {Map<HTMLImageElement, L.Coords>} */
  #tiles = new Map();
  #loading = Promise.resolve();

  /** @type {(row: number, bounds: L.LatLngBounds, zIndex: number, source: Source) => Layer} */
  static of(row, bounds, zIndex, source) {
    const { tile: tileSize, levels } = scene.about;
    const zooms = { minZoom: -Infinity, minNativeZoom: -levels, maxNativeZoom: 0 };
    return new Layer(row, source, { ...zooms, tileSize, bounds, zIndex, keepBuffer: 0 });
  }

  /**
   * @param {number} row
   * @param {Source} source
   * @param {L.TileLayerOptions} options
   */
  constructor(row, source, options) {
    super("", options);
    this.row = row;
    this.source = source;
    this.on("tileloadstart", ({ tile, coords }) => this.#tiles.set(tile, coords));
    for (const gone of /** @type {const} */ (["tileunload", "tileabort"]))
      this.on(gone, ({ tile }) => this.#tiles.delete(tile));
  }

  /** @param {L.Coords} coords */
  getTileUrl({ x, y, z }) {
    const [name, query] = this.source;
    return `tile/${name}/${this.row}/${Math.abs(z)}/${y}/${x}?${new URLSearchParams(query)}`;
  }

  /**
   * Show another source, once the last has loaded: quick changes would otherwise show none.
   * @param {Source} source
   */
  follow(source) {
    if (JSON.stringify(source) === JSON.stringify(this.source)) return this.#loading;
    this.source = source;
    this.#loading = this.#loading.then(async () => {
      const stale = [...this.#tiles].filter(
        ([tile, at]) => !tile.src.endsWith(this.getTileUrl(at)),
      );
      for (const [tile, at] of stale) tile.src = this.getTileUrl(at);
      await Promise.allSettled(stale.map(([tile]) => tile.decode()));
    });
    return this.#loading;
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
  layers = sources().map((source, at) => Layer.of(scene.row, imageBounds(), at, source).addTo(map));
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
