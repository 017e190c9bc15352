// One metric across runs: its controls, and its chart over time.

import { COLOURS, chart, escaped } from "../chart.js";
import { capital, percent, unitOf, withUnit } from "../format.js";

const STATISTICS = [["avg", "mean"], "p50", "p90", "p95", "p99", "min", "max"];
const DEFAULT_METRIC = "output_token_throughput";

export function metricOf({ query: { metric = DEFAULT_METRIC, statistic = "avg" }, about }) {
  return about.metrics[metric]?.distributed ? `${metric}.${statistic}` : metric;
}

export function metricControls(view, totals) {
  const { metrics } = view.about;
  const options = totals.metrics.map((tag) => [tag, metrics[tag].title]).sort((one, other) => one[1].localeCompare(other[1]));
  return [
    view.select("Metric", "metric", options, DEFAULT_METRIC),
    metrics[view.query.metric]?.distributed && view.select("Statistic", "statistic", STATISTICS, "avg"),
    view.select("Model", "model", [["", "All"], ...totals.models]),
  ];
}

export const changeWords = (change) => `${change.setting}: ${change.before || "unset"} → ${change.after || "unset"}`;

/** A diamond is a change of settings, and a red ring a shift of the value. */
export function trendChart({ items, measure }, height) {
  const data = items.slice(0, 12).map(({ model, endpoint, points }, place) => {
    const color = COLOURS[place % COLOURS.length];
    const words = ({ job, value, shift, changes }) =>
      [job.name, `${withUnit(value, measure.unit)} ${percent(shift)}`, ...changes.slice(0, 5).map(changeWords)].map((line) => escaped(line.slice(0, 100))).join("\n");
    return {
      name: escaped(`${model} · ${endpoint.replace(/\w+:\/\/([^/,]+)[^,]*/g, "$1")}`.slice(0, 70)), mode: "lines+markers", line: { color, width: 1.8 },
      x: points.map(({ job }) => Date.parse(job.started)), y: points.map(({ value }) => value),
      hoverinfo: "text", hovertext: points.map(words), customdata: points.map(({ job }) => job.id),
      marker: {
        color, size: points.map((each) => (each.shift ? 12 : each.changes.length ? 9 : 5)),
        symbol: points.map((each) => (each.changes.length ? "diamond" : "circle")), line: { color: "#ef4444", width: points.map((each) => (each.shift ? 2.5 : 0)) },
      },
    };
  });
  const layout = { height, xaxis: { type: "date", showgrid: false }, yaxis: { rangemode: "tozero", title: { text: unitOf(measure.unit) } } };
  return chart({ data, layout }, `${capital(measure.title)} over time`, (id) => (location.hash = `#/jobs/${id}`));
}
