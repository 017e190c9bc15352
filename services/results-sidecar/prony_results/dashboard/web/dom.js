// The pages' building blocks. Text only ever goes in as text nodes.

import { number } from "./format.js";
import { merge, setHandlers } from "./merge.js";

const TONES = {
  good: ["Completed", "met", "valid", "pass", "passed", "better", "Ready", "Pareto front"],
  warn: ["Pending", "Silent", "not measured", "client-limited", "warning", "manual", "client", "thin evidence"],
  bad: ["Failed", "Missed", "missed", "incomplete", "fail", "failed", "worse", "critical", "error"],
  busy: ["Running"],
};
// On a phone, each row of a table with more columns becomes a block of labelled cells.
const MOST_NARROW_COLUMNS = 3;
const FIRST_GAPS = 8;

const isGiven = (value) => Boolean(value) || value === 0;
const nodeOf = (child) => (child.nodeType ? child : new Text(child));
const nodesOf = (children) => children.flat(Infinity).filter(isGiven).map(nodeOf);
const paragraphs = (content) => content.map((each) => each && (each.nodeType ? each : h("p", each)));

/** h("a.quiet", {href}, "text", child). Children may be lists; false, null and "" are left out. */
export function h(name, ...rest) {
  const [tag, ...classes] = name.split(".");
  const element = document.createElement(tag || "div");
  const attributes = rest[0]?.constructor === Object ? rest.shift() : {};
  const handlers = {};
  element.classList.add(...classes.filter(Boolean));
  for (const [key, value] of Object.entries(attributes)) {
    if (!isGiven(value)) continue;
    if (key.startsWith("on")) handlers[key.slice(2)] = value;
    else element.setAttribute(key, value);
  }
  setHandlers(element, handlers);
  element.append(...nodesOf(rest));
  return element;
}

export function svg(tag, attributes, ...children) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [key, value] of Object.entries(attributes)) if (value != null) element.setAttribute(key, value);
  element.append(...nodesOf(children));
  return element;
}

/** Merges the children into those that the element has. So the nodes that are given may never reach the screen. */
export function fill(element, ...children) {
  merge(element, nodesOf(children));
  return element;
}

export const toneOf = (word) => Object.keys(TONES).find((tone) => TONES[tone].includes(word)) ?? "plain";
export const badge = (word, tone = toneOf(word)) => word && h(`span.badge.${tone}`, word);
export const link = (href, ...content) => h("a", { href }, content);
export const titled = (title, ...beside) => h(".row.apart", h("h2", title), beside);
export const empty = (title, ...advice) => h(".state", h("h3", title), paragraphs(advice));
export const notice = (tone, ...content) => h(`.notice.${tone}`, paragraphs(content));
/** Stands for a value that is not known. */
export const unknown = (words = "not read") => h("span.quiet.unknown", words);

/** A count, which opens to the rest of a list. */
export function more(rest, draw) {
  return rest.length > 0 && h("details", h("summary", `and ${number(rest.length)} more`), rest.map(draw));
}

export function unchecked(gaps) {
  const rest = more(gaps.slice(FIRST_GAPS), (gap) => h("p", gap));
  return gaps.length > 0 && notice("plain", h("h3", "Not checked"), ...gaps.slice(0, FIRST_GAPS), rest);
}

/** A labelled menu. Each option is a value, or a value and its words. */
export function choice(title, attributes, options, chosen) {
  const pairs = options.map((each) => (Array.isArray(each) ? each : [each, each]));
  if (!pairs.some(([value]) => value === chosen)) pairs.push([chosen, chosen]);
  const entries = pairs.map(([value, words]) => new Option(words, value, value === chosen, value === chosen));
  return h("label", title, h("select", attributes, entries));
}

export function heading(title, about, ...beside) {
  return h("header", h(".row", h("h1", title), beside), h("p.quiet", about));
}

export function card(title, ...content) {
  return h("section.card", title && (title.nodeType ? title : h("h2", title)), content);
}

/** Each row is a label and its text. */
export function facts(...rows) {
  const entry = ([label, text]) => [h("dt", label), h("dd", [text])];
  return h("dl.facts", rows.filter(Boolean).map(entry));
}

function tile([title, value, unit, note]) {
  return h(".card", h("small", title), h("strong", value, unit && h("span", unit)), note && h("small", note));
}

export const tiles = (...all) => h(".tiles", all.filter(Boolean).map(tile));

/** Each part is a share and a tone. */
export function bar(...parts) {
  const pieces = parts.map(([share, tone]) => {
    const piece = h(`i.${tone}`);
    piece.style.width = `${100 * Math.min(1, share || 0)}%`;
    return piece;
  });
  return h(".bar", { role: "img", "aria-label": `${Math.round(100 * parts[0][0]) || 0}%` }, pieces);
}

function columnHead([title, , kind = "", key], view) {
  if (!key || !view) return h(`th.${kind}`, { scope: "col" }, title);
  const { sort = "started", order = "desc" } = view.query;
  const ascending = sort === key ? order === "desc" : kind !== "number" && key !== "started";
  const onclick = () => view.set({ sort: key, order: ascending ? "asc" : "desc", offset: "" });
  const attributes = { scope: "col", "aria-sort": sort === key && `${order}ending` };
  return h(`th.${kind}`, attributes, h("button", { onclick }, title));
}

/** A column is [title, cell, class, sort key]. With a `view`, the titles that have a key sort through its URL. */
export function table(givenColumns, rows, view) {
  const columns = givenColumns.filter(Boolean);
  const heads = columns.map((column) => columnHead(column, view));
  const titles = heads.map((head) => head.textContent);
  const cells = (row, place) =>
    columns.map(([, cell, kind = ""], index) => h(`td.${kind}`, { "data-title": titles[index] }, [cell(row, place)]));
  const body = rows.map((row, place) => h("tr", cells(row, place)));
  const tag = columns.length > MOST_NARROW_COLUMNS ? "table.folding" : "table";
  return h(".scroll", h(tag, h("thead", h("tr", heads)), h("tbody", body)));
}
