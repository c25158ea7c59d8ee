// The list of classes: picking one by click or by typing, and adding one.

import { openClassDialog } from "./class-dialog.js";
import { element, whenChanged, whole } from "./dom.js";
import { matches } from "./matching.js";

/** @typedef {{ name: string, images: number, colour?: string }} Class */
/** @typedef {(action: string, values: object) => void} Edit */

export const KEYED_CLASSES = 10;
const GOLDEN_ANGLE = 137.5;
const LONGEST_NAME = 100;

/** The colour of the class at a place in the list. Neighbours are far apart in hue. */
export const colourAt = (/** @type {number} */ at) =>
  `oklch(${[0.5, 0.42, 0.55][Math.floor(at / 8) % 3]} 0.14 ${(255 + GOLDEN_ANGLE * at) % 360})`;

export class ClassList {
  /** @type {Class[]} */
  #classes = [];
  #best = 0;
  #chosen = "";
  #warnedOf = "";
  #list = element("ul", { id: "classes" });
  #hint = element("p", { id: "class-hint", className: "muted", role: "status" });
  #sort = element("button", { id: "sort", className: "link" }, "Sort by name");
  finder = element("input", {
    id: "find-class",
    autocomplete: "off",
  });
  adder = element("input", {
    id: "new-class",
    placeholder: "Add a class, then Enter",
    ariaLabel: "Add a class",
    autocomplete: "off",
    maxLength: LONGEST_NAME,
  });

  /**
   * @param {HTMLElement} place
   * @param {(name: string) => void} pick
   * @param {Edit} edit
   * @param {string} typing What typing a name does.
   */
  constructor(place, pick, edit, typing = "Label by typing") {
    Object.assign(this.finder, { placeholder: `${typing} (C)`, ariaLabel: typing });
    this.pick = pick;
    this.edit = edit;
    const heading = element("div", { className: "bar" }, element("h2", {}, "Classes"), this.#sort);
    place.append(heading, this.finder, this.#list, this.adder, this.#hint);
    const byName = new Intl.Collator(undefined, { numeric: true }).compare;
    this.#sort.onclick = () => edit("order", { names: this.#names().sort(byName) });
    this.finder.oninput = () => this.#find(this.finder.value);
    // A click on a match must find the list as it was.
    this.finder.onblur = () => this.#list.matches(":hover") || this.#find();
    this.finder.onkeydown = (event) => this.#findKey(event);
    this.adder.onkeydown = (event) => this.#addKey(event);
  }

  /**
   * @param {Class[]} classes
   * @param {string} chosen A class to mark, as a brush's is.
   */
  show(classes, chosen = this.#chosen) {
    this.#chosen = chosen;
    this.#classes = classes;
    this.finder.hidden = !classes.length;
    this.#sort.hidden = classes.length < 2;
    const best = this.finder.value ? this.#best : this.#names().indexOf(chosen);
    this.#draw({ classes, shown: this.#shown(), best });
  }

  /** Start typing: to pick a class, or to add the first. */
  focus() {
    (this.#classes.length ? this.finder : this.adder).focus();
  }

  #names() {
    return this.#classes.map(({ name }) => name);
  }

  #shown() {
    return this.finder.value ? matches(this.finder.value, this.#names()) : this.#names();
  }

  #draw = whenChanged((/** @type {{ classes: Class[], shown: string[], best: number }} */ now) => {
    const places = new Map(now.classes.map(({ name }, at) => [name, at]));
    const rows = now.shown.map((name, row) => this.#row(places.get(name) ?? 0, row === now.best));
    this.#list.replaceChildren(...rows);
    rows[now.best]?.scrollIntoView({ block: "nearest" });
  });

  /** @type {(at: number, isBest: boolean) => HTMLElement} */
  #row(at, isBest) {
    const { name, images, colour } = this.#classes[at];
    const give = element(
      "button",
      { className: isBest ? "give best" : "give", onclick: () => this.#pick(name) },
      at < KEYED_CLASSES ? element("kbd", {}, `${(at + 1) % KEYED_CLASSES}`) : "",
      element("bdi", {}, name),
      element("span", { className: "muted" }, whole(images)),
    );
    give.style.setProperty("--hue", colour ?? colourAt(at));
    const onclick = () => openClassDialog(this.#classes, at, this.edit);
    return element(
      "li",
      {},
      give,
      element("button", { className: "edit", ariaLabel: `Edit ${name}`, onclick }, "✎"),
    );
  }

  #find(text = "", best = 0) {
    this.finder.value = text;
    this.#best = best;
    this.#hint.textContent = this.#shown().length
      ? ""
      : "No class matches. A new one goes in the box above.";
    this.show(this.#classes);
  }

  /** @param {string} name */
  #pick(name) {
    this.#find();
    this.pick(name);
  }

  /**
   * The box keeps the focus, so the letters of a second name are never taken for commands.
   * @param {KeyboardEvent} event
   */
  #findKey(event) {
    const [typed, shown] = [this.finder.value, this.#shown()];
    const step = { ArrowDown: 1, ArrowUp: shown.length - 1 }[event.key];
    if (!typed || event.isComposing) return;
    if (step !== undefined) this.#find(typed, (this.#best + step) % shown.length || 0);
    else if (event.key === "Escape") this.#find();
    else if (event.key !== "Enter") return;
    else if (shown[this.#best]) this.#pick(shown[this.#best]);
    else this.finder.select();
    event.preventDefault();
  }

  /** @param {KeyboardEvent} event */
  #addKey(event) {
    const name = this.adder.value.trim();
    if (event.key === "Escape") this.adder.value = this.#hint.textContent = "";
    if (event.key !== "Enter" || event.isComposing) return;
    event.preventDefault();
    const [like] = matches(name, this.#names(), false);
    if (like && this.#warnedOf !== name) {
      this.#warnedOf = name;
      this.#hint.textContent = `There is a class “${like}”. Press Enter again to add “${name}” too.`;
      this.adder.select();
      return;
    }
    this.adder.value = this.#warnedOf = "";
    this.#hint.textContent = name ? "Add another, or press Esc." : "";
    if (name) this.edit("add", { name });
    else this.adder.blur();
  }
}
