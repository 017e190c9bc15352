import { chart } from "../chart.js";
import { badge, card, empty, h, heading, link, notice, table, titled } from "../dom.js";
import { percent, withUnit } from "../format.js";
import { hrefOf, nameCell, phaseCell, when } from "./shared.js";

const MOST = 6;

function resultCell({ result, verdict, requests_needed: needed }) {
  if (result !== "inconclusive") return badge(result === "changed" ? verdict : result);
  return [badge(result, "warn"), needed && h("small", `needs about ${needed.toLocaleString("en")} requests`)];
}

function toneOf({ changes, result }) {
  if (changes.some((each) => each.verdict === "worse")) return "bad";
  return { changed: "good", inconclusive: "warn" }[result] ?? "plain";
}

function figures({ jobs, pairs, confidence }, metrics) {
  const keyOf = (change) => `${change.metric} ${change.statistic}`;
  const rows = [...new Map(pairs.flatMap(({ changes }) => changes.map((each) => [keyOf(each), each]))).values()];
  const signed = (change, amount) => (change.unit === "%" ? `${amount?.toFixed(1)} points` : percent(amount));
  const against = (pair, job) => {
    const cell = (draw) => (row) => pair.changes.filter((each) => keyOf(each) === keyOf(row)).map(draw);
    return [
      [link(hrefOf(job), pair.new), cell((each) => withUnit(each.new, each.unit)), "number"],
      ["Change", cell((each) => [signed(each, each.change), each.low != null && h("small", `${signed(each, each.low)} to ${signed(each, each.high)}`)]), "number"],
      ["", cell((each) => resultCell(each))],
    ];
  };
  return card(titled("Figures", h("small", `Under each change is its interval; all hold together with ${100 * confidence}% confidence.`)), table([
    ["Metric", (row) => [metrics[row.metric].title, " ", row.statistic !== "avg" && h("span.quiet", row.statistic)]],
    [link(hrefOf(jobs[0]), pairs[0].base), (row) => withUnit(row.base, row.unit), "number"],
    ...pairs.flatMap((pair, place) => against(pair, jobs[place + 1])),
  ], rows));
}

function conditions({ jobs }, labels) {
  const rows = [["Queue time", "server_queue_time_ms", "ms"], ["Prefix cache hits", "prefix_cache_hit_percent", "%"]]
    .filter(([, key]) => jobs.some((job) => job.figures[key] != null));
  const cell = (job) => ([, key, unit]) => (job.figures[key] == null ? "not seen" : withUnit(job.figures[key], unit));
  return rows.length > 0 && card("In the server", table([["Mean", ([title]) => title], ...jobs.map((job, place) => [labels[place], cell(job), "number"])], rows));
}

function comparison(found, metrics) {
  const { pairs, settings, distributions } = found, labels = [pairs[0].base, ...pairs.map((pair) => pair.new)];
  return [
    pairs.map((pair) => notice(toneOf(pair), h("p.answer", pair.answer), ...pair.warnings.map((each) => h("small", each)))),
    figures(found, metrics),
    conditions(found, labels),
    card("Differences in settings", Object.keys(settings).length
      ? table([["Setting", ([name]) => name, "mono"], ...labels.map((label, place) => [label, ([, values]) => values[place] || "–", "mono"])], Object.entries(settings))
      : h("p.quiet", "They were run with the same settings.")),
    distributions.length > 0 && card("Percentiles", h(".columns", distributions.map((each) => chart(each)))),
  ];
}

export function comparePage(view) {
  const chosen = (view.query.jobs ?? "").split(",").filter(Boolean);
  const hrefWith = (ids) => `#/compare?jobs=${ids}`;
  const chip = (id, place) => view.part(() => `jobs/${encodeURIComponent(id)}`, ({ job }) =>
    card("", h(".row.apart", h("", nameCell(job)), h(".row", !place && badge("base"), link(hrefWith(chosen.filter((each) => each !== id)), "Remove")))));
  const choices = ({ items }) => {
    const offered = items.filter((job) => job.workload && !chosen.includes(job.id));
    return offered.length ? table([
      ["Name", nameCell, "name"], ["Model", (job) => job.model], ["Status", phaseCell], ["Started", (job) => when(job.started), "number"],
      ["", (job) => h("a", { href: hrefWith([...chosen, job.id]), "aria-label": `Add ${job.name}` }, "Add"), "short"],
    ], offered) : empty("No other run matches");
  };
  return [
    heading("Compare", chosen.length > 1 ? "Each run against the first." : `Choose ${chosen.length ? "a run to set against this one" : "two runs or more; the first is the base"}.`),
    chosen.length > 0 && h(".columns", chosen.map(chip)),
    chosen.length > 1 && view.part(() => ["compare", { job: chosen }], (found) => comparison(found, view.about.metrics)),
    chosen.length < MOST && card(titled("Add a run", view.searchBox("Search by name, model or endpoint")),
      view.part(() => ["jobs", { q: view.query.q, kind: "run", children: true, limit: chosen.length > 1 ? 8 : 20 }], choices)),
  ];
}
