// What a chart says of the place under the pointer.

import { h } from "../dom.js";
import { colourOf, titleOf, unescaped } from "./draw.js";

const REACH = 40, FEW = 4;

export function swatch(trace) {
  const element = h("i.swatch");
  element.style.background = colourOf(trace);
  return element;
}

const nearest = (points, distance) => points.reduce((best, each) => (distance(each) <= (best ? distance(best) : REACH) ? each : best), null);

/** `rows` holds each row's points by trace, and `own` is the row under the pointer. */
export function pointsNear({ x, y }, rows, own, hovermode) {
  const straight = (point) => Math.hypot(point.trace.type === "bar" ? 0 : point.x - x, point.y - y), sideways = (point) => Math.abs(point.x - x);
  if (hovermode !== "x") return [nearest(own.flat(), straight)].filter(Boolean);
  const ofTrace = (points, row) => (row === own && points[0]?.trace.mode === "markers" && nearest(points, straight)) || nearest(points, sideways);
  return rows.filter((row) => row === own || row.length <= FEW).flatMap((row) => row.map((points) => ofTrace(points, row))).filter(Boolean);
}

function nameOf({ trace, up }) {
  const [row, own] = [titleOf(up.settings), unescaped(trace.name)];
  return row.startsWith(own) ? row : [row, own].filter(Boolean).join(": ");
}

export function readout(points, across, hovermode, lead) {
  const figure = (axis, value) => h("", h("span.quiet", titleOf(axis.settings)), " ", h("b", unescaped(axis.words(value))));
  const where = figure(across, lead.trace.x[lead.place]);
  if (hovermode === "x") {
    return [where, points.map((each) => h("", swatch(each.trace), nameOf(each), " ", h("b", each.up.words(each.trace.y[each.place]))))];
  }
  const { trace, place, up } = lead, words = unescaped((trace.hovertext ?? trace.text)?.[place]);
  return [trace.name && h("", swatch(trace), unescaped(trace.name)), h("", words), !across.settings.ticktext && where, trace.hoverinfo !== "text" && figure(up, trace.y[place])];
}
