import { card, empty, h, heading, table } from "../dom.js";
import { number } from "../format.js";
import { JOB_COLUMNS, nameCell, noRuns, phaseCell, progressCell, when } from "./shared.js";

const PHASES = ["Running", "Pending", "Completed", "Failed", "Cancelled"], PAGE = 50;

function listing(view, columns, only, whenNone) {
  return view.part(() => ["jobs", { ...view.query, ...only, limit: PAGE }], ({ items, total, phases }) => {
    const all = Object.values(phases).reduce((sum, each) => sum + each, 0);
    if (!all && !view.query.q) return whenNone;
    return [
      view.chips("phase", [["", "All", all], ...PHASES.map((phase) => [phase, phase, phases[phase] ?? 0])]),
      card("", items.length ? table(columns, items, view) : empty("No job matches", "Try other words, or another phase."), view.pager(total, PAGE)),
    ];
  }, 2000);
}

export function jobsPage(view) {
  const chosen = new Set();
  const compare = h("button.primary", { disabled: true, title: "Tick two to six runs", onclick: () => (location.hash = `#/compare?jobs=${[...chosen]}`) }, "Compare");
  const tick = (job) => {
    const onchange = ({ target }) => {
      chosen[target.checked ? "add" : "delete"](job.id);
      compare.disabled = chosen.size < 2;
      compare.textContent = `Compare ${chosen.size || ""}`;
    };
    return job.workload && h("input", { type: "checkbox", id: `tick-${job.id}`, "aria-label": `Compare ${job.name}`, checked: chosen.has(job.id), onchange });
  };
  return [
    heading("Jobs", "Every run, sweep and search."),
    h(".row.apart", h(".row", view.searchBox("Search by name, model or endpoint"), view.toggle("Runs within sweeps", "children")), compare),
    listing(view, [["", tick, "short"], ...JOB_COLUMNS], {}, noRuns(view.about)),
  ];
}

export function sweepsPage(view) {
  const columns = [
    ["Name", nameCell, "name", "name"], ["Model", (job) => job.model, "", "model"], ["Status", phaseCell, "", "phase"], ["", progressCell],
    ["Runs", (job) => number(job.runs), "number"], ["Started", (job) => when(job.started), "number", "started"],
  ];
  const example = h("code", `prony ${view.about.has_namespaces ? "kube " : ""}sweep --url URL --concurrency 1,8,64`);
  return [
    heading("Sweeps", "Curves over a load or a setting, and searches for the highest load that meets a target."),
    h(".row", view.searchBox("Search by name, model or endpoint")),
    listing(view, columns, { kind: ["sweep", "search"] }, card("", empty("No sweeps yet", example))),
  ];
}
