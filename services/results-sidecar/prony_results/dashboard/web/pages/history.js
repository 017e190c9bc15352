import { search } from "../api.js";
import { badge, card, empty, h, heading, link, table, titled, unknown } from "../dom.js";
import { capital, count, dateOf, number, withUnit } from "../format.js";
import { hrefOf, statusBadge, workloadFilter } from "./shared.js";
import {
  baselinesOf,
  changeWords,
  hasRegressed,
  intervalWords,
  lineNames,
  MOST_LINES,
  metricControls,
  metricOf,
  sideId,
  trendChart,
} from "./trend.js";

const RUNS = 500;
const CHANGES = 20;
const SETTINGS_IN_VIEW = 4;
const KEY = "◆ the settings changed · red ring: a shift or a regression · ? far off, not yet confirmed";
const TONES = { better: "good", worse: "bad", changed: "plain" };

function levelCell(level, unit) {
  const tone = level.kind === "unconfirmed" ? "warn" : TONES[level.verdict];
  return [badge(level.words, tone), h("small", `${number(level.before)} → ${withUnit(level.after, unit)}`)];
}

function valueCell({ value, repeats }, unit) {
  return [withUnit(value, unit), repeats && h("small", intervalWords(repeats, unit))];
}

/** A figure of the server's, with that of the run before. */
function serverColumn(title, key, unit, rows) {
  function cell({ point, before }) {
    const now = point.job.figures[key];
    const was = before?.job.figures[key];
    return [
      now == null ? unknown("not seen") : withUnit(now, unit),
      was != null && h("small", `was ${withUnit(was, unit)}`),
    ];
  }

  return rows.some(({ point }) => key in point.job.figures) && [title, cell, "number"];
}

function settingsCell({ point }) {
  const lines = point.changes.map((change) => h("", changeWords(change)));
  const rest = lines.splice(SETTINGS_IN_VIEW);
  const id = `settings-${sideId(point)}`;
  return [lines, rest.length > 0 && h("details", { id }, h("summary", `and ${rest.length} more`), rest)];
}

function runCell({ point: { job, repeats }, name }) {
  const about = [dateOf(job.started), repeats && count(repeats.count, "repeat")].filter(Boolean).join(" · ");
  const state = job.state !== "Completed" && [" ", statusBadge(job)];
  return [link(hrefOf(job), job.name), state, h("small", name), h("small", about)];
}

function baselineCell({ point, isBaseline }) {
  const regressed = hasRegressed(point) && badge("regressed", "bad");
  return h(".row", regressed, isBaseline && badge(point.job.pinned ? "pinned" : "baseline"));
}

function compareCell({ point, before }) {
  return before && link(`#/compare?jobs=${sideId(before)},${sideId(point)}`, "Compare");
}

/** The points that are marked, the newest first. Each has the one before it on its own line. */
function markedPoints(lines, names) {
  const rows = lines.flatMap((line, place) => {
    const baselines = baselinesOf(line);
    return line.points.map((point, index) => {
      return { point, before: line.points[index - 1], name: names[place], isBaseline: baselines.includes(point) };
    });
  });
  const isMarked = ({ point, isBaseline }) => point.level || point.changes.length || hasRegressed(point) || isBaseline;
  const timeOf = ({ point }) => Date.parse(point.job.started);
  return rows.filter(isMarked).sort((one, other) => timeOf(other) - timeOf(one));
}

function changes(view, { items, measure }, names) {
  const rows = markedPoints(items, names);
  const columns = [
    ["Run", runCell, "name"],
    [capital(measure.title), ({ point }) => valueCell(point, measure.unit), "number"],
    ["Shift", ({ point }) => point.level && levelCell(point.level, measure.unit), "short"],
    rows.some((row) => row.isBaseline || hasRegressed(row.point)) && ["Baseline", baselineCell],
    serverColumn("Queue", "server_queue_time_ms", "ms", rows),
    serverColumn("Cache hits", "prefix_cache_hit_percent", "%", rows),
    rows.some(({ point }) => point.changes.length) && ["Settings, against the run before", settingsCell, "mono.wide"],
    ["", compareCell, "short"],
  ];
  const none = h("p.quiet", "No setting changed, and no shift was found.");
  return card("Changes", rows.length ? view.paged("change", rows, (shown) => table(columns, shown), CHANGES) : none);
}

function newestShift(line, unit) {
  const point = line.points.findLast(({ level }) => level);
  if (point) return levelCell(point.level, unit);
  return line.is_too_short ? unknown("too few runs to tell") : h("span.quiet", "none found");
}

function linesTable(view, lines, unit) {
  function nameCell({ workload, workload_id, endpoint, namespace }) {
    const { metric, statistic, children } = view.query;
    const alone = `#/history${search({ metric, statistic, children, workload: workload_id, endpoint })}`;
    return [link(alone, workload), h("small", [namespace, endpoint].filter(Boolean).join(" · "))];
  }

  const columns = [
    ["Workload and server", nameCell, "name"],
    ["Points", ({ points }) => number(points.length), "number"],
    ["Newest", ({ points }) => valueCell(points.at(-1), unit), "number"],
    ["Last shift", (line) => newestShift(line, unit), "short"],
  ];
  return table(columns, lines);
}

function trends(view, found) {
  if (!found.total) return card("", empty("No history yet", "No completed run has this metric."));
  const { items, measure, total } = found;
  const names = lineNames(items);

  function drawLines(lines, first) {
    const chart = trendChart({ items: lines, measure }, names.slice(first));
    return [chart, h("small", KEY), linesTable(view, lines, measure.unit)];
  }

  const title = titled(capital(measure.title), h("small", `${count(items.length, "line")}, ${count(total, "run")}`));
  const older = total > RUNS && card("Runs, from the newest", view.pager(total, RUNS));
  return [card(title, view.paged("line", items, drawLines, MOST_LINES)), changes(view, found, names), older];
}

function controls(view, totals) {
  return h(
    ".row",
    metricControls(view, totals),
    view.select("Endpoint", "endpoint", [["", "All"], ...totals.endpoints]),
    workloadFilter(view),
    view.toggle("Runs within sweeps", "children"),
  );
}

export function historyPage(view) {
  function ask() {
    const { model, endpoint, workload, children, offset } = view.query;
    return ["history", { metric: metricOf(view), model, endpoint, workload, children, offset, limit: RUNS }];
  }

  return [
    heading("History", "One metric over time, with a line for each workload on each server."),
    view.part(
      () => "totals",
      (totals) => controls(view, totals),
    ),
    view.part(ask, (found) => trends(view, found), 15_000),
  ];
}
