// The cluster's log search.

import { badge, card, choice, empty, h, table, unchecked } from "../../dom.js";
import { count, dateOf } from "../../format.js";

const LINES_AT_ONCE = 2000;
const PAGE = 100;
const SPANS = [
  ["15", "15 minutes"],
  ["60", "hour"],
  ["360", "6 hours"],
  ["1440", "day"],
  ["10080", "week"],
];
const SOURCES = [["", "All"], "container", "kernel", "journal", "kubelet", "runtime"];
const LEVELS = ["debug", "info", "warning", "error"];
const COLUMNS = [
  ["Time", (line) => dateOf(line.time), "short"],
  ["Level", (line) => badge(line.level), "short"],
  ["From", (line) => [line.pod || line.source, h("small", line.node)], "name.wide"],
  ["Line", (line) => line.text, "mono"],
];

function field(view, name, words, type = "text") {
  return h("input", { name, type, placeholder: words, "aria-label": words, value: view.query[name], size: 14 });
}

/** Unlike `view.select`, it changes nothing by itself: its form does, with all that was typed. */
function formChoice(view, title, name, options, preset = "") {
  const onchange = ({ target }) => target.form.requestSubmit();
  return choice(title, { name, onchange }, options, view.query[name] ?? preset);
}

/** A search reads every container's log, so typing waits for Enter. `at` makes the same search ask again. */
function searchForm(view) {
  const onsubmit = (event) => {
    event.preventDefault();
    view.set({ ...Object.fromEntries(new FormData(event.target)), at: Date.now(), until: "", offset: "" });
  };
  const seesNodes = !view.about.namespace;
  return h(
    "form.row",
    { onsubmit },
    field(view, "text", "Text to find", "search"),
    field(view, "node", "Node"),
    seesNodes && field(view, "namespace", "Namespace"),
    seesNodes && formChoice(view, "Source", "source", SOURCES),
    formChoice(view, "From", "level", LEVELS, "debug"),
    formChoice(view, "In the last", "minutes", SPANS, "60"),
    h("button.primary", "Search"),
  );
}

function extent(view, { lines, older_until }) {
  const { until } = view.query;
  const step = (words, time) => h("button", { onclick: () => view.set({ until: time, offset: "" }) }, words);
  const words = [
    `${count(lines.length, "line")}, the newest first`,
    until && `, up to ${dateOf(until)}`,
    older_until ? ". Older lines match too." : ".",
  ];
  const steps = [until && step("Newest lines", ""), older_until && step("Older lines", older_until)];
  return h(".row.apart", h("span.quiet", words), h(".row", steps));
}

function results(view, found) {
  const { lines, gaps } = found;
  const none = empty(gaps.length ? "No line matches in what was searched" : "No line matches");
  const list = view.paged("offset", lines.toReversed(), (rows) => table(COLUMNS, rows), PAGE);
  const hasExtent = lines.length > 0 || view.query.until;
  return [unchecked(gaps), card("", hasExtent && extent(view, found), lines.length ? list : none)];
}

export function logParts(view) {
  const ask = () => ["cluster/logs", { ...view.query, offset: "", limit: LINES_AT_ONCE }];
  return [searchForm(view), view.part(ask, (found) => results(view, found))];
}
