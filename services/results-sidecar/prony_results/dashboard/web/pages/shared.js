// What several pages show of jobs.

import { isActive } from "../api.js";
import { badge, bar, card, empty, h, link } from "../dom.js";
import { ago, count, dateOf, number, withUnit } from "../format.js";

const LONGEST_REASON = 70;

/** A run, or a set of repeats that has ended. */
export const isComparable = (job) => Boolean(job.workload || (job.repeats_of && job.outcome));
export const hrefOf = (job) => `#/${job.kind === "run" ? "jobs" : "sweeps"}/${job.id}`;

/** A command whose results will appear on this dashboard. `name` is that of the benchmark, or of its folder. */
export function example(about, command, name, flags = "") {
  const words = about.has_namespaces
    ? ["prony kube", command, "--url URL", flags, "--name", name]
    : ["prony", command, "--url URL", flags, "--artifact-dir", `${about.folder}/${name}`];
  return h("code", words.filter(Boolean).join(" "));
}

export function noRuns(about) {
  const advice = ["Start one, and it will appear here by itself:", example(about, "profile", "first")];
  if (!about.has_namespaces) {
    advice.push(h("p", "No server yet? Run ", h("code", "prony mock-server"), " and use the URL that it prints."));
  }
  return card("", empty("No runs yet", ...advice));
}

/** Only a link chooses a workload, so this shows that one is chosen, and clears it. */
export function workloadFilter(view) {
  const { workload } = view.query;
  const choices = [
    ["", "All"],
    [workload, "The chosen one"],
  ];
  return workload && view.select("Workload", "workload", choices);
}

export const FIGURES = {
  requests_per_second: ["Requests/s", "Request throughput", "req/s"],
  output_tokens_per_second: ["Tokens/s", "Token throughput", "tokens/s"],
  time_to_first_token_p50_ms: ["TTFT p50", "TTFT p50", "ms"],
  inter_token_latency_p50_ms: ["ITL p50", "ITL p50", "ms"],
  request_latency_p99_ms: ["Latency p99", "Latency p99", "ms"],
};

function figureCell(job, key, unit) {
  if (!(key in job.figures)) {
    return "";
  }
  return unit === "ms" ? withUnit(job.figures[key], unit) : number(job.figures[key]);
}

export function figureColumns(jobOf = (job) => job) {
  const column = ([key, [title, , unit]]) => [title, (row) => figureCell(jobOf(row), key, unit), "number", key];
  return Object.entries(FIGURES).map(column);
}

export const when = (time) => h("time", { title: dateOf(time) }, ago(time));

/** What a job is, in a few words. */
export function kindWords(job) {
  if (job.kind === "run") {
    return job.load;
  }
  if (isActive(job) && !job.repeats_of) {
    return job.kind;
  }
  if (job.repeats_of) {
    const whole = job.whole_runs < job.runs ? `${number(job.whole_runs)} of ` : "";
    return [`mean of ${whole}${count(job.runs, "repeat")}`, job.load].filter(Boolean).join(" · ");
  }
  return `${job.has_model ? "fit" : job.kind} of ${count(job.runs, "run")}`;
}

export function nameCell(job) {
  const about = [job.namespace, kindWords(job), job.imported && job.tool, job.moved_aside && "moved to earlier/"];
  const predictions = job.has_model && [" · ", link(`#/predictions/${job.id}`, "Predictions")];
  return [link(hrefOf(job), job.name), h("small", about.filter(Boolean).join(" · "), predictions)];
}

/** A browser does not break a line at a slash by itself. */
const modelCell = (job) => job.model.split(/(?<=\/)/).map((part, place) => [place > 0 && h("wbr"), part]);

export const statusBadge = (job) => badge(job.state);

export const warningBadge = (job) => job.warning && h("span", { title: job.warning }, " ", badge("warning", "warn"));

function errorBadge(job) {
  const percent = 100 * job.failed_share;
  const words = percent < 0.1 ? "under 0.1% failed" : `${number(percent)}% failed`;
  return percent > 0 && badge(words, job.too_many_errors ? "bad" : "warn");
}

/** The job's own page has the whole reason. */
function shortReason(job) {
  if (job.state === "Silent") {
    return `No news since ${dateOf(job.read_at)}`;
  }
  const missed = job.state === "Missed" ? job.outcome.targets.filter((each) => each.status !== "pass") : [];
  if (missed.length) {
    return missed.map((each) => each.name).join(", ");
  }
  return job.state === "Missed" && job.too_many_errors ? "" : job.error.split(/(?<=\.) /)[0];
}

export function phaseCell(job) {
  const reason = shortReason(job);
  const distorted = job.verdict === "client-limited" && badge(job.verdict);
  return [
    h(".row", { title: job.error }, statusBadge(job), errorBadge(job), distorted, warningBadge(job)),
    reason && h("small", reason.length > LONGEST_REASON ? `${reason.slice(0, LONGEST_REASON)}…` : reason),
  ];
}

export function progressCell(job) {
  if (typeof job.fraction_done === "number") {
    return bar([job.fraction_done, job.state === "Silent" ? "warn" : "busy"]);
  }
  return h("span.quiet", job.runs > 0 && job.kind !== "run" ? `${count(job.runs, "run")} so far` : "starting");
}

export const NAME_COLUMN = ["Name", nameCell, "name", "name"];
export const STATUS_COLUMN = ["Status", phaseCell, "status", "state"];
export const MODEL_COLUMN = ["Model", modelCell, "model", "model"];
export const STARTED_COLUMN = ["Started", (job) => when(job.started), "number", "started"];
export const JOB_COLUMNS = [NAME_COLUMN, STATUS_COLUMN, MODEL_COLUMN, ...figureColumns(), STARTED_COLUMN];
