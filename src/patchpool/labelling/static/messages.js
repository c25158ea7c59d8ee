import { byId } from "./dom.js";

const SHOWN_FOR = 6000;

/** Show a line at the foot of the page. A `lasting` one stays until the next. */
export function say(text = "", lasting = false) {
  const line = document.createTextNode(text);
  byId("message").replaceChildren(...(text ? [line] : []));
  if (!lasting) setTimeout(() => line.remove(), SHOWN_FOR);
}
