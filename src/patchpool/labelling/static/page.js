// Users' names reach the page only through textContent and attributes, so they stay text.

const VIEWS = {
  clusters: ["Clusters", "Like images, in groups. Name a class, select the images that show it, and press its number."],
  ask: ["Teach", "The images that would teach the model most. It refits after each batch."],
  proposals: ["Proposals", "What the model proposes, the surest first. Select those that are right, and press Enter."],
  doubtful: ["Doubtful", "Labels that the other labelled images disagree with, the least likely first."],
  random: ["Check", "Images drawn at random, with no proposals. Labelling these narrows the interval."],
  labelled: ["Labelled", "Everything that has a label."],
};
const HUES = ["#1f4e79", "#b45309", "#0f766e", "#9d174d", "#4d7c0f", "#6d28d9", "#b91c1c", "#0369a1", "#78350f", "#475569"];
const $ = (id) => document.getElementById(id);
const percent = (share) => `${Math.round(100 * share)}%`;
const whole = (number) => number.toLocaleString("en");

let state = { classes: [] };
let view = { name: "clusters", label: null, start: 0 };
let items = [], current = 0, waitingForEncoding = false, scale = 1, messageTimer;
const selected = new Set(), history = [];

function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

function say(text, lasting = false) {
  $("message").textContent = text;
  clearTimeout(messageTimer);
  if (!lasting) messageTimer = setTimeout(() => say("", true), 5000);
}

async function call(path, body) {
  const request = body && { method: "POST", body: JSON.stringify(body), keepalive: JSON.stringify(body).length < 30000 };
  const response = await fetch(path, request).catch(() => {
    throw new Error("The server has stopped, so that was not saved. Run patchpool label again to go on.");
  });
  const answer = await response.json().catch(() => ({ error: "The server refused that." }));
  if (!response.ok) throw new Error(answer.error);
  return answer;
}

// Actions run one after another, so quick keys each act on the image that the last one led to.
let queue = Promise.resolve();
const act = (action) => (queue = queue.then(action).catch((error) => say(error.message, true)));

const hueOf = (name) => HUES[Math.max(state.classes.findIndex((each) => each.name === name), 0) % HUES.length];
const targets = () => (selected.size ? [...selected] : items.slice(current, current + 1));

async function refreshState() {
  const before = JSON.stringify(state.classes);
  state = await call("state");
  $("labelled").textContent = whole(state.labelled);
  $("total").textContent = `of ${whole(state.images)}`;
  $("encoding").textContent = state.encoded < state.images ? `Encoding: ${percent(state.encoded / state.images)}` : "";
  $("table").textContent = `Every change is saved in ${state.table}.`;
  if (JSON.stringify(state.classes) === before) return;
  $("names").replaceChildren(...state.classes.map(({ name }) => element("option", { value: name })));
  $("classes").replaceChildren(...state.classes.map(({ name, images }, at) => {
    const key = at < 10 ? [element("kbd", {}, `${(at + 1) % 10}`)] : [];
    const give = element("button", { className: "give", title: name, onclick: () => act(() => label(() => name)) },
      ...key, element("bdi", {}, name), element("span", { className: "muted" }, whole(images)));
    give.style.setProperty("--hue", hueOf(name));
    const rename = element("button", { className: "rename", ariaLabel: `Rename ${name}`, onclick: () => act(() => renameClass(name)) }, "✎");
    return element("li", {}, give, rename);
  }));
}

async function renameClass(old) {
  const name = prompt("A new name, or none to remove an empty class:", old);
  if (name === null || name === old) return;
  await call("class", { old, name: name.trim() || null });
  history.length = 0;
  await show({ ...view, label: null });
}

function caption(item) {
  const proposal = item.proposal === undefined ? "" : `${item.proposal}? ${percent(item.probability)}`;
  if (item.label === null) return proposal || "No label";
  return view.name === "doubtful" && item.proposal !== item.label ? `${item.label} → ${proposal}` : item.label;
}

function paint() {
  items.forEach((item, at) => {
    item.card.classList.toggle("labelled", item.label !== null);
    item.card.classList.toggle("skipped", Boolean(item.skipped) && item.label === null);
    item.card.classList.toggle("current", at === current);
    item.card.ariaSelected = selected.has(item);
    item.card.style.setProperty("--hue", hueOf(item.label));
    item.card.lastChild.textContent = caption(item);
  });
  $("undo").disabled = !history.length;
  if ($("zoom").open) paintZoom();
}

function moveTo(at) {
  current = Math.max(0, Math.min(at, items.length - 1));
  paint();
  items[current]?.card.scrollIntoView({ block: "nearest" });
}

function click(item, event) {
  const at = items.indexOf(item);
  if (event.shiftKey) items.slice(Math.min(at, current), Math.max(at, current) + 1).forEach((each) => selected.add(each));
  else if (!selected.delete(item)) selected.add(item);
  moveTo(at);
}

function selectSection(section) {
  const all = section.items.every((item) => selected.has(item));
  section.items.forEach((item) => (all ? selected.delete(item) : selected.add(item)));
  moveTo(items.indexOf(section.items[0]));
}

function drawSection(section, several) {
  const grid = element("div", { className: several ? "grid several" : "grid", role: "listbox", ariaMultiSelectable: true, ariaLabel: section.title || "Images" });
  for (const item of section.items) {
    const image = element("img", { src: `image/${item.id}`, alt: item.name, loading: "lazy", draggable: false });
    item.section = section;
    item.card = element("div", { className: "card", role: "option", title: item.name }, image, element("p"));
    item.card.onclick = (event) => act(() => click(item, event));
    item.card.ondblclick = () => act(() => zoom(false));
    grid.append(item.card);
  }
  const shown = view.start + section.items.length;
  const count = section.total > section.items.length ? ` ${view.start + 1} to ${shown} of ${whole(section.total)}` : "";
  const bar = element("div", { className: "bar" },
    element("h2", {}, element("bdi", {}, section.title), element("span", { className: "muted" }, count)),
    element("button", { onclick: () => act(() => selectSection(section)) }, "Select all ", element("kbd", {}, "A")));
  if (shown < section.total) {
    const more = { ...view, label: view.name === "doubtful" ? null : section.title, start: several ? 0 : shown };
    bar.append(element("button", { onclick: () => act(() => show(more)) }, "More"));
  }
  return element("section", {}, bar, grid);
}

async function show(wanted) {
  const query = new URLSearchParams({ start: wanted.start ?? 0, ...(wanted.label ? { label: wanted.label } : {}) });
  const [{ sections, estimate, encoded }] = await Promise.all([call(`view/${wanted.name}?${query}`), refreshState()]);
  view = { start: 0, ...wanted };
  items = sections.flatMap((section) => section.items);
  waitingForEncoding = !encoded;
  selected.clear();
  for (const button of $("views").children) button.ariaPressed = button.name === view.name;
  $("about").textContent = encoded ? VIEWS[view.name][1] : "The images are being encoded. You can label these meanwhile.";
  const nothing = element("section", { className: "muted" }, "There is nothing to show here now.");
  $("sections").replaceChildren(...(sections.length ? sections.map((each) => drawSection(each, sections.length > 1)) : [nothing]));
  $("estimate").textContent = estimate ? percent(estimate.rate) : "–";
  $("interval").textContent = estimate
    ? `95% interval ${estimate.interval.map(percent).join(" to ")}, on ${whole(estimate.of)} drawn at random`
    : "Label two classes, then some images under Teach or Check.";
  window.scrollTo(0, 0);
  if (!items.length) $("zoom").close();
  moveTo(0);
}

// The server changes only the images that still have the label that this tab last saw.
async function send(changes) {
  const { images } = await call("labels", { changes });
  changes.forEach(({ id }, at) => items.filter((item) => item.id === id).forEach((item) => (item.label = images[at].label)));
  const refused = images.filter((image) => !image.changed).length;
  say(refused ? `${whole(refused)} had been labelled in another tab, and stayed so.` : "");
  await refreshState();
  return changes.filter((_, at) => images[at].changed);
}

async function label(choose) {
  const chosen = targets();
  const changes = chosen.map((item) => ({ id: item.id, was: item.label, label: choose(item) }))
    .filter((change) => change.label !== undefined && change.label !== change.was);
  const made = changes.length ? await send(changes) : [];
  if (made.length) history.push({ made });
  await advance(chosen);
}

async function advance(chosen) {
  selected.clear();
  const done = (item) => item.label !== null || item.skipped;
  if (["ask", "random", "clusters"].includes(view.name) && items.length && items.every(done)) return next();
  const last = Math.max(...chosen.map((item) => items.indexOf(item)));
  const open = items.findIndex((item, at) => at > last && !done(item));
  moveTo(open < 0 ? last + 1 : open);
}

function next() {
  const taught = state.classes.filter((each) => each.images).length > 1;
  return show(view.name === "clusters" && taught ? { name: "ask" } : { ...view, start: 0 });
}

async function undo() {
  const last = history.at(-1);
  if (!last) return;
  const undone = await send(last.made.map(({ id, was, label }) => ({ id, was: label, label: was })));
  history.pop();
  if (undone.length === last.made.length) say(`Undid ${whole(undone.length)} ${undone.length === 1 ? "label" : "labels"}.`);
  const at = items.findIndex((item) => item.id === last.made[0].id);
  moveTo(at < 0 ? current : at);
}

async function skip() {
  const chosen = targets();
  await call("skip", { ids: chosen.map((item) => item.id) });
  chosen.forEach((item) => (item.skipped = true));
  await advance(chosen);
}

function paintZoom() {
  const item = items[current], subject = item.proposal ?? item.label;
  const heat = $("heat").ariaPressed === "true" && subject !== null;
  const source = `image/${item.id}?${new URLSearchParams({ side: heat ? 768 : 2048, ...(heat ? { heat: subject } : {}) })}`;
  if ($("zoom-image").getAttribute("src") !== source) $("zoom-image").src = source;
  $("zoom-image").alt = item.name;
  $("zoom-image").style.setProperty("--scale", scale);
  $("zoom-caption").textContent = `${item.name}: ${caption(item)}${heat ? `. Orange is evidence for ${subject}` : ""}`;
}

function zoom(heat) {
  if (!items.length) return;
  if (heat && items[current].proposal === undefined) return say("A heat map comes with a proposal.");
  $("heat").ariaPressed = heat;
  if (!$("zoom").open) (scale = 1), $("zoom").showModal(), document.activeElement.blur();
  paintZoom();
}

function magnify(to) {
  if (!$("zoom").open) return;
  const stage = $("stage"), ratio = Math.max(1, Math.min(to, 16)) / scale;
  const middle = [stage.scrollLeft + stage.clientWidth / 2, stage.scrollTop + stage.clientHeight / 2];
  scale *= ratio;
  paintZoom();
  stage.scrollTo(middle[0] * ratio - stage.clientWidth / 2, middle[1] * ratio - stage.clientHeight / 2);
}

function step(by, event) {
  const from = current;
  moveTo(current + by);
  if (event.shiftKey) items.slice(Math.min(from, current), Math.max(from, current) + 1).forEach((item) => selected.add(item));
  paint();
}

function stepRow(direction, event) {
  const here = items[current]?.card.getBoundingClientRect();
  const gaps = items.map(({ card }) => {
    const { top, left } = card.getBoundingClientRect(), down = direction * (top - here.top);
    return down > 1 ? 10 * down + Math.abs(left - here.left) : Infinity;
  });
  if (gaps.some(Number.isFinite)) step(gaps.indexOf(Math.min(...gaps)) - current, event);
}

function stepView(by) {
  const names = Object.keys(VIEWS);
  return show({ name: names.at((names.indexOf(view.name) + by) % names.length) });
}

async function save() {
  $("save").disabled = true;
  say("Training…", true);
  try {
    const { output, images, warnings } = await call("save", {});
    $("saved-text").replaceChildren(element("p", {}, `${output} was trained on ${whole(images)} images.`),
      ...warnings.map((text) => element("p", { className: "warning" }, text)));
    say("");
    $("saved").showModal();
  } finally {
    $("save").disabled = false;
  }
}

const toggleHeat = () => zoom(!$("zoom").open || $("heat").ariaPressed !== "true");
const KEYS = {
  enter: () => label((item) => item.proposal),
  backspace: () => label(() => null),
  delete: () => label(() => null),
  " ": () => items.length && click(items[current], {}),
  escape: () => (selected.clear(), paint()),
  arrowleft: (event) => step(-1, event),
  arrowright: (event) => step(1, event),
  arrowup: (event) => stepRow(-1, event),
  arrowdown: (event) => stepRow(1, event),
  a: () => items.length && selectSection(items[current].section),
  h: toggleHeat,
  n: next,
  s: skip,
  u: undo,
  z: () => ($("zoom").open ? $("zoom").close() : zoom(false)),
  "+": () => magnify(2 * scale),
  "=": () => magnify(2 * scale),
  "-": () => magnify(scale / 2),
  "[": () => stepView(-1),
  "]": () => stepView(1),
  "?": () => $("keys").showModal(),
};
for (let at = 0; at < 10; at++) KEYS[(at + 1) % 10] = () => state.classes[at] && label(() => state.classes[at].name);

document.addEventListener("keydown", (event) => {
  const key = event.key.toLowerCase(), { tagName } = event.target;
  if (tagName === "INPUT" || $("keys").open || $("saved").open || event.altKey) return;
  if ((tagName === "BUTTON" && ["enter", " "].includes(key)) || (key === "escape" && $("zoom").open)) return;
  const action = event.ctrlKey || event.metaKey ? key === "z" && undo : KEYS[key];
  if (key === "c" && !event.ctrlKey && !event.metaKey) $("zoom").close(), $("new-class").focus();
  else if (action) act(() => action(event));
  else return;
  event.preventDefault();
});

// After a click, Enter and Space should act on the images, and not press the button again.
document.addEventListener("click", (event) => event.detail && event.target.closest("button")?.blur());

$("new-class").onkeydown = (event) => {
  const name = event.target.value.trim();
  if (event.isComposing || !["Enter", "Escape"].includes(event.key)) return;
  event.target.value = "";
  event.target.blur();
  event.stopPropagation();
  if (event.key === "Escape" || !name) return;
  act(async () => {
    const known = state.classes.some((each) => each.name === name);
    if (!known) await call("class", { name }), await refreshState();
    if (known || selected.size) await label(() => name.normalize().replace(/\s+/g, " "));
  });
};
$("accept").onclick = () => act(KEYS.enter);
$("undo").onclick = () => act(undo);
$("next").onclick = () => act(next);
$("show-keys").onclick = KEYS["?"];
$("heat").onclick = () => act(toggleHeat);
$("zoom-image").onclick = () => magnify(scale < 4 ? 2 * scale : 1);
$("save").onclick = () => act(save);
$("finish").onclick = () => act(async () => {
  await call("finish", {});
  clearInterval(polling);
  document.body.replaceChildren(element("span"), element("section", {}, "Finished. You can close this tab."));
});
for (const button of document.querySelectorAll(".close")) button.onclick = () => button.closest("dialog").close();
$("views").append(...Object.entries(VIEWS).map(([name, [title]]) => element("button", { name, onclick: () => act(() => show({ name })) }, title)));

const polling = setInterval(() => {
  if (state.encoded === state.images && !waitingForEncoding) return;
  act(async () => {
    await refreshState();
    const untouched = !selected.size && !current && !history.length && !$("zoom").open;
    if (waitingForEncoding && state.encoded && untouched) await show(view);
  });
}, 1000);

act(async () => {
  await refreshState();
  await show({ name: state.labelled ? "ask" : "clusters" });
});
