import { bar, card, empty, h, heading, link, table, titled } from "../dom.js";
import { capital, count, percent, withUnit } from "../format.js";
import { hrefOf, phaseCell, when } from "./shared.js";
import { metricControls, metricOf } from "./trend.js";

const PAGE = 10;

function board({ workload, runs, ranks }, measure) {
  const most = Math.max(...ranks.map(({ value }) => value)), best = ranks[0].value;
  const compare = ranks.length > 1 && link(`#/compare?jobs=${ranks.slice(0, 3).map(({ job }) => job.id)}`, "Compare the best →");
  return card(titled(workload, h(".row", h("span.quiet", count(runs, "run")), compare)), table([
    ["#", (_, place) => place + 1, "short"],
    ["Run", ({ job }) => [link(hrefOf(job), job.name), h("small", [job.namespace, job.endpoint].filter(Boolean).join(" · "))], "name"],
    ["", ({ job }) => (job.imported || job.verdict === "client-limited") && phaseCell(job), "short"],
    ["", ({ value }, place) => bar([value / most, place ? "plain" : "busy"]), "wide.optional"],
    [capital(measure.title), ({ value }) => h("b", withUnit(value, measure.unit)), "number.short"],
    ["Against the best", ({ value }, place) => (place && best ? percent(value / best - 1) : ""), "number.short"],
    ["Started", ({ job }) => when(job.started), "number.short"],
  ], ranks));
}

export const leaderboardPage = (view) => [
  heading("Leaderboard", "Completed runs, ranked only against those with the same model, lengths and load."),
  view.part(() => "totals", (totals) => h(".row", metricControls(view, totals))),
  view.part(() => ["leaderboard", { metric: metricOf(view), model: view.query.model, offset: view.query.offset, limit: PAGE }], ({ items, total, measure }) =>
    [items.length ? items.map((each) => board(each, measure)) : card("", empty("Nothing to rank", "No completed run has this metric.")), view.pager(total, PAGE)], 15_000),
];
