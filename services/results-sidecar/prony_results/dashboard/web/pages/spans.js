// A stretch of time on a track, for tables whose other cells give its figures.

import { svg } from "../dom.js";

const SMALLEST_SHARE = 0.003;
const inPercent = (share) => `${(100 * share).toFixed(2)}%`;

/** Each span has a `start` and a `length`, as shares of the track. A `thin` one is drawn as a line. */
export function track(...spans) {
  const shapes = spans.map(({ start, length, thin, tone = "busy" }) => {
    const width = inPercent(length > 0 ? Math.max(length, SMALLEST_SHARE) : 0);
    return svg("rect", { class: tone, x: inPercent(start), width, y: thin ? 4 : 0, height: thin ? 4 : 12 });
  });
  return svg("svg", { class: "track", "aria-hidden": "true" }, shapes);
}
