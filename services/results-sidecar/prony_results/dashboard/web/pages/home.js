// The first page.

import { card, h, heading, link, notice, table, tiles, titled } from "../dom.js";
import { count, number } from "../format.js";
import {
  figureColumns,
  JOB_COLUMNS,
  MODEL_COLUMN,
  NAME_COLUMN,
  noRuns,
  progressCell,
  STATUS_COLUMN,
} from "./shared.js";
import { trendChart } from "./trend.js";

const PROBLEMS = 5;
const ACTIVE = 10;
const RECENT = 8;
const NOT_PASSED = ["Missed", "Failed", "Cancelled"];

/** An imported result neither passed nor failed. */
function passedTile(states) {
  const others = NOT_PASSED.filter((state) => states[state]);
  const passed = states.Completed ?? 0;
  const ended = others.reduce((sum, state) => sum + states[state], passed);
  const linkTo = (state) => link(`#/jobs?phase=${state}`, `${number(states[state])} ${state.toLowerCase()}`);
  const links = others.map((state, place) => [place > 0 && ", ", linkTo(state)]);
  return ended > 0 && ["Jobs that passed", number(passed), `of ${number(ended)}`, others.length > 0 && links];
}

function figures(totals) {
  return tiles(
    ["Active jobs", number(totals.active_jobs)],
    passedTile(totals.states),
    ["Stored runs", number(totals.runs)],
    ["Requests that succeeded", number(totals.requests)],
    ["Models", number(totals.model_count), "", `on ${count(totals.endpoint_count, "endpoint")}`],
  );
}

function problems(view) {
  const line = (each) => h("p", h("b", each.folder, ": "), each.message);
  const draw = ({ items, total, folders }) => {
    const title = h("h3", `${count(folders, "folder")} cannot be read`);
    return total > 0 && notice("warn", title, ...items.map(line), view.pager(total, PROBLEMS, "problems"));
  };
  return view.part(() => ["problems", { limit: PROBLEMS, offset: view.query.problems }], draw, 15_000);
}

function activeJobs(view) {
  const progress = ["Progress", progressCell, "wide"];
  const columns = [NAME_COLUMN, STATUS_COLUMN, MODEL_COLUMN, progress, ...figureColumns().slice(0, 3)];
  const draw = ({ items, total }) =>
    total > 0 && card("Active jobs", table(columns, items), view.pager(total, ACTIVE, "active"));
  const ask = () => ["jobs", { phase: ["Pending", "Running"], limit: ACTIVE, offset: view.query.active }];
  return view.part(ask, draw, 2000);
}

function trend(view) {
  const draw = (found) =>
    found.total > 1 && card(titled("Token throughput", link("#/history", "History →")), trendChart(found));
  return view.part(() => ["history", { limit: 200 }], draw, 10_000);
}

function recentJobs(view) {
  const draw = ({ items, phases }) => {
    const all = Object.values(phases).reduce((sum, each) => sum + each, 0);
    if (!all) {
      return noRuns(view.about);
    }
    const title = titled("Recent runs", link("#/jobs", all > 1 ? `All ${number(all)} jobs →` : "Jobs →"));
    return items.length > 0 && card(title, table(JOB_COLUMNS, items));
  };
  return view.part(() => ["jobs", { phase: ["Completed", "Failed", "Cancelled"], limit: RECENT }], draw, 3000);
}

export function homePage(view) {
  const { namespace } = view.about;
  return [
    heading("Dashboard", namespace ? `The namespace ${namespace}.` : "What is running, and what has been measured."),
    view.part(() => "totals", figures, 5000),
    problems(view),
    activeJobs(view),
    trend(view),
    recentJobs(view),
  ];
}
