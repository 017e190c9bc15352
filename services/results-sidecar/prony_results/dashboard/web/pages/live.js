// What only a job in progress has.

import { COLOURS, chart } from "../chart.js";
import { badge, bar, card, empty, h, table } from "../dom.js";
import { number } from "../format.js";

const WINDOW_S = 3;
const PODS_ON_A_PAGE = 20;
const LAYOUT = {
  height: 230,
  hovermode: "x",
  xaxis: { type: "date", showgrid: false },
  yaxis: { rangemode: "tozero" },
};

// An earlier release stored only the time at which the figures came.
const clock = (now) => now.elapsed_seconds ?? now.time;
const beginsAnew = (now, before) => before && (now.succeeded < before.succeeded || clock(now) < clock(before));

/** Over the last few seconds, so that a stall shows. A new phase counts from nothing again. */
function rates(history, total) {
  let from = 0;
  return history.map((now, place) => {
    if (beginsAnew(now, history[place - 1])) from = place;
    while (from < place - 1 && clock(now) - clock(history[from + 1]) >= WINDOW_S) from++;
    const seconds = clock(now) - clock(history[from]);
    return seconds > 0 ? (total(now) - total(history[from])) / seconds : null;
  });
}

const tokens = (now) => (now.succeeded * now.output_tokens_per_second) / (now.requests_per_second || 1);
const column = (key) => (history) => history.map((now) => now[key]);
const rateOf = (key) => (history) => rates(history, (now) => now[key]);
const CHARTS = {
  "Tokens/s": { "tokens/s": (history) => rates(history, tokens) },
  "Requests/s": { succeeded: rateOf("succeeded"), failed: rateOf("failed") },
  "Latency so far, ms": {
    "TTFT p50": column("time_to_first_token_p50_ms"),
    p50: column("request_latency_p50_ms"),
    p99: column("request_latency_p99_ms"),
  },
};

function tracesOf(lines, history) {
  const named = Object.entries(lines);
  return named.map(([name, values], place) => ({
    name,
    x: history.map((now) => 1000 * now.time),
    y: values(history),
    mode: "lines",
    connectgaps: true,
    line: { color: COLOURS[place], width: 2 },
    fillcolor: named.length < 3 && place === 0 && `${COLOURS[0]}1c`,
  }));
}

export function liveCharts(history) {
  const one = ([title, lines]) => card(title, chart({ data: tracesOf(lines, history), layout: LAYOUT }, title));
  return history.length > 0 && h(".columns", { id: "live" }, Object.entries(CHARTS).map(one));
}

function stageBar(name, share, words) {
  const line = h(".row.apart", h("b", name), h("span.quiet", words, ` · ${Math.floor(100 * share)}% done`));
  return h("", line, bar([share, share < 1 ? "busy" : "good"]));
}

function countsOf({ succeeded, failed, planned_requests }) {
  const planned = planned_requests ? ` of ${number(planned_requests)}` : "";
  return `${number(succeeded)}${planned} succeeded, ${number(failed)} failed`;
}

export function progress(job, live) {
  if (!live?.stages.length) {
    return card("", empty(job.phase === "Pending" ? "Waiting for its pods" : "The load is about to begin"));
  }
  const stage = (each) =>
    stageBar(each.name, each.fraction_done, each === live.stages.at(-1) ? countsOf(each) : "ended");
  const hasWhole = job.kind !== "run" && job.fraction_done !== null;
  return card(
    live.point ? `Progress: ${live.point}` : "Progress",
    hasWhole && stageBar(`The whole ${job.kind}`, job.fraction_done, "of its runs"),
    live.stages.map(stage),
  );
}

function podTone({ status }) {
  if (["Running", "Succeeded"].includes(status)) return "good";
  return /Pending|Creating|Terminating/.test(status) ? "warn" : "bad";
}

function podsLeftOut(job, { pods: listed, pod_count }) {
  const words = `${number(listed.length)} of ${number(pod_count)} pods are listed, those that do not run first. For all: `;
  return pod_count > listed.length && h("small", words, h("code", `kubectl get pods -n ${job.namespace}`));
}

export function pods(view, job, live) {
  if (!live?.pods.length) return false;
  const columns = [
    ["Pod", (pod) => pod.name, "mono"],
    ["Status", (pod) => badge(pod.status, podTone(pod))],
    ["Node", (pod) => pod.node],
    ["Restarts", (pod) => pod.restarts, "number"],
  ];
  const pages = view.paged("pods", live.pods, (some) => table(columns, some), PODS_ON_A_PAGE);
  return card("Pods", pages, podsLeftOut(job, live));
}
