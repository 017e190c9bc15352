// The pages' building blocks. Text only ever goes in as text nodes.

/** h("a.quiet", {href}, "text", child). Children may be lists; false, null and "" are left out. */
export function h(name, ...rest) {
  const [tag, ...classes] = name.split(".");
  const element = document.createElement(tag || "div");
  element.classList.add(...classes.filter(Boolean));
  for (const [key, value] of Object.entries(rest[0]?.constructor === Object ? rest.shift() : {})) {
    if (key.startsWith("on")) element.addEventListener(key.slice(2), value);
    else if (value || value === 0) element.setAttribute(key, value);
  }
  return fill(element, rest);
}

export function svg(tag, attributes, ...children) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [key, value] of Object.entries(attributes)) if (value != null) element.setAttribute(key, value);
  return fill(element, children);
}

/** Whatever had the keyboard's focus keeps it, if it is still there afterwards. */
export function fill(element, ...children) {
  const keyOf = (each) => each.id || each.getAttribute("href") || each.textContent;
  const focused = element !== document.activeElement && element.contains(document.activeElement) && keyOf(document.activeElement);
  element.replaceChildren(...children.flat(9).filter((child) => child || child === 0));
  if (focused) [...element.querySelectorAll("a, button, input, select, summary")].find((each) => keyOf(each) === focused)?.focus({ preventScroll: true });
  return element;
}

const TONES = {
  good: ["Completed", "met", "valid", "pass", "passed", "better", "Ready", "Pareto front"],
  warn: ["Pending", "not measured", "client-limited", "warning", "manual", "client", "thin evidence"],
  bad: ["Failed", "Missed", "missed", "incomplete", "fail", "failed", "worse", "critical", "error"],
  busy: ["Running"],
};
export const toneOf = (word) => Object.keys(TONES).find((tone) => TONES[tone].includes(word)) ?? "plain";
export const badge = (word, tone = toneOf(word)) => word && h(`span.badge.${tone}`, word);
export const link = (href, ...content) => h("a", { href }, content);
export const heading = (title, about, ...beside) => h("header", h(".row", h("h1", title), beside), h("p.quiet", about));
export const card = (title, ...content) => h("section.card", title && (title.nodeType ? title : h("h2", title)), content);
export const titled = (title, ...beside) => h(".row.apart", h("h2", title), beside);
export const empty = (title, ...advice) => h(".state", h("h3", title), advice.map((each) => (each.nodeType ? each : h("p", each))));
export const notice = (tone, ...content) => h(`.notice.${tone}`, content.map((each) => each && (each.nodeType ? each : h("p", each))));
export const unchecked = (gaps) => gaps.length > 0 && notice("plain", h("h3", "Not checked"), ...gaps);
/** Stands for a value that is not known. */
export const unknown = (words = "not read") => h("span.quiet.unknown", words);
/** Each row is a label and its text. */
export const facts = (...rows) => h("dl.facts", rows.filter(Boolean).map(([label, text]) => [h("dt", label), h("dd", [text])]));
export const tiles = (...all) => h(".tiles", all.filter(Boolean).map(([title, value, unit, note]) =>
  h(".card", h("small", title), h("strong", value, unit && h("span", unit)), note && h("small", note))));

/** Each part is a share and a tone. */
export function bar(...parts) {
  const pieces = parts.map(([share, tone]) => {
    const piece = h(`i.${tone}`);
    piece.style.width = `${100 * Math.min(1, share || 0)}%`;
    return piece;
  });
  return h(".bar", { role: "img", "aria-label": `${Math.round(100 * parts[0][0]) || 0}%` }, pieces);
}

/** A column is [title, cell, class, sort key]. With a `view`, the titles that have a key sort through its URL. */
export function table(columns, rows, view) {
  columns = columns.filter(Boolean);
  const head = ([title, , kind = "", key]) => {
    if (!key || !view) return h(`th.${kind}`, { scope: "col" }, title);
    const { sort = "started", order = "desc" } = view.query;
    const ascending = sort === key ? order === "desc" : kind !== "number" && key !== "started";
    const onclick = () => view.set({ sort: key, order: ascending ? "asc" : "desc", offset: "" });
    return h(`th.${kind}`, { scope: "col", "aria-sort": sort === key && `${order}ending` }, h("button", { onclick }, title));
  };
  const body = rows.map((row, place) => h("tr", columns.map(([, cell, kind = ""]) => h(`td.${kind}`, [cell(row, place)]))));
  return h(".scroll", h("table", h("thead", h("tr", columns.map(head))), h("tbody", body)));
}
