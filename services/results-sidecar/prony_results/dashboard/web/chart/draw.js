// Lays out the rows of a chart, and draws them as SVG. `across` is the axis that they share, and `up` is a row's own.

import { svg } from "../dom.js";
import { Axis } from "./axis.js";
import { intervalOf, isPlaced, marks, settingAt } from "./marks.js";

// In pixels.
const LINE_HEIGHT = 18;
const LABEL_HEIGHT = 13;
const LEAST_LETTER_WIDTH = 2;
const TOP = 8;
const RIGHT = 14;
// Of the chart's width. Longer labels at the side are cut short.
const MAX_LABEL_SHARE = 0.6;
// In radians.
const SLANT = 0.96;
const ENTITIES = { "&amp;": "&", "&lt;": "<", "&gt;": ">", "&quot;": '"', "&#x27;": "'" };

/** Text in Plotly's JSON is escaped as for HTML. */
export const unescaped = (text = "") => text.replace(/&[#\w]+;/g, (entity) => ENTITIES[entity] ?? entity);
export const titleOf = (axis) => unescaped(axis?.title?.text);

// Measuring on a canvas does not make the browser lay out the page.
const ruler = document.createElement("canvas").getContext("2d");
// The page's figures all have the width of a 0, which a canvas does not know of.
const widthOf = (words) => ruler.measureText(words.replace(/\d/g, "0")).width;
const widestLabel = (ticks) => Math.ceil(Math.max(0, ...ticks.map(([, words]) => widthOf(unescaped(words)))));
const titleRoom = (axis) => (titleOf(axis.settings) ? LINE_HEIGHT : 0);
const rule = (x1, y1, x2, y2, more) => svg("line", { x1, y1, x2, y2, ...more });

function cutToFit(words, room) {
  if (widthOf(words) <= room) return words;
  const letters = [...words].slice(0, Math.max(1, room / LEAST_LETTER_WIDTH));
  while (letters.length > 1 && widthOf(`${letters.join("")}…`) > room) letters.pop();
  return `${letters.join("")}…`;
}

function label(words, x, y, { anchor = "middle", turn = 0, room = Infinity } = {}) {
  const attributes = { transform: `translate(${x} ${y}) rotate(${turn})`, "text-anchor": anchor };
  return svg("text", attributes, cutToFit(words, room));
}

/** Centred on `x`, unless it would then reach past an edge of the chart. */
function centredLabel(words, x, y, across) {
  const width = across.end + RIGHT;
  const half = Math.min(widthOf(words), width) / 2;
  return label(words, Math.max(half, Math.min(x, width - half)), y, { room: width });
}

function slantedLabel(words, x, y, room) {
  const roomAtLeft = (x - LINE_HEIGHT / 2) / Math.cos(SLANT);
  return label(words, x, y, { anchor: "end", turn: (-180 * SLANT) / Math.PI, room: Math.min(room, roomAtLeft) });
}

function spacedOut(ticks, across, leastPixels) {
  const kept = [];
  let last = -Infinity;
  for (const tick of ticks) {
    const pixel = across.pixelOf(tick[0]);
    if (Math.abs(pixel - last) < leastPixels) continue;
    kept.push(tick);
    last = pixel;
  }
  return kept;
}

/** The labels under the last row. Where they would crowd each other, numbers are thinned out and names are slanted. */
function footOf(across, rowHeight) {
  const { start, end, settings } = across;
  const tickWidth = settings.type === "date" ? 110 : 48;
  const all = across.ticks(Math.max(3, (end - start) / tickWidth));
  const fitting = spacedOut(all, across, widestLabel(all) + 4);
  const height = LINE_HEIGHT + (titleRoom(across) || 4);
  if (!settings.ticktext || fitting.length === all.length) return { ticks: fitting, height };
  const room = Math.min(widestLabel(all), 0.45 * rowHeight);
  return { ticks: spacedOut(all, across, LINE_HEIGHT), slantRoom: room, height: height + Math.sin(SLANT) * room };
}

function grid({ up, ticks }, across, foot) {
  const vertical = (value, more) => rule(across.pixelOf(value), up.end, across.pixelOf(value), up.start, more);
  const rules = ticks.map(([value]) => rule(across.start, up.pixelOf(value), across.end, up.pixelOf(value)));
  if (across.settings.showgrid !== false) rules.push(...foot.ticks.map(([value]) => vertical(value)));
  if (across.settings.zeroline && across.shows(0)) rules.push(vertical(0, { class: "zero" }));
  return rules;
}

function sideLabels({ up, ticks, height }, across) {
  const style = { anchor: "end", room: across.start - 8 - titleRoom(up) };
  const labels = ticks.map(([value, words]) => label(unescaped(words), across.start - 6, up.pixelOf(value), style));
  const room = Math.min(widthOf(titleOf(up.settings)), height);
  const middle = Math.max(room / 2, (up.start + up.end) / 2);
  if (titleRoom(up)) labels.push(label(titleOf(up.settings), 7, middle, { turn: -90, room }));
  return labels;
}

function footLabels({ up, height }, across, foot) {
  const labels = foot.ticks.map(([value, words]) => {
    const place = [unescaped(words), across.pixelOf(value), up.start + 12];
    return foot.slantRoom ? slantedLabel(...place, foot.slantRoom) : centredLabel(...place, across);
  });
  return [labels, centredLabel(titleOf(across.settings), (across.start + across.end) / 2, height - 8, across)];
}

const overlap = (one, other) =>
  Math.abs(one.x - other.x) < one.half + other.half && Math.abs(one.y - other.y) < LABEL_HEIGHT;

/** Each is above its point, or else below it. One that has no room is left out until a zoom gives it some. */
function pointLabels(points, across) {
  const placed = [];
  for (const point of points.filter((each) => each.trace.mode?.includes("text") && isPlaced(each))) {
    const { trace, index } = point;
    const words = unescaped(trace.text[index]);
    if (!words || !across.shows(trace.x[index])) continue;
    const half = widthOf(words) / 2 + 2;
    const x = Math.max(across.start + half, Math.min(point.x, across.end + RIGHT - half));
    const gap = settingAt(trace.marker.size, index) / 2 + 8;
    const places = [point.y - gap, point.y + gap].map((y) => ({ words, half, x, y }));
    const free = places.find((place) => !placed.some((other) => overlap(place, other)));
    if (free) placed.push(free);
  }
  return placed.map(({ words, x, y }) => label(words, x, y));
}

/** The area inside the axes. It cuts off what a zoom leaves outside. */
function pane(across, up, isZoomed, ...content) {
  const x = across.start;
  const y = up.end;
  const width = Math.max(0, across.end - x);
  const height = Math.max(0, up.start - y + 2); // a line along the bottom keeps its full width
  return svg(
    "svg",
    { x, y, width, height, viewBox: `${x} ${y} ${width} ${height}`, overflow: isZoomed ? "hidden" : "visible" },
    content,
  );
}

/** Gives the points that can be read out, by trace. */
function drawRow(row, across, foot, { shapes = [], isLast, isZoomed }) {
  const { element, traces, up, height } = row;
  up.between(height - (isLast ? foot.height : TOP), TOP);
  const points = traces.map((trace) =>
    trace.x.map((x, index) => ({ trace, index, up, x: across.pixelOf(x), y: up.pixelOf(trace.y[index]) })),
  );
  const guides = shapes.map(({ x0, y0, x1, y1 }) =>
    rule(across.pixelOf(x0), up.pixelOf(y0), across.pixelOf(x1), up.pixelOf(y1), { class: "guide" }),
  );
  const shapesOfTraces = traces.map((trace, index) => marks(trace, points[index], across, up));
  element.replaceChildren(
    svg(
      "g",
      {},
      grid(row, across, foot),
      sideLabels(row, across),
      isLast && footLabels(row, across, foot),
      pane(across, up, isZoomed, guides, shapesOfTraces, pointLabels(points.flat(), across)),
    ),
  );
  const isInside = ({ trace, index }) => across.shows(trace.x[index]) && up.shows(trace.y[index]);
  const canBeRead = (point) => point.trace.hoverinfo !== "skip" && isPlaced(point) && (!isZoomed || isInside(point));
  return points.map((own) => own.filter(canBeRead));
}

/** The heights of a trace's points in view. A line that has none there may still cross the view, between two others. */
function heightsInView({ x, y }, across) {
  const inView = y.filter((_, index) => across.shows(x[index]));
  if (inView.length) return inView;
  const firstBeyond = x.findIndex((value) => across.shareOf(value) > 1);
  return firstBeyond > 0 ? y.slice(firstBeyond - 1, firstBeyond + 1) : [];
}

function sharedAxis(rows, settings, zoom) {
  const traces = rows.flatMap((row) => row.traces);
  const values = traces.flatMap((trace) =>
    trace.x.flatMap((x, index) => (trace.error_x ? [x, ...intervalOf(trace, index)] : x)),
  );
  const fillsTheWidth = rows.length > 1 || traces.every(({ mode }) => mode === "lines");
  return new Axis(settings, values, fillsTheWidth ? 0 : 0.05, zoom);
}

/** Each row is an `svg` element, the settings of its axis and its traces. Gives the axes, and each row's points by trace. */
export function draw(rows, layout, zoom) {
  const width = rows[0].element.clientWidth;
  const { fontSize, fontFamily } = getComputedStyle(rows[0].element);
  ruler.font = `${fontSize} ${fontFamily}`;
  const across = sharedAxis(rows, layout.xaxis, zoom?.across);
  const sized = rows.map((row, index) => {
    const up = new Axis(
      row.axis,
      row.traces.flatMap((trace) => heightsInView(trace, across)),
      0.08,
      zoom?.ups[index],
    );
    const height = row.element.clientHeight;
    return { ...row, up, height, ticks: up.ticks(Math.max(4, height / 45)) };
  });
  const left = Math.max(
    ...sized.map(({ ticks, up }) => Math.min(widestLabel(ticks), MAX_LABEL_SHARE * width) + 8 + titleRoom(up)),
  );
  across.between(left, width - RIGHT);
  const foot = footOf(across, sized.at(-1).height);
  const points = sized.map((row) =>
    drawRow(row, across, foot, { shapes: layout.shapes, isLast: row === sized.at(-1), isZoomed: Boolean(zoom) }),
  );
  return { across, ups: sized.map(({ up }) => up), points };
}
