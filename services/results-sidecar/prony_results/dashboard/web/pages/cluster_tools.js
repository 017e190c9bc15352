// The cluster's log search and its audit.

import { badge, card, empty, h, table, unchecked } from "../dom.js";
import { dateOf } from "../format.js";

const AGES = [["15", "15 minutes"], ["60", "hour"], ["360", "6 hours"], ["1440", "day"], ["10080", "week"]];
const OUTCOMES = { fail: "Fail", manual: "To check by hand", pass: "Pass", "not-applicable": "Not applicable" };

/** A search reads every container's log, so it waits for Enter. */
export function logParts(view) {
  const fields = Object.entries({ text: "Text to find", node: "Node", namespace: "Namespace" })
    .map(([name, words]) => h("input", { name, type: name === "text" ? "search" : "text", placeholder: words, "aria-label": words, value: view.query[name], size: 14 }));
  const onsubmit = (event) => (event.preventDefault(), view.set({ ...Object.fromEntries(new FormData(event.target)), at: Date.now() }));
  return [
    h("form.row", { onsubmit }, fields, view.select("Source", "source", [["", "All"], "container", "kernel", "journal", "kubelet", "runtime"]),
      view.select("From", "level", ["debug", "info", "warning", "error"], "debug"), view.select("In the last", "minutes", AGES, "60"), h("button.primary", "Search")),
    view.part(() => ["cluster/logs", view.query], ({ lines, gaps }) => [
      card("", lines.length ? table([
        ["Time", (line) => dateOf(line.time), "short"], ["Level", (line) => badge(line.level), "short"],
        ["From", (line) => [line.pod || line.source, h("small", line.node)], "name.wide"], ["Line", (line) => line.text, "mono"],
      ], lines.toReversed()) : empty("No line matches")),
      unchecked(gaps),
    ]),
  ];
}

export const auditParts = (view) => view.part(() => "cluster/audit", ({ items, not_checked }) => {
  const shown = items.filter((each) => each.status === (view.query.status ?? each.status));
  return [
    view.chips("status", [["", "All", items.length], ...Object.entries(OUTCOMES).map(([status, words]) => [status, words, items.filter((each) => each.status === status).length])]),
    [...Map.groupBy(shown, (each) => each.section)].map(([section, checks]) => card(section, table([
      ["Outcome", (each) => badge(each.status), "short"], ["Check", (each) => each.title, "wide"], ["Evidence", (each) => [each.evidence, each.fix && h("small", each.fix)]],
    ], checks))),
    unchecked(not_checked),
  ];
});
