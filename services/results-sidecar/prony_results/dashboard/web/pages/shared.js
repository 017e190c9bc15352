// What several pages show of jobs.

import { badge, bar, card, empty, h, link } from "../dom.js";
import { ago, count, dateOf, number, withUnit } from "../format.js";

export const isActive = (job) => ["Pending", "Running"].includes(job.phase);
export const hrefOf = (job) => `#/${job.kind === "run" ? "jobs" : "sweeps"}/${job.id}`;
export const noRuns = ({ has_namespaces }) =>
  card("", empty("No runs yet", "Start one, and it will appear here by itself:", h("code", `prony ${has_namespaces ? "kube profile --name first" : "profile"} --url URL`)));

export const FIGURES = {
  requests_per_second: ["Requests/s", "Request throughput", "req/s"],
  output_tokens_per_second: ["Tokens/s", "Token throughput", "tokens/s"],
  time_to_first_token_p50_ms: ["TTFT p50", "TTFT p50", "ms"],
  inter_token_latency_p50_ms: ["ITL p50", "ITL p50", "ms"],
  request_latency_p99_ms: ["Latency p99", "Latency p99", "ms"],
};
export const figureColumns = (jobOf = (job) => job) => Object.entries(FIGURES).map(([key, [title, , unit]]) =>
  [title, (row) => key in jobOf(row).figures && (unit === "ms" ? withUnit : number)(jobOf(row).figures[key], unit), "number", key]);

export const when = (time) => h("time", { title: dateOf(time) }, ago(time));
export const nameCell = (job) =>
  [link(hrefOf(job), job.name), h("small", [job.namespace, job.kind === "run" ? job.load : `${job.kind} of ${count(job.runs, "run")}`, job.imported && job.tool].filter(Boolean).join(" · "))];
/** A job that missed its targets has the phase Completed too. */
export const statusBadge = (job) => badge(job.imported ? "Imported" : job.outcome?.status === "missed" ? "Missed" : job.phase);
export const phaseCell = (job) => h(".row", { title: job.error }, statusBadge(job), job.verdict === "client-limited" && badge(job.verdict));
export const progressCell = (job) => job.fraction_done != null && bar([job.fraction_done, "busy"]);
export const JOB_COLUMNS = [
  ["Name", nameCell, "name", "name"],
  ["Model", (job) => job.model, "", "model"],
  ["Status", phaseCell, "", "phase"],
  ...figureColumns(),
  ["Started", (job) => when(job.started), "number", "started"],
];
