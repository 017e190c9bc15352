import { badge, card, heading, link, notice, table, tiles, titled, h } from "../dom.js";
import { count, number } from "../format.js";
import { JOB_COLUMNS, figureColumns, nameCell, noRuns, progressCell } from "./shared.js";
import { trendChart } from "./trend.js";

const figures = (totals) => tiles(
  ["Active jobs", number(totals.active_jobs)],
  ["Stored runs", number(totals.runs)],
  ["Requests measured", number(totals.requests)],
  ["Models", number(totals.models.length), "", `on ${count(totals.endpoints.length, "endpoint")}`],
  totals.judged_runs > 0 && ["Valid runs", number(Math.floor((100 * totals.valid_runs) / totals.judged_runs)), "%", "of those that Prony made"],
);

const problems = ({ items, total }) => total > 0 && notice("warn", h("h3", `${count(total, "folder")} cannot be read`),
  ...items.map((each) => h("p", h("b", each.folder, ": "), each.message)));

const active = ({ items }) => items.length > 0 && card("Active jobs", table([
  ["Name", nameCell, "name"], ["Model", (job) => job.model], ["Phase", (job) => badge(job.phase)], ["Progress", (job) => progressCell(job) || job.error, "wide"],
  ...figureColumns().slice(0, 3),
], items));

export const homePage = (view) => [
  heading("Dashboard", view.about.namespace ? `The namespace ${view.about.namespace}.` : "What is running, and what has been measured."),
  view.part(() => "totals", figures, 5000),
  view.part(() => ["problems", { limit: 5 }], problems, 15_000),
  view.part(() => ["jobs", { phase: ["Pending", "Running"], limit: 10 }], active, 2000),
  view.part(() => ["history", { limit: 200 }], (found) => found.total > 1 && card(titled("Token throughput", link("#/history", "History →")), trendChart(found, 250)), 10_000),
  view.part(() => ["jobs", { phase: ["Completed", "Failed", "Cancelled"], limit: 8 }], ({ items, phases }) =>
    (items.length ? card(titled("Recent runs", link("#/jobs", "All jobs →")), table(JOB_COLUMNS, items)) : !Object.keys(phases).length && noRuns(view.about)), 3000),
];
