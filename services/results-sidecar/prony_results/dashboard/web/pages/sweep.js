// A sweep's or a search's results.

import { chart } from "../chart.js";
import { badge, card, h, link, notice, table } from "../dom.js";
import { capital, number } from "../format.js";
import { figureColumns, hrefOf, phaseCell } from "./shared.js";

const TITLES = ["Throughput", "Latency", "Throughput against each user's speed"];

const trials = ({ over, trials, targets }) => card(`Trials against ${targets.join(", ") || "saturation"}`, table([
  ["", (_, place) => place + 1, "short"], [over === "rate" ? "Offered req/s" : capital(over), (each) => number(each.load), "number"], ["Outcome", (each) => badge(each.outcome)], ["Why", (each) => each.reason],
  ["Achieved req/s", (each) => number(each.requests_per_second), "number"],
], trials));

export const sweepParts = (view, sweep, everyMs) => view.part(() => `jobs/${sweep.id}/sweep`, ({ answer, search, charts, children }) => [
  answer && notice("busy", h("p.answer", everyMs && "So far: ", answer)),
  charts.length > 0 && h(".columns", charts.map((each, place) => card(TITLES[place], chart(each)))),
  search && trials(search),
  children.length > 0 && card("Runs", table([
    ["Run", ({ job, label }) => link(hrefOf(job), label || job.name.slice(sweep.name.length + 1) || job.name), "name"], ["Folder", ({ job }) => job.name.slice(sweep.name.length + 1), "mono"], ["Status", ({ job }) => phaseCell(job)],
    ["", (each) => h(".row", each.is_knee && badge("knee", "warn"), each.on_pareto_front && badge("Pareto front", "plain"))],
    ...figureColumns(({ job }) => job),
  ], children)),
], everyMs);
