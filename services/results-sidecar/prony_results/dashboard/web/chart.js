// A chart on a page, and what the mouse, a finger and the keys do on it. A figure is the part of Plotly's JSON that
// Prony uses. `prony report` embeds this module and all that it imports, so they may use only named imports and exports.

import { draw, titleOf } from "./chart/draw.js";
import { pointAfter } from "./chart/keys.js";
import { legend, traceKeys } from "./chart/legend.js";
import { Overlay, setPixels } from "./chart/overlay.js";
import { pointsNear, readout } from "./chart/readout.js";
import { panned, selection, zoomedAround, zoomedTo } from "./chart/zoom.js";
import { fill, h, svg } from "./dom.js";

export const COLOURS = ["#3b76f0", "#ea580c", "#0d9f6e", "#a855f7", "#db2777", "#0891b2", "#ca8a04", "#64748b"];
// The last row is taller by this many pixels, for the labels of the shared axis.
const FOOT = 28;
// A finger that moves less has tapped.
const TAP_PIXELS = 8;
const KEYS_HELP = "Values: read them with the arrow keys, and zoom with plus and minus";

/** A figure's text is escaped, in those that a page makes as in the API's. */
export const escaped = (text) => text.replace(/&/g, "&amp;").replace(/</g, "&lt;").replace(/>/g, "&gt;");

const isTouch = (event) => event.pointerType === "touch";

/** A row for each vertical axis. `indexes` says which traces it has. */
function rowsOf({ data, layout }) {
  const axisNames = data.map((trace) => trace.yaxis ?? "y");
  return [...new Set(axisNames)].map((name) => ({
    axis: layout[name.replace("y", "yaxis")],
    indexes: [...data.keys()].filter((index) => axisNames[index] === name),
  }));
}

class Chart extends HTMLElement {
  #source;
  #keys;
  #hidden = new Set();
  #zoom = null;
  #drawn = null;
  #drag = null;
  /** The mouse's last event, while it is over the chart. */
  #mouse = null;
  /** The point that a finger or the keys have chosen: its trace's key, and its index there. */
  #pinned = null;
  /** The point that is read out. */
  #current = null;
  #overlay = new Overlay();
  #sizes = new ResizeObserver(() => this.#paint());

  begin(source) {
    this.#source = source;
    this.className = "chart";
    this.role = "figure";
    this.tabIndex = -1;
    this.onpointerdown = this.#press;
    this.onpointermove = this.#move;
    this.onpointerup = this.#release;
    this.onpointerleave = this.#leave;
    this.onpointercancel = () => this.#pin(null); // the browser has taken a touch, to scroll the page
    this.ondblclick = () => this.#mouse && this.#zoomTo(null);
    this.onkeydown = this.#pressKey;
    // Later, because this also fires in the middle of a redraw that removes a button.
    this.addEventListener("focusout", () => setTimeout(() => this.matches(":focus-within") || this.#pin(null)));
    this.#build();
    return this;
  }

  /** A chart is merged only into one of the same thing, since a zoom means nothing on other axes. */
  get subject() {
    const { title, figure } = this.#source;
    return [title, titleOf(figure.layout.xaxis), titleOf(figure.layout.yaxis)].join(" ");
  }

  /** What the user has chosen, if anything. */
  get choices() {
    return this.#zoom || this.#hidden.size ? { zoom: this.#zoom, hidden: [...this.#hidden] } : null;
  }

  set choices({ zoom, hidden }) {
    this.#hidden = new Set(hidden);
    this.#zoomTo(zoom);
  }

  connectedCallback() {
    this.#sizes.observe(this);
  }

  disconnectedCallback() {
    this.#sizes.disconnect();
  }

  updateFrom(fresh) {
    this.#source = fresh.#source;
    this.#build();
  }

  #build() {
    const { figure, title } = this.#source;
    const rows = rowsOf(figure);
    const onHide = (hidden) => {
      this.#hidden = hidden;
      this.#build();
    };
    const row = ({ axis, indexes }, place) => {
      const element = svg("svg", { role: "img", "aria-label": titleOf(axis) || title });
      if (place === rows.length - 1) setPixels(element, { flexBasis: FOOT });
      return [figure.layout.showlegend !== false && legend(figure.data, indexes, this.#hidden, onHide), element];
    };
    this.#keys = traceKeys(figure.data);
    this.ariaLabel = title;
    if (figure.layout.height) setPixels(this, { height: figure.layout.height });
    // Screen readers pass the arrow keys on only to an application.
    const reader = h(".reader", { role: "application", tabindex: 0, "aria-label": KEYS_HELP });
    fill(this, reader, rows.map(row), this.#overlay.element);
    this.#paint();
  }

  #rowElements() {
    return [...this.querySelectorAll(":scope > svg")];
  }

  #paint() {
    const { data, layout } = this.#source.figure;
    const elements = this.#rowElements();
    const visible = (indexes) => indexes.filter((index) => !this.#hidden.has(this.#keys[index]));
    const rows = rowsOf({ data, layout }).map(({ axis, indexes }, place) => {
      return { axis, element: elements[place], traces: visible(indexes).map((index) => data[index]) };
    });
    this.#drawn = this.isConnected && this.clientWidth && rows.length ? draw(rows, layout, this.#zoom) : null;
    this.#showPointer();
  }

  #zoomTo(zoom) {
    this.#zoom = zoom;
    this.#build();
  }

  /** Its button goes, so the focus moves on. */
  #showAll() {
    this.querySelector(".reader").focus({ preventScroll: true });
    this.#zoomTo(null);
  }

  #zoomIn() {
    const { across } = this.#drawn;
    const centre = this.#current?.x ?? (across.start + across.end) / 2;
    this.#zoomTo(zoomedAround(this.#zoom, across, centre));
  }

  #keyOf({ trace }) {
    return this.#keys[this.#source.figure.data.indexOf(trace)];
  }

  #pin(point) {
    this.#pinned = point && { key: this.#keyOf(point), index: point.index };
    this.#showPointer();
  }

  #pinnedPoint() {
    const ofTrace = this.#drawn.points
      .flat()
      .find((points) => points[0] && this.#keyOf(points[0]) === this.#pinned.key);
    return ofTrace?.find(({ index }) => index === this.#pinned.index);
  }

  #rowUnder({ clientY }) {
    const boxes = this.#rowElements().map((element) => element.getBoundingClientRect());
    return boxes.findIndex(({ top, bottom }) => top <= clientY && clientY <= bottom);
  }

  #positionIn(row, { clientX, clientY }) {
    const { left, top } = this.#rowElements()[row].getBoundingClientRect();
    return { x: clientX - left, y: clientY - top };
  }

  #topOf(row) {
    return this.#rowElements()[row].getBoundingClientRect().top - this.getBoundingClientRect().top;
  }

  #near(position, row) {
    return pointsNear(position, this.#drawn.points, this.#drawn.points[row], this.#source.figure.layout.hovermode);
  }

  #pointUnder(event) {
    const row = this.#rowUnder(event);
    if (row < 0) return null;
    return this.#near(this.#positionIn(row, event), row).find(({ up }) => up === this.#drawn.ups[row]);
  }

  #linesAbout(point) {
    const near = this.#near(point, this.#drawn.ups.indexOf(point.up));
    // Another point may lie on the same pixel.
    const points = near.map((each) => (each.trace === point.trace ? point : each));
    return readout(points, this.#drawn.across, this.#source.figure.layout.hovermode, point);
  }

  #selection() {
    if (!this.#drag || !this.#mouse || this.#drag.isPan) return null;
    return selection(this.#drag, this.#positionIn(this.#drag.row, this.#mouse));
  }

  #showPointer() {
    const selected = this.#drawn && this.#selection();
    this.#current = null;
    this.#overlay.clear();
    if (selected) this.#overlay.showSelection(selected, this.#drawn.across, this.#topOf(this.#drag.row));
    else if (this.#drawn && this.#pinned) this.#current = this.#pinnedPoint();
    else if (this.#drawn && this.#mouse && !this.#drag?.isPan) this.#current = this.#pointUnder(this.#mouse);
    const point = this.#current;
    if (point) {
      const top = this.#topOf(this.#drawn.ups.indexOf(point.up)) + point.y;
      this.#overlay.showPoint(point.x, top, this.#linesAbout(point), this.#source.figure.layout.hovermode === "x");
    }
    this.#overlay.showButtons({
      "Zoom in": point && this.#pinned && (() => this.#zoomIn()),
      "Show all": this.#zoom && (() => this.#showAll()),
    });
    this.style.cursor = this.#canPick() ? "pointer" : "";
  }

  #canPick() {
    return Boolean(this.#source.onPick && this.#current?.trace.customdata);
  }

  #pick() {
    if (this.#canPick()) this.#source.onPick(this.#current.trace.customdata[this.#current.index]);
  }

  #press(event) {
    const row = this.#rowUnder(event);
    if (event.button || !this.#drawn || row < 0 || !event.target.closest("svg")) return;
    const { across, ups } = this.#drawn;
    const from = this.#positionIn(row, event);
    this.setPointerCapture(event.pointerId);
    this.#drag = { row, from, across, up: ups[row], isPan: event.shiftKey, pinned: this.#pinned };
    this.#move(event);
  }

  /** The mouse drags out a zoom. A finger cannot hover, so its drag reads the values. */
  #move(event) {
    if (!this.#drawn || (isTouch(event) && !this.#drag) || (!this.#drag && event.target.closest(".tools"))) return;
    this.#mouse = isTouch(event) ? null : event;
    this.#pin(isTouch(event) ? this.#pointUnder(event) : null);
    if (this.#drag?.isPan) this.#zoomTo(panned(this.#zoom, this.#drag, this.#positionIn(this.#drag.row, event)));
  }

  #release(event) {
    const drag = this.#drag;
    this.#drag = null;
    if (!drag || drag.isPan || !this.#drawn) return;
    const to = this.#positionIn(drag.row, event);
    if (isTouch(event)) {
      // The first tap on a point reads it, and the second picks it.
      const isSamePoint = JSON.stringify(drag.pinned) === JSON.stringify(this.#pinned);
      if (isSamePoint && Math.abs(to.x - drag.from.x) < TAP_PIXELS) this.#pick();
      return;
    }
    const selected = selection(drag, to);
    if (selected) this.#zoomTo(zoomedTo(this.#zoom, drag, selected));
    else this.#pick();
  }

  #leave() {
    this.#drag = null;
    this.#mouse = null;
    this.#showPointer();
  }

  #pressKey(event) {
    const { key, target, ctrlKey, metaKey, altKey } = event;
    if (!this.#drawn || target.closest("button") || ctrlKey || metaKey || altKey) return;
    const next = pointAfter(key, this.#current, this.#drawn.points.flat());
    if (next) {
      this.#pin(next);
      this.#overlay.announce(this.#linesAbout(next), this.#canPick());
    } else if (key === "Enter") this.#pick();
    else if (key === "Escape") this.#pin(null);
    else if (key === "+" || key === "=") this.#zoomIn();
    else if (key === "-") this.#zoomTo(null);
    else return;
    event.preventDefault();
  }
}

customElements.define("prony-chart", Chart);

/** `onPick` gets the `customdata` of a point that is picked. */
export function chart(figure, title = titleOf(figure.layout.yaxis) || "A chart", onPick = null) {
  return new Chart().begin({ figure, title, onPick });
}
