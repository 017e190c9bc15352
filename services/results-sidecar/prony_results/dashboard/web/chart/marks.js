// The shapes of one trace: bars, lines, error bars and markers. A point is {trace, index, up, x, y}, in pixels.

import { svg } from "../dom.js";

const BAR_SHARE = 0.7;
const ERROR_CAP = 4;
const TRANSLUCENT_LAYERS = 7;
const DASHES = { dash: "6 6", dot: "1 5" };

/** A setting is one value for all points, or a list with a value for each. */
export const settingAt = (setting, index) => (Array.isArray(setting) ? setting[index] : setting);
export const isPlaced = ({ x, y }) => Number.isFinite(x + y);
const pair = ({ x, y }) => `${x.toFixed(1)} ${y.toFixed(1)}`;

/** The two ends of a point's error bar, or none. */
export function intervalOf({ x, error_x: error }, index) {
  return error ? [x[index] - error.arrayminus[index], x[index] + error.array[index]] : [];
}

function bars({ marker }, points, across, up) {
  const height = (BAR_SHARE * (up.start - up.end)) / (up.high - up.low);
  const zero = across.pixelOf(0);
  return points.map(({ x, y }) =>
    svg("rect", { x: zero, y: y - height / 2, width: Math.max(0, x - zero), height, rx: 2, fill: marker.color }),
  );
}

function lines({ line, connectgaps, fill, fillcolor }, points, floor) {
  const joined = connectgaps ? points.filter(isPlaced) : points;
  const steps = joined.map((point, index) => {
    if (!isPlaced(point)) return "";
    if (index > 0 && isPlaced(joined[index - 1])) return `L${pair(point)}`;
    return `M${pair(point)}h0`; // h0 makes a point between two gaps visible
  });
  const d = steps.join("");
  const stroke = svg("path", {
    class: "line",
    d,
    stroke: line.color,
    "stroke-width": line.width,
    "stroke-dasharray": DASHES[line.dash],
  });
  if (!fillcolor || !d) return stroke;
  const closing = fill === "toself" ? "z" : `V${floor}H${joined[0].x}z`;
  return [svg("path", { d: d + closing, fill: fillcolor }), stroke];
}

function errorBars(trace, points, across) {
  const outline = ({ index, y }) => {
    const [left, right] = intervalOf(trace, index).map(across.pixelOf);
    const cap = (x) => `M${x} ${y - ERROR_CAP}v${2 * ERROR_CAP}`;
    return `${cap(left)}${cap(right)}M${left} ${y}H${right}`;
  };
  return svg("path", { class: "error", d: points.map(outline).join(""), stroke: trace.error_x.color });
}

function markerOutline({ size, symbol }, point) {
  const radius = settingAt(size, point.index) / 2;
  if (settingAt(symbol, point.index) === "diamond") {
    const tip = 1.3 * radius;
    return `M${pair(point)}m${-tip} 0l${tip} ${-tip} ${tip} ${tip} ${-tip} ${tip}z`;
  }
  const halfCircle = (width) => `a${radius} ${radius} 0 1 1 ${width} 0`;
  return `M${pair(point)}m${-radius} 0${halfCircle(2 * radius)}${halfCircle(-2 * radius)}`;
}

/** Markers share a few paths, because thousands of elements would be slow. */
function markers({ marker }, points) {
  const { color, opacity = 1, line } = marker;
  // Overlaps within one path do not darken. So translucent markers take turns among several, to show where they are dense.
  const layers = opacity < 1 ? TRANSLUCENT_LAYERS : 1;
  const paths = new Map();
  for (const point of points) {
    const ring = settingAt(line?.width, point.index) ?? 0;
    const key = `${ring} ${point.index % layers}`;
    if (!paths.has(key)) paths.set(key, { ring, d: "" });
    paths.get(key).d += markerOutline(marker, point);
  }
  return [...paths.values()].map(({ ring, d }) =>
    svg("path", { class: "markers", d, fill: color, opacity, stroke: line?.color, "stroke-width": ring }),
  );
}

export function marks(trace, points, across, up) {
  const placed = points.filter(isPlaced);
  const shapes = [];
  if (trace.type === "bar") shapes.push(bars(trace, placed, across, up));
  if (trace.mode?.includes("lines")) shapes.push(lines(trace, points, up.start));
  if (trace.error_x) shapes.push(errorBars(trace, placed, across));
  if (trace.mode?.includes("markers")) shapes.push(markers(trace, placed));
  return shapes;
}
