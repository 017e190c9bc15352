// A run's sessions, and the requests of the chosen one as a tree with a waterfall.

import { badge, card, h, table, titled, unknown } from "../dom.js";
import { count, number, withUnit } from "../format.js";
import { track } from "./spans.js";

const SESSIONS_ON_A_PAGE = 10;
// Enough of a UUID to tell it from the others on a page.
const LONGEST_ID = 13;
const REQUESTS_ON_A_PAGE = 50;

const tokens = (value) => (value === null ? unknown("unknown") : number(value));
const notesOf = (notes) => notes.length > 0 && h("small", notes.join(" "));

function waterfall({ start_ms, latency_ms, time_to_first_token_ms, error }, wholeMs) {
  const start = start_ms / wholeMs;
  const wait = (time_to_first_token_ms ?? 0) / wholeMs;
  const tone = error ? "bad" : "busy";
  const rest = { start: start + wait, length: latency_ms / wholeMs - wait, tone };
  return track({ start, length: wait, thin: true, tone }, rest);
}

function requestName({ agent, turn, depth, x_request_id, error }) {
  const branch = depth > 0 && h("span.quiet", { "aria-hidden": "true" }, `${"\u2003".repeat(depth - 1)}└ `);
  const name = h("span", { title: x_request_id }, branch, `${agent}, turn ${turn}`);
  return [name, error && [" ", badge("failed"), h("small", error)]];
}

function tree(view, { items, total, session, notes }) {
  const columns = [
    ["Request", requestName, "name"],
    [`0 to ${withUnit(session.duration_ms, "ms")}`, (each) => waterfall(each, session.duration_ms || 1), "wide.timed"],
    ["Sent at", (each) => withUnit(each.start_ms, "ms"), "number"],
    ["TTFT", (each) => withUnit(each.time_to_first_token_ms, "ms"), "number"],
    ["Latency", (each) => withUnit(each.latency_ms, "ms"), "number"],
    ["Input", (each) => tokens(each.input_tokens), "number"],
    items.some((each) => each.cached_tokens !== null) && ["Cached", (each) => tokens(each.cached_tokens), "number"],
    ["Output", (each) => tokens(each.output_tokens), "number"],
  ];
  return card(
    `Session ${session.id}: ${count(session.requests, "request")}`,
    h(".dense", table(columns, items)),
    view.pager(total, REQUESTS_ON_A_PAGE, "requests"),
    notesOf(["A thin line is the wait for the first token, and a bar is the rest of the reply.", ...notes]),
  );
}

function partChooser(view, parts) {
  const now = Number(view.query.part ?? 0);
  const step = (words, part) => {
    const onclick = () => view.set({ part, sessions: "", session: "", requests: "" });
    return h("button", { disabled: part < 0 || part >= parts, onclick }, words);
  };
  const where = h("span.quiet", `Part ${number(now + 1)} of ${number(parts)}`);
  return parts > 1 && h(".row", where, step("Earlier", now - 1), step("Later", now + 1));
}

function sessionTable(view, items, chosen) {
  const choice = ({ id }) => {
    const onclick = () => view.set({ session: id, requests: "" });
    return h("button.choice", { "aria-pressed": `${id === chosen}`, onclick }, `Session ${id.slice(0, LONGEST_ID)}`);
  };
  const columns = [
    ["Session", choice, "name"],
    ["Began at", (each) => `${each.start_seconds.toFixed(2)} s`, "number"],
    ["Duration", (each) => withUnit(each.duration_ms, "ms"), "number"],
    ["Requests", (each) => number(each.requests), "number"],
    ["Failed or cancelled", (each) => number(each.failed), "number"],
    ["Subagents", (each) => number(each.subagents), "number"],
    ["Longest input", (each) => tokens(each.longest_input), "number"],
  ];
  return h(".dense", table(columns, items));
}

function draw(view, job, { items, total, parts, notes }) {
  if (parts === 0) return false;
  const chosen = view.query.session ?? items[0]?.id;
  const { part, requests } = view.query;
  const ask = () => [`jobs/${job.id}/session`, { session: chosen, part, limit: REQUESTS_ON_A_PAGE, offset: requests }];
  return [
    card(
      titled("Sessions", partChooser(view, parts)),
      total > 0 ? sessionTable(view, items, chosen) : h("p.quiet", "No session begins in this part of the records."),
      view.pager(total, SESSIONS_ON_A_PAGE, "sessions"),
      notesOf(notes),
    ),
    chosen && view.part(ask, (found) => tree(view, found)),
  ];
}

export function sessions(view, job) {
  const query = () => ({ part: view.query.part, limit: SESSIONS_ON_A_PAGE, offset: view.query.sessions });
  const ask = () => [`jobs/${job.id}/sessions`, query()];
  return view.part(ask, (found) => draw(view, job, found));
}
