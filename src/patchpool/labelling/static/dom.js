// Users' names reach a page only as text nodes and attributes, so they stay text.

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {NoInfer<Partial<HTMLElementTagNameMap[Tag]>>} properties
 * @param {(Node | string)[]} children
 * @returns {HTMLElementTagNameMap[Tag]}
 */
export function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

/**
 * Find an element that the page must have.
 * @template {HTMLElement} [Kind=HTMLElement]
 * @param {string} id
 * @param {new () => Kind} [kind]
 */
export function byId(id, kind) {
  const found = document.getElementById(id);
  if (!(found instanceof (kind ?? HTMLElement))) throw new Error(`The page lacks #${id}`);
  return /** @type {Kind} */ (found);
}

/** @type {(id: string, text: string | false | 0) => void} */
export function write(id, text) {
  const place = byId(id);
  if (place.textContent !== text) place.textContent = text || "";
  place.hidden = !text;
}

/**
 * Wrap a drawing function so that it runs only when its plain argument has changed.
 * @template Value
 * @param {(value: Value) => void} draw
 */
export function whenChanged(draw) {
  let last = "";
  return (/** @type {Value} */ value) => {
    const now = JSON.stringify(value);
    if (now !== last) draw(value);
    last = now;
  };
}

/** @param {number} share */
export const percent = (share) => `${Math.round(100 * share)}%`;

/** @param {number} number */
export const whole = (number) => number.toLocaleString("en");

/** @type {(number: number, noun: string) => string} */
export const counted = (number, noun) => `${whole(number)} ${noun}${number === 1 ? "" : "s"}`;
