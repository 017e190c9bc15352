// A stored run's results. The API words them as the terminal does.

import { chart } from "../chart.js";
import { badge, bar, card, facts, h, notice, table, titled, toneOf } from "../dom.js";
import { number, unitOf, withUnit } from "../format.js";
import { explanation } from "./explanation.js";
import { sessions } from "./sessions.js";
import { pagedTable, wordedFacts, wordedTable } from "./worded.js";

const LEDGER = { succeeded: "good", failed: "bad", cancelled: "warn", lost: "bad", unsent: "plain" };
const STATISTICS = { avg: "mean", min: "min", p50: "p50", p90: "p90", p95: "p95", p99: "p99", max: "max" };
const CHECK_WORDS = { pass: "pass", fail: "fail", unknown: "not measured" };
const PHASES_ON_A_PAGE = 6;
const SLOWEST_ON_A_PAGE = 10;
const GROUPS_ON_A_PAGE = 12;

const smallPrint = (texts) => texts.map((each) => h("small", each));
const warningsOf = ({ warnings = [] }) => warnings.length > 0 && notice("warn", ...warnings);

function sourceCard(summary) {
  const { files, notes = [] } = summary.source;
  return card(
    titled("Source", badge("no verdict")),
    h("p", summary.outcome.reason),
    warningsOf(summary),
    smallPrint(notes),
    files.length > 1 && h("small", `Also read: ${files.slice(1).join(", ")}`),
  );
}

function outcomeCard({ status, exit_code, checks, targets, targets_unknown }) {
  const columns = [
    ["Check", (each) => each.name],
    ["Result", (each) => badge(CHECK_WORDS[each.status])],
    ["Found", (each) => each.detail],
  ];
  const met = targets.filter((each) => each.status === "pass").length;
  return card(
    titled("Outcome", badge(status)),
    facts(
      !targets_unknown && ["Exit code", `${exit_code}`],
      targets.length > 0 && ["Targets met", `${met} of ${targets.length}`],
    ),
    checks.length > 0 && table(columns, checks),
  );
}

function ledgerOf(ledger) {
  const columns = ["scheduled", ...Object.keys(LEDGER)].map((key) => [key, () => number(ledger[key]), "number"]);
  const shares = Object.entries(LEDGER).map(([key, tone]) => [ledger[key] / ledger.scheduled, tone]);
  return [bar(...shares), table(columns, [ledger])];
}

function ownDelays(client) {
  const send = withUnit(client?.send_lag_ms?.p99, "ms");
  const loop = withUnit(client?.loop_lag_ms?.p99, "ms");
  return h("small", `Prony's own delay at p99: ${send} to send, ${loop} in its event loop.`);
}

function verdictCard(summary) {
  const { verdict, verdict_reasons: reasons = [], ledger, client } = summary;
  const title = titled("Verdict and ledger", badge(verdict));
  if (!verdict) return card(title, h("p.quiet", "AIPerf keeps no ledger, and does not judge its own measurement."));
  const meaning = "The client kept up, and lost no request. This judges the measurement, not the server.";
  return card(
    title,
    reasons.length > 0 ? notice(toneOf(verdict), ...reasons) : h("p", meaning),
    ledger && ledgerOf(ledger),
    warningsOf(summary),
    ownDelays(client),
  );
}

function phaseCard({ name, load, table: rows, facts: lines }) {
  return card(titled(`Phase ${name}`, h("span.quiet", load)), wordedTable(rows), wordedFacts(lines));
}

function allMetrics(summary, known) {
  const measured = Object.entries(summary).filter(([tag, each]) => each && Object.hasOwn(known, tag));
  const rows = measured.map(([, each]) => each);
  const cell = (value) => (typeof value === "number" ? number(value) : "");
  const columns = [
    ["Metric", (each) => [each.title, " ", h("span.quiet", unitOf(each.unit))], "name"],
    ...Object.entries(STATISTICS).map(([key, title]) => [title, (each) => cell(each[key]), "number"]),
  ];
  return h("details", h("summary", `All ${rows.length} metrics`), table(columns, rows));
}

function figuresCard(view, words, summary) {
  return card(
    words.phases.length > 0 ? `Figures of the ${words.phases.length} phases together` : "Figures",
    wordedTable(words.table),
    wordedFacts(words.facts),
    allMetrics(summary, view.about.metrics),
  );
}

/** The header's first cell names the table. A phone shows no header, so that becomes the title. */
function groupsCard(view, key, [[title, ...columns], ...rows]) {
  return card(title, pagedTable(view, key, [["", ...columns], ...rows], GROUPS_ON_A_PAGE));
}

function breakdownCards(view, { breakdowns, http }) {
  const cards = Object.entries(breakdowns).map(([key, rows]) => groupsCard(view, `by_${key}`, rows));
  return [cards.length > 0 && h(".columns.broad", cards), http.length > 0 && groupsCard(view, "http", http)];
}

function errorsCard(view, groups) {
  const columns = [
    ["Count", (each) => number(each.count), "number.short"],
    ["Type", ({ error_details: { type, code } }) => [code, type].filter(Boolean).join(" ")],
    ["Message", (each) => each.error_details.message, "mono"],
  ];
  const pages = view.paged("errors", groups, (some) => table(columns, some), GROUPS_ON_A_PAGE);
  return groups.length > 0 && card("Errors", pages);
}

function requestCards(view, { timeline, distributions, slowest_rows, slowest_note, notes, missing }) {
  const percentiles = distributions.map((each) => chart(each));
  const slowest = slowest_rows.length > 0 && pagedTable(view, "slowest", slowest_rows, SLOWEST_ON_A_PAGE);
  const overTime = timeline && chart(timeline, "The run over time");
  return [
    missing && notice("bad", missing),
    (timeline || notes.length > 0) && card("Requests, the server and the GPUs over time", overTime, smallPrint(notes)),
    percentiles.length > 0 && card("Percentiles", h(".columns.narrow", percentiles)),
    slowest && card("The slowest requests", slowest, h("small", slowest_note)),
  ];
}

export function runParts(view, { job, summary, words }) {
  const said = [...(summary.warnings ?? []), summary.outcome.reason];
  const explained = (found) => explanation(view, found, said);
  const drawn = (found) => requestCards(view, found);
  const outcome = job.outcome ?? summary.outcome;
  return [
    summary.source ? sourceCard(summary) : h(".columns", outcomeCard(outcome), verdictCard(summary)),
    view.paged("phases", words.phases, (some) => some.map(phaseCard), PHASES_ON_A_PAGE),
    figuresCard(view, words, summary),
    view.part(() => `jobs/${job.id}/explanation`, explained),
    errorsCard(view, summary.error_summary ?? []),
    breakdownCards(view, words),
    view.part(() => `jobs/${job.id}/charts`, drawn),
    sessions(view, job),
  ];
}
