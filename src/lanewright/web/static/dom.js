// Elements are built, never parsed, so text from a model or a user can only ever be text.

function filled(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes ?? {})) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (value !== false && value != null) element.setAttribute(name, value === true ? "" : value);
  }
  element.append(...present(children));
  return element;
}

const present = (children) => children.flat(Infinity).filter((child) => child != null && child !== false && child !== "");

export function h(name, attributes, ...children) {
  const [tag, ...classes] = name.split(".");
  const element = filled(document.createElement(tag || "div"), attributes, children);
  element.classList.add(...classes);
  return element;
}

export const svg = (tag, attributes, ...children) =>
  filled(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

const drawn = new WeakMap();

// Draws again only when the data has changed, and keeps the keyboard's place and what was unfolded.
export function fill(element, data, draw) {
  const key = JSON.stringify(data);
  if (drawn.get(element) === key) return;
  drawn.set(element, key);
  const keyed = (selector) => [...element.querySelectorAll(`${selector}[data-key]`)];
  const focused = element.contains(document.activeElement) && document.activeElement.closest("[data-key]")?.dataset.key;
  const open = new Set(keyed("details[open]").map((each) => each.dataset.key));
  element.replaceChildren(...present([draw(data)]));
  for (const each of keyed("details")) each.open ||= open.has(each.dataset.key);
  const again = keyed("").find((each) => each.dataset.key === focused);
  (again?.querySelector(":scope > summary") ?? again)?.focus({ preventScroll: true });
}

// Returns a function that keeps one card for each item, in order. `make` gives an item's {element, update}.
export function cards(container, keyOf, make) {
  let kept = new Map();
  return (items) => {
    const wanted = new Map(items.map((item) => [keyOf(item), kept.get(keyOf(item)) ?? make(item)]));
    if (String([...wanted.keys()]) !== String([...kept.keys()])) container.replaceChildren(...[...wanted.values()].map((card) => card.element));
    kept = wanted;
    for (const item of items) kept.get(keyOf(item)).update(item);
  };
}

export const pill = (word, text = word) => h("span.pill", { "data-tone": word }, text);
export const count = (number) => (number == null ? "unknown" : number.toLocaleString("en"));
export const percent = (share) => (share == null ? "unknown" : `${Math.round(100 * share)}%`);
export const plural = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;
export const moment = (iso) => new Date(iso).toLocaleString(undefined, { dateStyle: "medium", timeStyle: "short" });
export const duration = (seconds) =>
  (seconds < 100 ? `${Math.ceil(seconds)} s` : seconds < 7200 ? `${Math.round(seconds / 60)} min` : `${(seconds / 3600).toFixed(1)} h`);
export const time = (iso) => h("time", { datetime: iso }, moment(iso));
export const field = (label, control) => h("label.field", {}, h("span", {}, label), control);
export const select = (name, options) =>
  h("select", { name }, options.map(([value, text]) => h("option", { value }, text)));
export const panel = (title, ...children) => h("section.panel", {}, h("h2", {}, title), children);
export const aside = (...children) => h("p.aside", {}, children);
export const code = (text) => h("code", {}, text);
export const intro = (title, ...what) => h("header.intro", {}, h("h1", {}, title), h("p", {}, what));
export const fold = (title, key, ...children) => h("details", { "data-key": key }, h("summary", {}, title), children);

// Rows as a report has them: what each is about, a word for how that stands, and the facts.
export const findings = (rows) => h("dl.findings", {}, rows.map(({ name, word, text, notes = [], remedy }) =>
  h("div", {}, h("dt", {}, name), h("dd", {}, word && [pill(word), " "], text, notes.map((note) => aside(note)), remedy && aside(`Try: ${remedy}`)))));

// On a phone, each row becomes a card, in which a cell carries its column's name.
export function table(label, head, rows) {
  const body = [h("thead", {}, h("tr", {}, head.map((name) => h("th", { scope: "col" }, name)))),
    h("tbody", {}, rows.map((row) => h("tr", {}, row.map((cell, place) => h("td", { "data-name": head[place] }, h("div", {}, cell))))))];
  return h(".wide", { tabindex: 0, role: "region", "aria-label": label, "data-key": label }, h("table", {}, body));
}
