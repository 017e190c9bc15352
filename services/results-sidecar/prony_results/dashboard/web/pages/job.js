// One job: live while it runs, and from its files afterwards.

import { address, follow, save, token } from "../api.js";
import { badge, card, fill, h, heading, link, notice, table, tiles } from "../dom.js";
import { bytes, capital, dateOf, number } from "../format.js";
import { clusterFinding } from "./findings.js";
import { liveCharts, pods, progress } from "./live.js";
import { runParts } from "./run.js";
import { FIGURES, isActive, statusBadge } from "./shared.js";
import { sweepParts } from "./sweep.js";

const failedTile = (outcome) => (outcome?.failed_share > 0 ? [["Failed", number(100 * outcome.failed_share), "%"]] : []);

const TARGET_WORDS = { pass: "met", fail: "missed", unknown: "not measured" };
const targets = (outcome) => outcome?.targets.length > 0 && card("Targets", table([
  ["Target", (each) => each.name, "mono"], ["Result", (each) => badge(TARGET_WORDS[each.status])], ["Measured", (each) => capital(each.detail)],
], outcome.targets));

function top(job, live, outcome = job.outcome) {
  document.title = `${job.name} · Prony`;
  const about = [job.namespace, job.model, job.load, job.endpoint, dateOf(job.started), job.tool].filter(Boolean).join(" · ");
  const figures = Object.entries(FIGURES).filter(([key]) => key in job.figures).map(([key, [, title, unit]]) => [title, number(job.figures[key]), unit]);
  const links = [
    job.parent && link(`#/sweeps/${job.parent}`, "Its sweep"),
    job.workload && [link(`#/compare?jobs=${job.id}`, "Compare"), link(`#/history?${new URLSearchParams({ workload: job.workload_id, children: true })}`, "History")],
  ];
  return [
    h(".row.apart", heading(job.name, about, statusBadge(job), badge(job.verdict)), h(".row", links)),
    job.error && !live?.findings.some(({ evidence }) => job.error.includes(evidence)) && notice(job.phase === "Failed" || job.outcome?.status === "missed" ? "bad" : "warn", job.error),
    live?.findings.map(clusterFinding),
    figures.length > 0 && tiles(...figures, ["Succeeded", number(job.figures.requests)], ...failedTile(outcome)),
    targets(job.outcome),
    job.outcome?.targets_unknown && notice("plain", "This result did not store its targets, so its status does not count them."),
  ];
}

function downloads(job, files) {
  const fetching = ({ path }) => {
    const route = `jobs/${job.id}/files/${path.split("/").map(encodeURIComponent).join("/")}`;
    const onclick = (event) => token() && (event.preventDefault(), save(route, path.split("/").pop()).catch((error) => event.target.after(h("small", error.message))));
    return h("a.mono", { href: address(route), download: path.split("/").pop(), onclick }, path);
  };
  return files.length > 0 && card("Downloads", table([["File", fetching], ["Size", ({ size }) => bytes(size), "number"]], files));
}

function ended(view, { job, live, summary, settings, files }) {
  const named = Object.entries(settings);
  return [
    top(job, live, job.outcome ?? summary.outcome),
    job.kind === "run" ? named.length > 0 && runParts(view, job, summary) : sweepParts(view, job),
    pods(live),
    h(".columns", downloads(job, files), named.length > 0 && card("Settings", table([["Setting", ([name]) => name, "mono"], ["Value", ([, value]) => value, "mono"]], named))),
  ];
}

function running(view, first) {
  const [head, foot, charts] = [h(".stack"), h(".stack"), liveCharts()];
  const take = ({ job, live }) => {
    if (!isActive(job)) return dispatchEvent(new HashChangeEvent("hashchange"));
    fill(head, top(job, live), progress(job, live));
    fill(foot, pods(live));
    charts.update(live?.history ?? []);
  };
  take(first);
  follow(first.job.id, take, view.signal);
  return [head, charts.element, foot, first.job.kind !== "run" && sweepParts(view, first.job, 3000)];
}

export const jobPage = (view, id) => view.part(() => `jobs/${encodeURIComponent(id)}`, (found) => (isActive(found.job) ? running : ended)(view, found));
