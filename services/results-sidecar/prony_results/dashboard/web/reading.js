// When an answer was read, and whether that is too long ago. Times here are on the browser's clock.

import { ageOf } from "./clock.js";
import { h } from "./dom.js";
import { dateOf } from "./format.js";

// How much later than planned the next answer may come.
export const PATIENCE_MS = 8000;
// How old the server's own reading may be. A job that gives no sign of life for as long is called silent.
const MOST_SOURCE_AGE_MS = 15_000;
// For an answer that is not asked for again by itself.
const MOST_AGE_MS = 5 * 60_000;

/** Of an answer that has just come. `nextInMs` is when the next is planned, if ever. */
export function readingOf({ read_at: sourceTime }, nextInMs) {
  const now = Date.now();
  const sourceAge = sourceTime ? Math.max(0, ageOf(sourceTime)) : 0;
  return { cameAt: now, readAt: now - sourceAge, nextInMs, isDated: Boolean(sourceTime || nextInMs) };
}

/** Empty while the reading is fresh. `failure` is the error of a later request. */
export function whyOld({ cameAt, readAt, nextInMs, isDated }, failure) {
  const waited = Date.now() - cameAt;
  if (failure) return failure.message;
  if (!isDated) return "";
  if (!nextInMs) return waited > MOST_AGE_MS ? "This is not read again by itself." : "";
  if (waited > nextInMs + PATIENCE_MS) return "Waiting for the server's next answer.";
  return cameAt - readAt > MOST_SOURCE_AGE_MS ? "The server has heard nothing newer." : "";
}

function timeOf({ readAt }) {
  const time = new Date(readAt);
  const isToday = time.toDateString() === new Date().toDateString();
  return h("time", { datetime: time.toISOString() }, isToday ? time.toLocaleTimeString() : dateOf(time));
}

/** The line above a part. Screen readers announce only that it has become old, not each new time. */
export function readingWords(reading, reason, readAgain) {
  return [
    h("b", { role: "status" }, reason && "Out of date. "),
    h("span", "Read at ", timeOf(reading), reason && `. ${reason}`),
    reason && !reading.nextInMs && h("button", { onclick: readAgain }, "Read again"),
  ];
}
