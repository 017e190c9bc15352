// A chart on a page: its legends, and what the pointer does on it. A figure is the part of Plotly's JSON that Prony uses.
// `prony report` embeds this module and all that it imports, so they may use only named imports and exports.

import { draw, titleOf } from "./chart/draw.js";
import { legend } from "./chart/legend.js";
import { pointsNear, readout } from "./chart/readout.js";
import { panned, selection, zoomedTo } from "./chart/zoom.js";
import { fill, h, svg } from "./dom.js";

export const COLOURS = ["#3b76f0", "#ea580c", "#0d9f6e", "#a855f7", "#db2777", "#0891b2", "#ca8a04", "#64748b"];
// The last row is taller by this many pixels, for the labels of the shared axis.
const FOOT = 28;
const TIP_GAP = 14;

/** A figure's text is escaped, in those that a page makes as in the API's. */
export const escaped = (text) => text.replace(/&/g, "&amp;").replace(/</g, "&lt;").replace(/>/g, "&gt;");

const clamp = (value, most) => Math.max(0, Math.min(value, most));

function setPixels(element, pixels) {
  for (const [name, value] of Object.entries(pixels)) element.style[name] = `${value}px`;
}

/** A row for each vertical axis. `indexes` says which traces it has. */
function rowsOf(data, layout, title) {
  const axisNames = data.map((trace) => trace.yaxis ?? "y");
  return [...new Set(axisNames)].map((name) => {
    const axis = layout[name.replace("y", "yaxis")];
    const indexes = [...data.keys()].filter((index) => axisNames[index] === name);
    return { axis, indexes, element: svg("svg", { role: "img", "aria-label": titleOf(axis) || title }) };
  });
}

/** `onPick` gets the `customdata` of a point that is clicked. The element's `redraw` takes new values of the same traces. */
export function chart({ data, layout }, title = titleOf(layout.yaxis) || "A chart", onPick) {
  const rows = rowsOf(data, layout, title);
  const hiddenTraces = new Set();
  const tip = h(".tip", { hidden: true });
  const band = h(".band", { hidden: true });
  const dot = h(".dot", { hidden: true });
  const reset = h("button.reset", { hidden: true, onclick: () => zoomTo(null) }, "Show all");
  let drawn = null;
  let zoom = null;
  let drag = null;
  let lastMove = null;
  let hovered = null;

  function paint() {
    if (!element.clientWidth || !rows.length) return;
    const visible = (row) => row.indexes.filter((index) => !hiddenTraces.has(index)).map((index) => data[index]);
    drawn = draw(rows.map((row) => ({ ...row, traces: visible(row) })), layout, zoom);
    showPointer();
  }

  function redraw(traces) {
    data = traces;
    paint();
  }

  function zoomTo(spans) {
    zoom = spans;
    reset.hidden = !spans;
    paint();
  }

  function rowUnder({ clientY }) {
    const boxes = rows.map((row) => row.element.getBoundingClientRect());
    return boxes.findIndex(({ top, bottom }) => top <= clientY && clientY <= bottom);
  }

  function positionIn(row, { clientX, clientY }) {
    const { left, top } = rows[row].element.getBoundingClientRect();
    return { x: clientX - left, y: clientY - top };
  }

  const topOf = (row) => rows[row].element.getBoundingClientRect().top - element.getBoundingClientRect().top;

  function showSelection({ across, up }) {
    const [left, right] = across ?? [drawn.across.start, drawn.across.end];
    const [top, bottom] = up?.map((y) => y + topOf(drag.row)) ?? [0, element.clientHeight];
    band.hidden = false;
    setPixels(band, { left, top, width: right - left, height: bottom - top });
  }

  function showReadout(row) {
    const near = pointsNear(positionIn(row, lastMove), drawn.points, drawn.points[row], layout.hovermode);
    hovered = near.find(({ up }) => up === drawn.ups[row]);
    if (!hovered) return;
    const { clientWidth: width, clientHeight: height } = element;
    const top = topOf(row) + hovered.y;
    dot.hidden = false;
    setPixels(dot, { left: hovered.x, top });
    band.hidden = layout.hovermode !== "x";
    setPixels(band, { left: hovered.x, top: 0, width: 1, height });
    tip.hidden = false;
    fill(tip, readout(near, drawn.across, layout.hovermode, hovered));
    const left = hovered.x > width / 2 ? hovered.x - tip.offsetWidth - TIP_GAP : hovered.x + TIP_GAP;
    setPixels(tip, { left: clamp(left, width - tip.offsetWidth), top: clamp(top + TIP_GAP, height - tip.offsetHeight) });
  }

  function showPointer() {
    hovered = null;
    for (const overlay of [tip, band, dot]) overlay.hidden = true;
    if (lastMove && drawn && !drag?.isPan) {
      const selected = drag && selection(drag, positionIn(drag.row, lastMove));
      const row = rowUnder(lastMove);
      if (selected) showSelection(selected);
      else if (row >= 0) showReadout(row);
    }
    element.style.cursor = hovered && onPick ? "pointer" : "";
  }

  function onpointermove(event) {
    lastMove = event;
    if (drag?.isPan) zoomTo(panned(zoom, drag, positionIn(drag.row, event)));
    else showPointer();
  }

  function onpointerdown(event) {
    const row = rowUnder(event);
    if (event.button || !drawn || row < 0 || !event.target.closest("svg")) return;
    element.setPointerCapture(event.pointerId);
    drag = { row, from: positionIn(row, event), across: drawn.across, up: drawn.ups[row], isPan: event.shiftKey };
    lastMove = event;
    showPointer();
  }

  function onpointerup(event) {
    const ended = drag;
    drag = null;
    if (!ended || ended.isPan) return;
    const selected = selection(ended, positionIn(ended.row, event));
    if (selected) zoomTo(zoomedTo(zoom, ended, selected));
    else if (hovered && onPick) onPick(hovered.trace.customdata[hovered.index]);
  }

  function onpointerleave() {
    drag = null;
    lastMove = null;
    showPointer();
  }

  const handlers = { onpointermove, onpointerdown, onpointerup, onpointerleave, ondblclick: () => zoomTo(null) };
  const parts = rows.map((row) => [layout.showlegend !== false && legend(data, row.indexes, hiddenTraces, paint), row.element]);
  const element = h(".chart", { role: "figure", "aria-label": title, ...handlers }, parts, band, dot, tip, reset);
  setPixels(element, { height: layout.height });
  if (rows.length) setPixels(rows.at(-1).element, { flexBasis: FOOT });
  const sizes = new ResizeObserver(() => (element.isConnected ? paint() : sizes.disconnect()));
  sizes.observe(element);
  return Object.assign(element, { redraw });
}
