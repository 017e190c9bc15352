// A predicted curve beside its measured runs, with its controls. The dashboard and `prony report` both show it.

import { chart } from "./chart.js";
import { choice, h, table } from "./dom.js";
import { capital, number } from "./format.js";

const LOAD_TITLES = { rate: "Rate, req/s", concurrency: "Concurrency" };
const DOUBTS = ["Warning", "Beyond data"];

export function nearestPoint({ points }, load) {
  const distance = (point) => Math.abs(Math.log(point.load / load));
  return points.reduce((best, point) => (distance(point) < distance(best) ? point : best));
}

export function workloadChoice(workloads, chosen, choose) {
  const options = workloads.map(({ label, runs }, place) => [place, `${label} (${runs.length} measured)`]);
  return choice("Workload", { name: "workload", onchange: ({ target }) => choose(target.value) }, options, chosen);
}

/** It steps through the loads of the curve. */
export function loadSlider({ over }, curve, load, choose, beside) {
  const { points } = curve;
  const attributes = {
    type: "range",
    name: "step",
    max: points.length - 1,
    value: points.indexOf(nearestPoint(curve, load)),
    "aria-valuetext": number(load),
    oninput: ({ target }) => choose(points[target.value].load),
  };
  return h("label.slider", LOAD_TITLES[over], h("input", attributes), beside);
}

function rowsTable([[first, ...titles], ...rows], named = (words) => words) {
  const figures = titles.map((title, place) => [title, (row) => row[place + 1], "number"]);
  return table([[first, ([words], place) => named(words, place)], ...figures], rows);
}

function fact([label, text]) {
  return h(DOUBTS.includes(label) ? "p.doubt" : "p", h("span.label", `${label}: `), text);
}

/** The answer at one load, and whether to rely on it. */
export function pointAnswer({ sentence, caveat, overloaded }) {
  const words = [h("p.answer", "Predicted: ", sentence), caveat && h("p.answer.doubt", caveat)];
  return h(overloaded ? ".predicted.overloaded" : ".predicted", { role: "status" }, words);
}

/** The point's flags go after the last of the `commands`. */
export function pointFigures({ heading, rows, facts, flags }, commands) {
  const lines = [...commands.slice(0, -1), `${commands.at(-1)} ${flags}`];
  const same = h("p", h("span.label", "The same in a terminal: "), h("code", lines.join(" && ")));
  return h(".figures", h("h3", heading), rowsTable(rows), facts.map(fact), same);
}

/** With an upright line at the load, if the chart reaches that far. */
function marked({ data, layout }, load, { points }) {
  const heights = data.flatMap((trace) => trace.y);
  if (heights.length === 0 || load < points[0].load || load > points.at(-1).load) return { data, layout };
  const floor = layout.yaxis.type === "log" ? Math.min(...heights) : 0;
  const guide = { type: "line", x0: load, x1: load, y0: floor, y1: Math.max(...heights) };
  return { data, layout: { ...layout, shapes: [guide] } };
}

/** `openRun` gets the id of a measured run that is clicked. */
export function curveCharts(curve, load, openRun) {
  const one = ([title, figure]) =>
    h("", h("h3", title.replace(/^(?!p\d)./, capital)), chart(marked(figure, load, curve), title, openRun));
  const notes = curve.notes.map((text) => h("p.label", text));
  return h(".figures", h(".plots", curve.charts.map(one)), notes);
}

/** `hrefOf` gives the address of a run's id, if it has one. */
export function measuredRuns({ measured, measured_rows: rows }, undrawn, hrefOf) {
  const named = (name, id) => (hrefOf(id) ? h("a", { href: hrefOf(id) }, name) : name);
  const none = h("p.label", "No run of this workload was measured on this number of replicas, among the chosen runs.");
  const runs = measured.length > 0 ? rowsTable(rows, (name, place) => named(name, measured[place].id)) : none;
  const reasons = undrawn.map(({ id, name, why }) => h("p", [named(name, id)], ` is on no curve. ${why}`));
  return h(".figures", h("h3", "Measured runs"), runs, reasons);
}
