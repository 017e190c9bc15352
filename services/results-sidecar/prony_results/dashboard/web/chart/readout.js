// What a chart says of the point under the pointer.

import { h } from "../dom.js";
import { titleOf, unescaped } from "./draw.js";
import { intervalOf } from "./marks.js";

const MAX_DISTANCE = 40;
// A row with more traces is read out only when the pointer is in it.
const MAX_TRACES_OF_OTHER_ROWS = 4;

export function swatch({ line, marker }) {
  const element = h("i.swatch");
  element.style.background = line?.color ?? marker.color;
  return element;
}

function nearest(points, distanceTo) {
  let best = null;
  let least = MAX_DISTANCE;
  for (const point of points) {
    const distance = distanceTo(point);
    if (distance > least) continue;
    best = point;
    least = distance;
  }
  return best;
}

/** `rows` holds each row's points by trace, and `own` is the row under the pointer. */
export function pointsNear({ x, y }, rows, own, hovermode) {
  // A bar can be pointed at along its whole length.
  const straight = (point) => Math.hypot(point.trace.type === "bar" ? 0 : point.x - x, point.y - y);
  const sideways = (point) => Math.abs(point.x - x);
  if (hovermode !== "x") return [nearest(own.flat(), straight)].filter(Boolean);

  function ofTrace(points, row) {
    // Many markers can share a moment, so the pointer's height chooses among them.
    const isScatter = row === own && points[0]?.trace.mode === "markers";
    const pointedAt = isScatter ? nearest(points, straight) : null;
    return pointedAt ?? nearest(points, sideways);
  }

  const shown = rows.filter((row) => row === own || row.length <= MAX_TRACES_OF_OTHER_ROWS);
  return shown.flatMap((row) => row.map((points) => ofTrace(points, row))).filter(Boolean);
}

function nameOf({ trace, up }) {
  const rowTitle = titleOf(up.settings);
  const name = unescaped(trace.name);
  return rowTitle.startsWith(name) ? rowTitle : [rowTitle, name].filter(Boolean).join(": ");
}

const fact = (name, words) => h("", h("span.quiet", name), " ", h("b", words));
const coordinate = (axis, value) => fact(titleOf(axis.settings), unescaped(axis.words(value)));

function aboutOnePoint({ trace, index, up }, across) {
  const interval = intervalOf(trace, index).map((end) => across.words(end));
  const lines = [];
  if (trace.name) lines.push(h("", swatch(trace), unescaped(trace.name)));
  lines.push(h("", unescaped((trace.hovertext ?? trace.text)?.[index])));
  if (!across.settings.ticktext) lines.push(coordinate(across, trace.x[index]));
  if (interval[0] !== interval[1]) lines.push(fact("interval", interval.join(" to ")));
  if (trace.hoverinfo !== "text") lines.push(coordinate(up, trace.y[index]));
  return lines;
}

export function readout(points, across, hovermode, hovered) {
  if (hovermode !== "x") return aboutOnePoint(hovered, across);
  const values = points.map((point) =>
    h("", swatch(point.trace), nameOf(point), " ", h("b", point.up.words(point.trace.y[point.index]))),
  );
  return [coordinate(across, hovered.trace.x[hovered.index]), ...values];
}
