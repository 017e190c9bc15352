// Draws the rows of a chart as SVG.

import { svg } from "../dom.js";
import { Axis } from "./axis.js";

const LETTER = 6.6, LINE = 18, TOP = 8, RIGHT = 14;
const ENTITIES = { "&amp;": "&", "&lt;": "<", "&gt;": ">", "&quot;": '"', "&#x27;": "'" };

/** Text in Plotly's JSON is escaped as for HTML. */
export const unescaped = (text = "") => text.replace(/&[#\w]+;/g, (entity) => ENTITIES[entity] ?? entity);
export const titleOf = (axis) => unescaped(axis?.title?.text);
export const colourOf = ({ line, marker }) => line?.color ?? marker.color;

const longest = (ticks) => LETTER * Math.max(0, ...ticks.map(([, words]) => unescaped(words).length));
const at = (setting, place) => (Array.isArray(setting) ? setting[place] : setting);
const isPlaced = ({ x, y }) => Number.isFinite(x + y);
const pair = ({ x, y }) => `${x.toFixed(1)} ${y.toFixed(1)}`;
const rule = (x1, y1, x2, y2, more) => svg("line", { x1, y1, x2, y2, ...more });

function label(words, x, y, { anchor = "middle", turn = 0, room = Infinity } = {}) {
  const most = Math.max(2, Math.floor(room / LETTER + 0.01));
  return svg("text", { transform: `translate(${x} ${y}) rotate(${turn})`, "text-anchor": anchor }, words.length > most ? `${words.slice(0, most - 1)}…` : words);
}

function lines({ line, connectgaps, fillcolor }, points, floor) {
  const joined = connectgaps ? points.filter(isPlaced) : points;
  const d = joined.map((each, place) => (!isPlaced(each) ? "" : place && isPlaced(joined[place - 1]) ? `L${pair(each)}` : `M${pair(each)}h0`)).join("");
  return [
    fillcolor && d && svg("path", { d: `${d}V${floor}H${joined[0].x}z`, fill: fillcolor }),
    svg("path", { class: "line", d, stroke: line.color, "stroke-width": line.width }),
  ];
}

/** One path for all the markers that look alike: thousands of elements would be slow. */
function markers({ color, opacity = 1, size, symbol, line }, points) {
  const outline = ({ x, y, place }) => {
    const [radius, start] = [at(size, place) / 2, `M${pair({ x, y })}`];
    if (at(symbol, place) !== "diamond") return `${start}m${-radius} 0a${radius} ${radius} 0 1 1 ${2 * radius} 0a${radius} ${radius} 0 1 1 ${-2 * radius} 0`;
    const tip = 1.3 * radius;
    return `${start}m${-tip} 0l${tip} ${-tip} ${tip} ${tip} ${-tip} ${tip}z`;
  };
  return [...Map.groupBy(points, ({ place }) => at(line?.width, place) ?? 0)].map(([ring, alike]) =>
    svg("path", { class: "markers", d: alike.map(outline).join(""), fill: color, opacity, stroke: line?.color, "stroke-width": ring }));
}

function marks(trace, points, across, up) {
  const { type, mode = "", marker, text } = trace, placed = points.filter(isPlaced);
  const thickness = (0.7 * (up.start - up.end)) / (up.high - up.low), zero = across.pixelOf(0);
  return [
    type === "bar" && placed.map(({ x, y }) => svg("rect", { x: zero, y: y - thickness / 2, width: Math.max(0, x - zero), height: thickness, rx: 2, fill: marker.color })),
    mode.includes("lines") && lines(trace, points, up.start),
    mode.includes("markers") && markers(marker, placed),
    mode.includes("text") && placed.map(({ x, y, place }) => label(unescaped(text[place]), x, y - at(marker.size, place) / 2 - 8)),
  ];
}

/** Labels that would crowd each other are slanted, and then thinned out. */
function footOf(across, height) {
  const { start, end, settings } = across;
  const all = across.ticks(Math.max(3, (end - start) / (settings.type === "date" ? 110 : 48)));
  const spacedBy = (least, last = -Infinity) => all.filter(([value]) => Math.abs(across.pixelOf(value) - last) >= least && (last = across.pixelOf(value)));
  const level = spacedBy(longest(all) + 4), slanted = settings.ticktext && level.length < all.length;
  const room = slanted ? Math.min(longest(all), 0.45 * height) : Infinity, ticks = slanted ? spacedBy(LINE) : level;
  return { ticks, style: slanted ? { anchor: "end", turn: -55, room } : {}, height: LINE + (slanted ? 0.82 * room : 0) + (titleOf(settings) ? LINE : 4) };
}

function drawRow({ element, traces, up, ticks, height }, across, foot, { shapes = [], isLast, isZoomed }) {
  const { start: left, end: right } = across, bottom = height - (isLast ? foot.height : TOP), title = titleOf(up.settings);
  up.between(bottom, TOP);
  const points = traces.map((trace) => trace.x.map((x, place) => ({ trace, place, up, x: across.pixelOf(x), y: up.pixelOf(trace.y[place]) })));
  const pane = { x: left, width: right - left, height, viewBox: `${left} 0 ${right - left} ${height}`, overflow: isZoomed ? "hidden" : "visible" };
  element.replaceChildren(svg("g", {},
    ticks.map(([value, words]) => [
      rule(left, up.pixelOf(value), right, up.pixelOf(value)),
      label(unescaped(words), left - 6, up.pixelOf(value), { anchor: "end", room: left - 8 - (title ? LINE : 0) }),
    ]),
    foot.ticks.map(([value, words]) => [
      across.settings.showgrid !== false && rule(across.pixelOf(value), TOP, across.pixelOf(value), bottom),
      isLast && label(unescaped(words), across.pixelOf(value), bottom + 12, foot.style),
    ]),
    title && label(title, 7, (TOP + bottom) / 2, { turn: -90 }),
    isLast && label(titleOf(across.settings), (left + right) / 2, height - 8),
    svg("svg", pane,
      shapes.map(({ x0, y0, x1, y1 }) => rule(across.pixelOf(x0), up.pixelOf(y0), across.pixelOf(x1), up.pixelOf(y1), { class: "guide" })),
      traces.map((trace, place) => marks(trace, points[place], across, up)))));
  return points.map((own) => own.filter((each) => isPlaced(each) && across.shows(each.trace.x[each.place])));
}

/** Each row is an `svg` element, the settings of its axis and its traces. Gives the shared axis, and each row's points by trace. */
export function draw(rows, layout, zoom) {
  const traces = rows.flatMap((row) => row.traces), width = rows[0].element.clientWidth;
  const across = new Axis(layout.xaxis, traces.flatMap(({ x }) => x), rows.length > 1 || traces.every(({ mode }) => mode === "lines") ? 0 : 0.05, zoom);
  const sized = rows.map((row) => {
    const values = row.traces.flatMap(({ x, y }) => y.filter((_, place) => across.shows(x[place])));
    const [up, height] = [new Axis(row.axis, values, 0.08), row.element.clientHeight];
    return { ...row, up, height, ticks: up.ticks(Math.max(3, height / 45)) };
  });
  const left = Math.max(...sized.map(({ ticks, axis }) => Math.min(longest(ticks), 0.45 * width) + 8 + (titleOf(axis) ? LINE : 0)));
  across.between(left, width - RIGHT);
  const foot = footOf(across, sized.at(-1).height);
  const points = sized.map((row) => drawRow(row, across, foot, { shapes: layout.shapes, isLast: row === sized.at(-1), isZoomed: Boolean(zoom) }));
  return { across, points };
}
