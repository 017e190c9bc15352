// The results of a sweep, a search or a tuning. The API words the answer, the table and the charts.

import { isActive } from "../api.js";
import { titleOf } from "../chart/draw.js";
import { chart } from "../chart.js";
import { badge, card, empty, facts, h, link, notice, table, toneOf } from "../dom.js";
import { seriesExplanation } from "./explanation.js";
import { figureColumns, hrefOf, phaseCell } from "./shared.js";

const LOGS_ON_A_PAGE = 10;
const MARK_TONES = { knee: "warn", best: "good", tied: "good", rough: "warn", "requests cancelled": "warn" };
const CLASSES = { setting: "short", figure: "number", marks: "short", text: "name" };

const marksOf = (text) => text.split(", ").map((word) => [badge(word, MARK_TONES[word] ?? toneOf(word)), " "]);

/** The one run or search of each row that has only one. */
function onlyChildren({ table, children }) {
  const ids = new Set(table.rows.map((row) => row.id));
  const groups = [...Map.groupBy(children, (child) => child.row)];
  const lone = groups.filter(([id, own]) => id && ids.has(id) && own.length === 1);
  return new Map(lone.map(([id, [child]]) => [id, child]));
}

function cellOf(row, place, kind, child) {
  const text = row.cells[place];
  if (kind === "marks") return h("span.marks", { title: row.reason }, marksOf(text));
  return kind === "setting" && child ? link(hrefOf(child.job), text) : text;
}

/** The marks come straight after the settings, so that a narrow screen shows them. */
function columnsOf({ columns }, linked) {
  const all = columns.map(({ title, kind }, place) => {
    const cell = (row) => cellOf(row, place, kind, linked.get(row.id));
    return { kind, column: [title, cell, CLASSES[kind]] };
  });
  const ofKinds = (...kinds) => all.filter(({ kind }) => kinds.includes(kind)).map(({ column }) => column);
  return [...ofKinds("setting"), ...ofKinds("marks"), ...ofKinds("figure", "text")];
}

function results(view, shown, linked) {
  const columns = columnsOf(shown, linked);
  const rows = shown.rows.length > 0 && view.paged("rows", shown.rows, (some) => table(columns, some));
  return h("section.card.results", h("h2", shown.title), rows, facts(...shown.facts));
}

function otherRuns(view, series, children, linked) {
  const others = children.filter((child) => !linked.has(child.row));
  const nameOf = ({ job, label }) => {
    const folder = job.name.slice(series.name.length + 1) || job.name;
    if (series.repeats_of) return link(hrefOf(job), folder);
    return [link(hrefOf(job), label || job.load || folder), h("small", folder)];
  };
  const columns = [
    ["Run", nameOf, "name"],
    ["Status", ({ job }) => phaseCell(job)],
    ...figureColumns(({ job }) => job),
  ];
  const title = linked.size > 0 ? "Other runs" : "Runs";
  const pages = view.paged("runs", others, (some) => table(columns, some));
  return others.length > 0 && card(title, pages);
}

function failedSettings(view, { table, tuning }) {
  const labels = new Map(table.rows.map((row) => [row.id, row.cells[0]]));
  const failed = tuning.settings.filter((setting) => setting.log_tail.length > 0);
  const tail = (setting) => [
    h("h3", labels.get(setting.folder)),
    h("p", setting.reason),
    notice("plain", ...setting.log_tail.map((line) => h("p.mono", line))),
  ];
  const pages = view.paged("logs", failed, (some) => some.map(tail), LOGS_ON_A_PAGE);
  return failed.length > 0 && card("How the logs of the failed settings end", pages);
}

function answerOf(series, { answer, tuning }) {
  const command = tuning?.best && h("p.mono", tuning.best.command);
  const isShownAbove = answer === series.error;
  return answer && !isShownAbove && notice("busy", h("p.answer", answer), command);
}

function noResults(series) {
  if (!isActive(series)) return card("", empty("No run has results"));
  const when = series.namespace ? "once the benchmark has stored them" : "as each run ends";
  return card("", empty("No results yet", `They appear here ${when}.`));
}

function draw(view, series, found) {
  if (!found.table) return noResults(series);
  const linked = onlyChildren(found);
  const charts = [...found.target_charts, ...found.charts].map((each) => card(titleOf(each.layout), chart(each)));
  const isExplained = !found.tuning && !series.has_model && !isActive(series);
  return [
    answerOf(series, found),
    charts.length > 0 && h(charts.length % 3 === 0 ? ".columns.narrow" : ".columns.broad", charts),
    results(view, found.table, linked),
    isExplained && view.part(() => `jobs/${series.id}/explanation`, seriesExplanation),
    found.tuning && failedSettings(view, found),
    otherRuns(view, series, found.children, linked),
  ];
}

export function sweepParts(view, series, everyMs) {
  const ask = () => `jobs/${series.id}/sweep`;
  return view.part(ask, (found) => draw(view, series, found), everyMs);
}
