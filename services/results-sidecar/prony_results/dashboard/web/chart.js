// A chart on a page: its legends, and what the pointer does on it. A figure is the part of Plotly's JSON that Prony uses.
// Plotly itself takes a browser seconds to compile and draw with, so only `prony report` carries it.

import { draw, titleOf, unescaped } from "./chart/draw.js";
import { pointsNear, readout, swatch } from "./chart/readout.js";
import { fill, h, svg } from "./dom.js";

export const COLOURS = ["#3b76f0", "#ea580c", "#0d9f6e", "#a855f7", "#db2777", "#0891b2", "#ca8a04", "#64748b"];
const LEAST_DRAG = 8, FOOT = 28;

/** A figure's text is escaped, in those that a page makes as in the API's. */
export const escaped = (text) => text.replace(/&/g, "&amp;").replace(/</g, "&lt;").replace(/>/g, "&gt;");

/** `onPick` gets the `customdata` of a point that is clicked. The element's `redraw` takes new values of the same traces. */
export function chart({ data, layout }, title = titleOf(layout.yaxis) || "A chart", onPick) {
  const hidden = new Set(), [tip, band, dot] = [".tip", ".band", ".dot"].map((name) => h(name, { hidden: true }));
  const reset = h("button.reset", { hidden: true, onclick: () => zoomTo(null) }, "Show all");
  let drawn, zoom, pointer, dragFrom, lead;

  const rows = [...Map.groupBy(data.keys(), (place) => data[place].yaxis ?? "y")].map(([name, places]) => {
    const axis = layout[name.replace("y", "yaxis")];
    return { axis, places, element: svg("svg", { role: "img", "aria-label": titleOf(axis) || title }) };
  });

  function legend({ places }) {
    const named = places.filter((place) => layout.showlegend !== false && data[place].showlegend !== false && data[place].name);
    const toggle = (place) => ({ currentTarget }) => {
      if (hidden.has(place)) hidden.delete(place);
      else hidden.add(place);
      currentTarget.ariaPressed = !hidden.has(place);
      paint();
    };
    return named.length > 0 && h(".legend", named.map((place) => h("button", { "aria-pressed": "true", onclick: toggle(place) }, swatch(data[place]), unescaped(data[place].name))));
  }

  function paint() {
    if (!element.clientWidth || !rows.length) return;
    drawn = draw(rows.map((row) => ({ ...row, traces: row.places.filter((place) => !hidden.has(place)).map((place) => data[place]) })), layout, zoom);
    point();
  }

  function zoomTo(span) {
    [zoom, reset.hidden] = [span, !span];
    paint();
  }

  function point(event = pointer) {
    const frame = element.getBoundingClientRect(), boxes = rows.map((row) => row.element.getBoundingClientRect());
    const row = (pointer = event) && drawn ? boxes.findIndex(({ top, bottom }) => top <= event.y && event.y <= bottom) : -1;
    const x = event?.x - frame.x, isDragging = Math.abs(x - dragFrom) >= LEAST_DRAG;
    const near = row < 0 || isDragging ? [] : pointsNear({ x, y: event.y - boxes[row].y }, drawn.points, drawn.points[row], layout.hovermode);
    lead = near.find(({ trace }) => rows[row].places.includes(data.indexOf(trace)));
    [tip.hidden, dot.hidden, band.hidden] = [!lead, !lead, !isDragging && !(lead && layout.hovermode === "x")];
    element.style.cursor = lead && onPick ? "pointer" : "";
    setPixels(band, isDragging ? { left: Math.min(x, dragFrom), width: Math.abs(x - dragFrom) } : { left: lead?.x, width: 1 });
    if (!lead) return;
    const top = boxes[row].y - frame.y + lead.y;
    setPixels(dot, { left: lead.x, top });
    fill(tip, readout(near, drawn.across, layout.hovermode, lead));
    const left = lead.x > frame.width / 2 ? lead.x - tip.offsetWidth - 14 : lead.x + 14;
    setPixels(tip, { left: Math.max(0, Math.min(left, frame.width - tip.offsetWidth)), top: Math.max(0, Math.min(top + 10, frame.height - tip.offsetHeight)) });
  }

  const offset = (event) => event.x - element.getBoundingClientRect().x;
  function press(event) {
    if (event.button || !drawn || !event.target.closest("svg")) return;
    element.setPointerCapture(event.pointerId);
    dragFrom = offset(event);
    point(event);
  }

  function release(event) {
    const ends = [dragFrom, offset(event)];
    if (dragFrom === undefined) return;
    dragFrom = undefined;
    if (Math.abs(ends[0] - ends[1]) >= LEAST_DRAG) zoomTo(ends.map(drawn.across.levelAt).sort((one, other) => one - other));
    else if (lead && onPick) onPick(lead.trace.customdata[lead.place]);
  }

  const leave = () => ((dragFrom = undefined), point(null));
  const handlers = { onpointermove: point, onpointerdown: press, onpointerup: release, onpointerleave: leave, ondblclick: () => zoomTo(null) };
  const element = h(".chart", { role: "figure", "aria-label": title, ...handlers }, rows.map((row) => [legend(row), row.element]), band, dot, tip, reset);
  setPixels(element, { height: layout.height });
  if (rows.length) setPixels(rows.at(-1).element, { flexBasis: FOOT });
  const sizes = new ResizeObserver(() => (element.isConnected ? paint() : sizes.disconnect()));
  sizes.observe(element);
  return Object.assign(element, { redraw: (traces) => ((data = traces), paint()) });
}

function setPixels(element, pixels) {
  for (const [name, value] of Object.entries(pixels)) element.style[name] = `${value}px`;
}
