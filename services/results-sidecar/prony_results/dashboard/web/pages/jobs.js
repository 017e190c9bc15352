// The lists of jobs and of sweeps.

import { isActive } from "../api.js";
import { card, empty, h, heading, table } from "../dom.js";
import {
  example,
  isComparable,
  JOB_COLUMNS,
  MODEL_COLUMN,
  NAME_COLUMN,
  noRuns,
  progressCell,
  STARTED_COLUMN,
  STATUS_COLUMN,
  workloadFilter,
} from "./shared.js";

const STATES = ["Running", "Pending", "Completed", "Missed", "Failed", "Cancelled", "Imported"];
const RARE_STATES = ["Pending", "Imported"];
const PAGE = 50;
const REFRESH_MS = 2000;
const MOST_COMPARED = 6;
const SEARCH = "Search by name, model or load";

function stateChips(view, states, all) {
  const shown = STATES.filter((state) => states[state] || view.query.phase === state || !RARE_STATES.includes(state));
  return view.chips("phase", [["", "All", all], ...shown.map((state) => [state, state, states[state] ?? 0])]);
}

/** `beside` draws what stands next to the chips. */
function listing(view, { columns, only, whenNone, beside }) {
  const ask = () => {
    const { phase, ticked: _, ...others } = view.query;
    return ["jobs", { ...others, state: phase, ...only, limit: PAGE }];
  };
  const draw = ({ items, total, states }) => {
    const all = Object.values(states).reduce((sum, each) => sum + each, 0);
    if (!all && !view.query.q && !view.query.errors) {
      return whenNone();
    }
    const none = total
      ? empty("The list ends before this page")
      : empty("No job matches", "Try other words or filters.");
    const rows = items.length ? table(columns, items, view) : none;
    return [h(".row.apart", stateChips(view, states, all), beside?.()), card("", rows, view.pager(total, PAGE))];
  };
  return view.part(ask, draw, REFRESH_MS);
}

const tickedIn = (view) => (view.query.ticked ?? "").split(",").filter(Boolean);
const setTicked = (view, ids) => view.set({ ticked: ids.join(",") }, { typing: true });

function tick(view, job) {
  const onchange = ({ target }) => {
    const others = tickedIn(view).filter((id) => id !== job.id);
    setTicked(view, target.checked ? [...others, job.id] : others);
  };
  const checked = tickedIn(view).includes(job.id);
  const box = { type: "checkbox", id: `tick-${job.id}`, "aria-label": `Compare ${job.name}`, checked, onchange };
  return isComparable(job) && h("input", box);
}

function tickAdvice(ticked) {
  if (ticked > MOST_COMPARED) {
    return `Six at most: untick ${ticked - MOST_COMPARED}`;
  }
  return ["Tick two to six runs", "Tick one more"][ticked];
}

function compareButtons(view) {
  const ticked = tickedIn(view);
  const advice = tickAdvice(ticked.length);
  const onclick = () => {
    location.hash = `#/compare?jobs=${tickedIn(view).join(",")}`;
  };
  return h(
    ".row",
    h("span.quiet", { role: "status" }, advice),
    ticked.length > 0 && h("button", { id: "untick", onclick: () => setTicked(view, []) }, "Untick all"),
    h("button.primary", { id: "compare", disabled: Boolean(advice), onclick }, `Compare ${ticked.length || ""}`.trim()),
  );
}

export function jobsPage(view) {
  const toggles = [view.toggle("Runs within sweeps", "children"), view.toggle("With failed requests", "errors")];
  return [
    heading("Jobs", "Every run, sweep, search and tuning."),
    h(".row", view.searchBox(SEARCH), toggles, workloadFilter(view)),
    listing(view, {
      columns: [["", (job) => tick(view, job), "short"], ...JOB_COLUMNS],
      whenNone: () => noRuns(view.about),
      beside: () => compareButtons(view),
    }),
  ];
}

export function sweepsPage(view) {
  const answer = ["Answer", (job) => (isActive(job) ? progressCell(job) : job.outcome?.answer.text), "name"];
  return [
    heading("Sweeps", "Curves over a load or a setting, searches for the highest load, and tunings of a server."),
    h(".row", view.searchBox(SEARCH)),
    listing(view, {
      columns: [NAME_COLUMN, STATUS_COLUMN, MODEL_COLUMN, answer, STARTED_COLUMN],
      only: { kind: ["sweep", "search", "tuning"] },
      whenNone: () => card("", empty("No sweeps yet", example(view.about, "sweep", "curve", "--concurrency 1,8,64"))),
    }),
  ];
}
