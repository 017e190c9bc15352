// One metric across runs: its controls, and its chart over time.

import { COLOURS, chart, escaped } from "../chart.js";
import { h, link } from "../dom.js";
import { capital, count, number, unitOf, withUnit } from "../format.js";
import { hrefOf } from "./shared.js";

const STATISTICS = [["avg", "mean"], "p50", "p90", "p95", "p99", "min", "max"];
const DEFAULT_METRIC = "output_token_throughput";
const MOST_LABELS = 12;
const MOST_CHANGES_IN_A_TIP = 5;
export const MOST_LINES = COLOURS.length;

export function metricOf({ query: { metric = DEFAULT_METRIC, statistic = "avg" }, about }) {
  return about.metrics[metric]?.distributed ? `${metric}.${statistic}` : metric;
}

export function metricControls(view, totals) {
  const { metrics } = view.about;
  const options = totals.metrics.map((tag) => [tag, metrics[tag].title]);
  options.sort((one, other) => one[1].localeCompare(other[1]));
  return [
    view.select("Metric", "metric", options, DEFAULT_METRIC),
    metrics[view.query.metric]?.distributed && view.select("Statistic", "statistic", STATISTICS, "avg"),
    view.select("Model", "model", [["", "All"], ...totals.models]),
  ];
}

export const changeWords = (change) => `${change.setting}: ${change.before || "unset"} → ${change.after || "unset"}`;
/** Of a run or a set of repeats, for Compare. */
export const sideId = ({ job, repeats }) => repeats?.id ?? job.id;
export const hasRegressed = ({ job }) => job.comparison?.result === "regressed";

export function intervalWords({ low, high }, unit) {
  return low == null ? "" : `${number(low)} to ${withUnit(high, unit)}`;
}

/** With `last-pass`, nearly every run was once a baseline. So only the newest is pointed out, and the pinned ones. */
export function baselinesOf({ points }) {
  const newest = points.findLast((point) => point.is_baseline);
  return points.filter((point) => point === newest || point.job.pinned);
}

/** A line is named by its model, and by what tells it from the others. */
export function lineNames(lines) {
  const hostsOf = (endpoint) => endpoint.replace(/\w+:\/\/([^/,]+)[^,]*/g, "$1");
  const parts = lines.map((line) => [line.namespace, hostsOf(line.endpoint), ...line.workload.split(" · ")]);
  const isShared = (part) => parts.every((own) => own.includes(part));
  const names = lines.map((line, place) => {
    const own = parts[place].filter((part) => part !== line.model && !isShared(part));
    return [line.model, ...own].filter(Boolean).join(" · ");
  });
  const isAlone = (name) => names.indexOf(name) === names.lastIndexOf(name);
  return names.map((name, place) => (isAlone(name) ? name : `${name} (${place + 1})`));
}

function tipOf(point, unit) {
  const { job, value, level, repeats, changes } = point;
  const more = changes.length - MOST_CHANGES_IN_A_TIP;
  const lines = [
    job.state === "Completed" ? job.name : `${job.name} (${job.state})`,
    withUnit(value, unit),
    repeats && `the mean of ${count(repeats.count, "repeat")}; ${intervalWords(repeats, unit)}`,
    level && `shift: ${level.words}`,
    job.comparison && `against its baseline: ${job.comparison.result}`,
    point.is_baseline && "a baseline",
    ...changes.slice(0, MOST_CHANGES_IN_A_TIP).map(changeWords),
    more > 0 && `and ${more} more, under Changes in History`,
  ];
  return escaped(lines.filter(Boolean).join("\n"));
}

function labelOf(point, baselines) {
  const shift = point.level?.kind === "unconfirmed" ? "?" : point.level?.words;
  return [shift, hasRegressed(point) && "regressed", baselines.includes(point) && "baseline"]
    .filter(Boolean)
    .join(", ");
}

function sizeOf({ level, changes }) {
  if (level) return 12;
  return changes.length ? 9 : 5;
}

/** At a set of repeats, the line goes to both ends of the interval and back, with no marker there. */
function verticesOf(line, unit) {
  const baselines = baselinesOf(line);
  return line.points.flatMap((point) => {
    const plain = { point, tip: tipOf(point, unit), label: "", size: 0, ring: 0 };
    const ring = point.shift || hasRegressed(point) ? 2.5 : 0;
    const own = { ...plain, y: point.value, label: labelOf(point, baselines), size: sizeOf(point), ring };
    if (point.repeats?.low == null) return own;
    return [...[point.value, point.repeats.high, point.repeats.low].map((y) => ({ ...plain, y })), own];
  });
}

function traceOf(vertices, name, color, hasLabels) {
  return {
    name: escaped(name),
    mode: hasLabels ? "lines+markers+text" : "lines+markers",
    line: { color, width: 1.8 },
    x: vertices.map(({ point }) => Date.parse(point.job.started)),
    y: vertices.map(({ y }) => y),
    text: vertices.map(({ label }) => label),
    hoverinfo: "text",
    hovertext: vertices.map(({ tip }) => tip),
    customdata: vertices.map(({ point }) => hrefOf(point.job)),
    marker: {
      color,
      size: vertices.map(({ size }) => size),
      symbol: vertices.map(({ point }) => (point.changes.length ? "diamond" : "circle")),
      line: { color: "#ef4444", width: vertices.map(({ ring }) => ring) },
    },
  };
}

/** A diamond is a change of settings, and a red ring a shift or a regression. */
export function trendChart({ items, measure }, names = lineNames(items)) {
  const lines = items.slice(0, MOST_LINES).map((line) => verticesOf(line, measure.unit));
  const hasLabels = lines.flat().filter(({ label }) => label).length <= MOST_LABELS;
  const data = lines.map((vertices, place) => traceOf(vertices, names[place], COLOURS[place], hasLabels));
  const yaxis = { rangemode: "tozero", title: { text: unitOf(measure.unit) } };
  const layout = { xaxis: { type: "date", showgrid: false }, yaxis };
  const open = (href) => location.assign(href);
  const rest = link("#/history", "History has them all.");
  return [
    h(".trend", chart({ data, layout }, `${capital(measure.title)} over time`, open)),
    items.length > MOST_LINES && h("small", `These are ${MOST_LINES} of ${items.length} lines. `, rest),
  ];
}
