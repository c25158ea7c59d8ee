// Drawing the sections and their cards.

import { colourAt } from "./class-list.js";
import { byId, counted, element, percent, whole } from "./dom.js";
import { classNumber, items, shownLabel, shownProposal, state } from "./state.js";
import { VIEWS } from "./views.js";

/** @import { Item, Section } from "./state.js" */

const THUMBNAIL = 256;

/** @type {WeakMap<Item, HTMLElement>} */
const cards = new WeakMap();
/** @type {WeakMap<Item[], HTMLElement>} */
const boxes = new WeakMap();

/** @param {Item} item */
export function cardOf(item) {
  const made =
    cards.get(item) ??
    element(
      "div",
      { className: "card", role: "option", title: item.name },
      element("img", { alt: "", loading: "lazy", draggable: false }),
      element("p"),
      element("p"),
    );
  cards.set(item, made);
  return made;
}

/**
 * Word what a person has said of an image, and what the model proposes.
 * @param {Item} item
 */
export function captions(item) {
  const [label, proposal] = [shownLabel(item), shownProposal(item)];
  const own = [
    label && label + (item.confirmed ? " ✓" : ""),
    item.skipped && "Skipped",
    item.failure,
  ];
  const lacking = item.random && state.screen.view === "ask" ? "Drawn at random" : "No label";
  return [
    own.filter(Boolean).join(". ") || (proposal ? "" : item.label ? "Label hidden" : lacking),
    proposal && `${proposal}? ${percent(item.probability ?? 0)}`,
  ];
}

/** @type {(item: Item, at: number) => void} */
function drawCard(item, at) {
  const card = cardOf(item);
  const names = [shownLabel(item), shownProposal(item)];
  const source = `image/${item.id}?side=${state.side > THUMBNAIL * 0.8 ? 2 * THUMBNAIL : THUMBNAIL}`;
  for (const image of card.querySelectorAll("img")) {
    image.hidden = Boolean(item.failure);
    if (!item.failure && image.getAttribute("src") !== source) image.src = source;
  }
  card.classList.toggle("skipped", item.skipped);
  card.classList.toggle("current", at === state.current);
  card.ariaSelected = `${state.selected.has(item)}`;
  for (const [line, text] of captions(item).entries()) {
    const caption = card.querySelectorAll("p")[line];
    if (caption.textContent !== text) caption.textContent = text;
    caption.className = names[line] && ["label", "proposal"][line];
    caption.style.setProperty("--hue", colourAt(Math.max(classNumber(names[line]), 0)));
  }
}

/** @param {Section} section */
function boxOf({ title, more, items: own }) {
  const count = ` ${more ? `${whole(own.length)} of ` : ""}${counted(own.length + more, "image")}`;
  const made =
    boxes.get(own) ??
    element(
      "section",
      {},
      element(
        "div",
        { className: "bar" },
        element(
          "h2",
          {},
          element("bdi", {}, title),
          element(
            "span",
            { className: "muted", hidden: Boolean(title) && state.screen.view === "clusters" },
            count,
          ),
        ),
        element("button", { className: "select-all" }, "Select all ", element("kbd", {}, "A")),
      ),
      element(
        "div",
        {
          className: "grid",
          role: "listbox",
          ariaMultiSelectable: "true",
          ariaLabel: title || "Images",
        },
        ...own.map(cardOf),
      ),
      element("button", { className: "more", hidden: !more }, "More"),
    );
  boxes.set(own, made);
  return made;
}

export function drawGrid() {
  const { sections, view, encoded } = state.screen;
  const [place, wanted] = [byId("sections"), sections.map(boxOf)];
  place.style.setProperty("--side", `${state.side}px`);
  if (!wanted.length) {
    const text = encoded ? VIEWS[view].empty : "The images are being encoded…";
    place.replaceChildren(element("section", { className: "muted" }, text));
  } else if (
    wanted.length !== place.children.length ||
    wanted.some((box, at) => box !== place.children[at])
  )
    place.replaceChildren(...wanted);
  items().forEach(drawCard);
}
