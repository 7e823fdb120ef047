// What the pages share. Strings only ever become text nodes; the page's policy forbids the rest.

/** @typedef {Node | string | false | null | undefined} Child */

const SVG_TAGS = new Set(["svg", "path", "rect"]);
export const NONE = "–";

/**
 * @param {string} tag A name, followed by any classes: `div.card`.
 * @param {Record<string, string | number>} attributes
 * @param {...Child} children
 */
export function element(tag, attributes = {}, ...children) {
  const [name, ...classes] = tag.split(".");
  const made = SVG_TAGS.has(name)
    ? document.createElementNS("http://www.w3.org/2000/svg", name)
    : document.createElement(name);
  if (classes.length) made.classList.add(...classes);
  for (const [key, value] of Object.entries(attributes)) made.setAttribute(key, value);
  made.append(...children.filter(Boolean));
  return made;
}

/** @type {(tag: string, ...children: Child[]) => Element} */
export const box = (tag, ...children) => element(tag, {}, ...children);

/**
 * Gives `parent` these children, but keeps what has not changed, and so the selection and focus.
 * @param {Node} parent
 * @param {...Child} children
 */
export function update(parent, ...children) {
  const wanted = [...box("div", ...children).childNodes];
  while (parent.childNodes.length > wanted.length) parent.lastChild.remove();
  wanted.forEach((child, at) => {
    const old = parent.childNodes[at];
    if (!old) parent.append(child);
    else if (!old.cloneNode().isEqualNode(child.cloneNode())) old.replaceWith(child);
    else if (!old.isEqualNode(child)) update(old, ...child.childNodes);
  });
}

/** @param {string} path */
export async function load(path) {
  // A page's address may hold a password, and a request's may not.
  const url = new URL(path, location.origin + location.pathname);
  const response = await fetch(url, { signal: AbortSignal.timeout(20_000) }).catch(() => {
    throw new Error("The node does not answer.");
  });
  if (!response.ok) throw new Error(sentence(await response.text()));
  return response.json();
}

/** @type {(text: string) => string} */
const sentence = (text) => `${text.charAt(0).toUpperCase()}${text.slice(1).trim()}.`;

/** @type {(text: string, tone?: string) => Element} */
export const pill = (text, tone) => box(tone ? `span.pill.${tone}` : "span.pill", text);

/** @type {(fraction: number) => Element} */
export const gauge = (fraction) =>
  element("svg.gauge", { "aria-hidden": "true" },
    element("rect", { width: `${Math.ceil(100 * fraction) || 0}%`, height: "100%" }));

/**
 * @template Row
 * @param {{title: string, cell: (row: Row) => Child | Child[], isNumber?: boolean}[]} columns
 * @param {Row[]} rows
 */
export function table(columns, rows) {
  const line = (tag, content) =>
    box("tr", ...columns.map((it) => box(it.isNumber ? `${tag}.number` : tag, ...[content(it)].flat())));
  return box("table",
    box("thead", line("th", (it) => it.title)),
    box("tbody", ...rows.map((row) => line("td", (it) => it.cell(row)))));
}

/** @type {(value: number) => string} */
export const count = (value) => value.toLocaleString("en-US");

/** @type {(value: number) => string} Three digits, or the whole part. */
export const figure = (value) => count(value >= 100 ? Math.round(value) : Number(value.toPrecision(3)));

/** @param {number} value */
export function bytes(value) {
  const units = ["B", "KiB", "MiB", "GiB", "TiB"];
  const step = Math.min(Math.floor(Math.log2(Math.max(value, 1)) / 10), units.length - 1);
  return `${figure(value / 1024 ** step)} ${units[step]}`;
}

/** @param {number} seconds */
export function duration(seconds) {
  const units = [[86_400, "d"], [3600, "h"], [60, "min"], [1, "s"]];
  const [size, unit] = units.find(([size]) => seconds >= size) ?? units.at(-1);
  return `${Number((seconds / size).toFixed(size > 1 ? 1 : 0))} ${unit}`;
}
