// Renaming, moving, merging and removing one class.

import { element } from "./dom.js";

/**
 * @param {import("./class-list.js").Class[]} classes
 * @param {number} at
 * @param {import("./class-list.js").Edit} edit
 */
export function openClassDialog(classes, at, edit) {
  const { name: old, images } = classes[at];
  const others = classes.map(({ name }) => name).filter((name) => name !== old);
  const name = element("input", { value: old, required: true });
  const place = element("input", {
    type: "number",
    min: "1",
    max: `${classes.length}`,
    value: `${at + 1}`,
    required: true,
  });
  const into = element(
    "select",
    { required: true },
    ...["", ...others].map((value) => element("option", { value }, value)),
  );

  /** @type {(label: Node | string, verb: string, onsubmit?: () => void) => HTMLElement} */
  const form = (label, verb, onsubmit = () => {}) =>
    element(
      "form",
      { method: "dialog", className: "bar", onsubmit },
      element("div", {}, label),
      element("button", {}, verb),
    );
  const moved = () => others.toSpliced(place.valueAsNumber - 1, 0, old);

  const dialog = element(
    "dialog",
    { id: "class-dialog", ariaLabel: `Edit ${old}`, onclose: () => dialog.remove() },
    form(element("h2", {}, old), "Close"),
    form(element("label", {}, "Name", name), "Rename", () =>
      edit("rename", { old, name: name.value }),
    ),
    form(element("label", {}, "Place in the list", place), "Move", () =>
      edit("order", { names: moved() }),
    ),
    images
      ? form(element("label", {}, "Merge into", into), "Merge", () =>
          edit("merge", { old, into: into.value }),
        )
      : form("It has no images.", "Remove", () => edit("remove", { old })),
  );
  document.body.append(dialog);
  dialog.showModal();
  name.select();
}
