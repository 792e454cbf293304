// DOM helpers. Strings become only text nodes or attribute values, so no name can inject markup.

/** @template {Element} T @param {T} node */
function applyAttributes(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) node.addEventListener(name.slice(2), value);
    else if (value !== false && value != null) node.setAttribute(name, value === true ? "" : value);
  }
  return setChildren(node, children);
}

/** @template {keyof HTMLElementTagNameMap} Tag @param {Tag} tag */
export const makeEl = (tag, attributes = {}, ...children) => applyAttributes(document.createElement(tag), attributes, children);

/** @template {keyof SVGElementTagNameMap} Tag @param {Tag} tag */
export const makeSvg = (tag, attributes = {}, ...children) =>
  applyAttributes(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

/**
 * Replaces a node's children. Lists are flattened, and null, false and "" are left out.
 * @template {Element} T @param {T} node
 */
export function setChildren(node, ...children) {
  node.replaceChildren(...children.flat(Infinity).filter((child) => child || child === 0));
  return node;
}

export const makeField = (label, control) => makeEl("label", { class: "field" }, makeEl("span", {}, label), control);

/** `choices` are [value, text] pairs. */
export const makeSelect = (attributes, choices, selectedValue) =>
  makeEl(
    "select",
    attributes,
    choices.map(([value, text]) => makeEl("option", { value, selected: value === selectedValue }, text)),
  );

export const makeDetailList = (pairs) =>
  makeEl(
    "dl",
    {},
    pairs.map(([name, value]) => [makeEl("dt", {}, name), makeEl("dd", {}, value)]),
  );

export const makeTile = (value, label, attributes = {}) => makeEl("a", attributes, makeEl("b", {}, value), label);

export const makeEmptyState = (title, text) =>
  makeEl("div", { class: "empty" }, makeEl("h3", {}, title), makeEl("p", {}, text));

/** The first `textColumnCount` columns hold text, and the others numbers. */
export function makeTable(titles, rows, textColumnCount) {
  const makeRow = (tag, cells) =>
    makeEl(
      "tr",
      {},
      cells.map((cell, k) => makeEl(tag, { class: k >= textColumnCount && "n" }, cell)),
    );
  const body = makeEl(
    "tbody",
    {},
    rows.map((cells) => makeRow("td", cells)),
  );
  return makeEl("div", { class: "scroll" }, makeEl("table", {}, makeEl("thead", {}, makeRow("th", titles)), body));
}

/** Calls the one of `handlers` that is named by the key, unless the key belongs to the focused control. */
export function handleShortcut(event, handlers) {
  const handler = handlers[event.key.length === 1 ? event.key.toLowerCase() : event.key];
  const isTyping = event.target.matches("select, input:not([type=range], [type=checkbox])");
  const isControlKey = event.target.matches(event.key === " " ? "button, summary, [type=checkbox]" : "[type=range]");
  if (!handler || isTyping || event.ctrlKey || event.metaKey || event.altKey) return;
  if (isControlKey && (event.key === " " || event.key.startsWith("Arrow"))) return;
  event.preventDefault();
  handler();
}

export const startDownload = (href, fileName = "") => makeEl("a", { href, download: fileName }).click();

export function saveBlob(blob, fileName) {
  const url = URL.createObjectURL(blob);
  startDownload(url, fileName);
  setTimeout(() => URL.revokeObjectURL(url), 10000);
}

/** Capitalises `text` and ends it with a full stop. A leading path or file name keeps its case. */
export const formatSentence = (text) =>
  text.replace(/^[a-z](?=[a-z]*:? )/, (letter) => letter.toUpperCase()).replace(/(?<![.?])$/, ".");

export function formatElapsed(seconds, decimals = 1) {
  const rounded = Number(Math.max(seconds, 0).toFixed(decimals));
  const [hours, minutes] = [Math.floor(rounded / 3600), Math.floor(rounded / 60) % 60];
  const secondsText = (rounded % 60).toFixed(decimals).replace(/^\d(?!\d)/, "0$&");
  return hours ? `${hours}:${String(minutes).padStart(2, "0")}:${secondsText}` : `${minutes}:${secondsText}`;
}

export const formatCount = (number) => number?.toLocaleString("en") ?? "–";

export const formatPlural = (number, noun) => `${formatCount(number)} ${noun}${number === 1 ? "" : "s"}`;

export function formatDuration(seconds) {
  const [unit, size] = Object.entries({ d: 86400, h: 3600, min: 60 }).find(([, size]) => seconds >= 2 * size) ?? ["s", 1];
  return `${Math.max(Math.floor(seconds / size), 0)} ${unit}`;
}

export function formatBytes(number) {
  const [unit, size] = Object.entries({ TB: 1e12, GB: 1e9 }).find(([, size]) => number >= size) ?? ["MB", 1e6];
  return `${(number / size).toFixed(number < 10 * size ? 1 : 0)} ${unit}`;
}
