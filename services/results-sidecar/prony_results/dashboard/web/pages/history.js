import { badge, card, empty, h, heading, link, table, titled } from "../dom.js";
import { capital, count, number, percent, withUnit } from "../format.js";
import { hrefOf, when } from "./shared.js";
import { changeWords, metricControls, metricOf, trendChart } from "./trend.js";

/** A figure of the server's, with that of the run before. */
const beside = ({ job, before }, key, unit) => job.figures[key] != null && [
  withUnit(job.figures[key], unit), before?.figures[key] != null && h("small", `was ${withUnit(before.figures[key], unit)}`),
];

function changes({ items, measure }) {
  const marked = items.flatMap(({ points }) => points.map((each, place) => ({ ...each, before: points[place - 1]?.job })))
    .filter((each) => each.shift || each.changes.length).sort((one, other) => new Date(other.job.started) - new Date(one.job.started));
  return card("Changes", marked.length ? table([
    ["When", ({ job }) => when(job.started), "short"],
    ["Run", ({ job }) => [link(hrefOf(job), job.name), h("small", job.model)], "name"],
    [capital(measure.title), ({ value }) => withUnit(value, measure.unit), "number"],
    ["Shift", ({ shift }) => shift && badge(percent(shift), shift > 0 === measure.larger_is_better ? "good" : "bad")],
    ["Queue", (each) => beside(each, "server_queue_time_ms", "ms"), "number"],
    ["Cache hits", (each) => beside(each, "prefix_cache_hit_percent", "%"), "number"],
    ["Settings", (each) => [each.changes.slice(0, 4).map((change) => h("", changeWords(change))), each.changes.length > 4 && `and ${each.changes.length - 4} more`], "mono.wide"],
    ["", ({ job, before }) => link(`#/compare?jobs=${before.id},${job.id}`, "Compare"), "short"],
  ], marked.slice(0, 100)) : h("p.quiet", "No setting changed, and no run left the level of those before it."));
}

function trends(found) {
  if (!found.total) return card("", empty("No history yet", "No completed run has this metric."));
  const shown = found.items.slice(0, 12).reduce((sum, { points }) => sum + points.length, 0);
  const key = `◆ the settings changed; a red ring: the value shifted. ${shown < found.total ? `${number(shown)} of ` : ""}${count(found.total, "run")}.`;
  return [card(titled(capital(found.measure.title), h("small", key)), trendChart(found, 380)), changes(found)];
}

export const historyPage = (view) => [
  heading("History", "One metric over time, with a line for each model and endpoint."),
  view.part(() => "totals", (totals) => h(".row", metricControls(view, totals), view.select("Endpoint", "endpoint", [["", "All"], ...totals.endpoints]),
    view.query.workload && view.select("Workload", "workload", [["", "All"], [view.query.workload, "One run's workload"]]), view.toggle("Runs within sweeps", "children"))),
  view.part(() => ["history", { ...view.query, metric: metricOf(view) }], trends, 15_000),
];
