// What only a job in progress has.

import { COLOURS, chart } from "../chart.js";
import { badge, bar, card, empty, h, table } from "../dom.js";
import { number } from "../format.js";

const WINDOW_S = 3;

/** Over the last few seconds, so that a stall shows. A new phase counts from nothing again. */
function rates(history, total) {
  let from = 0;
  return history.map((now, place) => {
    if (now.succeeded < history[place - 1]?.succeeded) from = place;
    while (from < place - 1 && now.time - history[from + 1].time >= WINDOW_S) from++;
    return from < place ? (total(now) - total(history[from])) / (now.time - history[from].time) : null;
  });
}

const tokens = (now) => (now.succeeded * now.output_tokens_per_second) / (now.requests_per_second || 1);
const column = (key) => (history) => history.map((now) => now[key]);
const CHARTS = {
  "Tokens/s": { "tokens/s": (history) => rates(history, tokens) },
  "Requests/s": { succeeded: (history) => rates(history, (now) => now.succeeded), failed: (history) => rates(history, (now) => now.failed) },
  "Latency so far, ms": { "TTFT p50": column("time_to_first_token_p50_ms"), p50: column("request_latency_p50_ms"), p99: column("request_latency_p99_ms") },
};

export function liveCharts() {
  const traces = (lines, history) => Object.entries(lines).map(([name, values], place) => ({
    name, x: history.map((now) => 1000 * now.time), y: values(history), mode: "lines", connectgaps: true,
    line: { color: COLOURS[place], width: 2 }, fillcolor: Object.keys(lines).length < 3 && !place && `${COLOURS[0]}1c`,
  }));
  const layout = { height: 230, hovermode: "x", xaxis: { type: "date", showgrid: false }, yaxis: { rangemode: "tozero" } };
  const charts = Object.entries(CHARTS).map(([title, lines]) => ({ title, lines, element: chart({ data: traces(lines, []), layout }, title) }));
  const element = h(".columns", { id: "live" }, charts.map((each) => card(each.title, each.element)));
  const update = (history) => {
    element.hidden = !history.length;
    for (const each of charts) each.element.redraw(traces(each.lines, history));
  };
  return { element, update };
}

export function progress(job, live) {
  if (!live?.stages.length) return card("", empty(job.phase === "Pending" ? "Waiting for its pods" : "The load is about to begin"));
  const stage = (name, share, words) => h("", h(".row.apart", h("b", name), h("span.quiet", words, ` · ${Math.floor(100 * share)}%`)), bar([share, share < 1 ? "busy" : "good"]));
  return card(live.point ? `Progress: ${live.point}` : "Progress",
    job.kind !== "run" && job.fraction_done != null && stage("The whole sweep", job.fraction_done, "of its runs"),
    live.stages.map((each) => stage(each.name, each.fraction_done, each !== live.stages.at(-1) ? "done" :
      `${number(each.succeeded)}${each.planned_requests ? ` of ${number(each.planned_requests)}` : ""} succeeded, ${number(each.failed)} failed`)));
}

const podTone = ({ status }) => (["Running", "Succeeded"].includes(status) ? "good" : /Pending|Creating|Terminating/.test(status) ? "warn" : "bad");
export const pods = (live) => live?.pods.length > 0 && card("Pods", table([
  ["Pod", (pod) => pod.name, "mono"], ["Status", (pod) => badge(pod.status, podTone(pod))], ["Node", (pod) => pod.node], ["Restarts", (pod) => pod.restarts, "number"],
], live.pods));
