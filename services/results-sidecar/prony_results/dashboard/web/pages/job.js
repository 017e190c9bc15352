// One job: live while it runs, and from its files afterwards.

import { isActive } from "../api.js";
import { badge, card, h, heading, link, notice, table, tiles } from "../dom.js";
import { capital, dateOf, number } from "../format.js";
import { baselineCard } from "./baseline.js";
import { downloads } from "./downloads.js";
import { clusterFinding } from "./findings.js";
import { liveCharts, pods, progress } from "./live.js";
import { runParts } from "./run.js";
import { FIGURES, isComparable, statusBadge } from "./shared.js";
import { sweepParts } from "./sweep.js";

// An ended job may still be removed, damaged or recovered.
const ENDED_MS = 4000;
const SERIES_MS = 3000;
const TARGET_WORDS = { pass: "met", fail: "missed", unknown: "not measured" };

function targets(outcome) {
  const columns = [
    ["Target", (each) => h("code.target", each.name)],
    ["Result", (each) => badge(TARGET_WORDS[each.status])],
    ["Measured", (each) => capital(each.detail)],
  ];
  return outcome?.targets.length > 0 && card("Targets", table(columns, outcome.targets));
}

function links(job) {
  const hasCurves = ["sweep", "search"].includes(job.kind) && !isActive(job);
  const history = new URLSearchParams({ workload: job.workload_id, children: true });
  return h(
    ".row",
    job.parent && link(`#/sweeps/${job.parent}`, job.kind === "run" ? "Its sweep or search" : "Its tuning"),
    hasCurves && link(`#/predictions/${job.id}`, "Predictions"),
    isComparable(job) && link(`#/compare?jobs=${job.id}`, "Compare"),
    job.workload && link(`#/history?${history}`, "History"),
  );
}

function reason(job, live) {
  const isInFinding = live?.findings.some(({ evidence }) => job.error.includes(evidence));
  const tone = ["Failed", "Missed"].includes(job.state) ? "bad" : "warn";
  return job.error && !isInFinding && notice(tone, job.error);
}

function keyFigures(job, summary) {
  const phases = summary?.by_phase?.length;
  const ofRepeats = job.kind !== "run" && job.repeats_of && !isActive(job) && "mean of the repeats";
  const note = ofRepeats || (phases > 1 && `${phases} phases together`);
  const measured = Object.entries(FIGURES).filter(([key]) => key in job.figures);
  const valid = summary?.valid_reply_rate?.avg;
  if (measured.length === 0) return false;
  return tiles(
    ...measured.map(([key, [, title, unit]]) => [title, number(job.figures[key]), unit, note]),
    ["Succeeded", number(job.figures.requests), "", ofRepeats],
    job.failed_share > 0 && ["Failed", number(100 * job.failed_share), "%"],
    // Rounded down, so that only a run with no invalid reply has 100%.
    typeof valid === "number" && ["Valid replies", number(Math.floor(10 * valid + 1e-9) / 10), "%"],
  );
}

function top({ job, live, summary }) {
  document.title = `${job.name} · Prony`;
  const about = [job.namespace, job.model, job.load, job.endpoint, dateOf(job.started), job.tool].filter(Boolean);
  // A green "valid" beside a run that did not pass would read as praise.
  const doubt = job.verdict !== "valid" && badge(job.verdict);
  return [
    h(".row.apart", heading(job.name, about.join(" · "), statusBadge(job), doubt), links(job)),
    reason(job, live),
    job.moved_aside && notice("plain", "A later job took its folder, so its files are now in earlier/."),
    live?.findings.map(clusterFinding),
    keyFigures(job, summary),
    targets(job.outcome),
    job.outcome?.targets_unknown &&
      notice("plain", "This result did not store its targets, so its status does not count them."),
  ];
}

function settingsCard(view, { settings, notes }) {
  const named = Object.entries(settings);
  const columns = [
    ["Setting", ([name]) => name, "mono"],
    ["Value", ([, value]) => value, "mono"],
  ];
  const pages = view.paged("settings", named, (some) => table(columns, some));
  const cuts = notes.map((each) => h("small", each));
  return named.length > 0 && card("Settings", pages, cuts);
}

function ended(view, found) {
  const { job, live, words } = found;
  return [
    top(found),
    baselineCard(view, job),
    job.kind === "run" ? words && runParts(view, found) : sweepParts(view, job),
    pods(view, job, live),
    h(".columns", downloads(view, job), settingsCard(view, found)),
  ];
}

function running(view, { job, live }) {
  return [
    top({ job, live }),
    progress(job, live),
    liveCharts(live?.history ?? []),
    pods(view, job, live),
    job.kind !== "run" && sweepParts(view, job, SERIES_MS),
  ];
}

export function jobPage(view, id) {
  const draw = (found) => (isActive(found.job) ? running(view, found) : ended(view, found));
  return view.live(() => `jobs/${encodeURIComponent(id)}`, draw, ENDED_MS);
}
