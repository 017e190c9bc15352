// The curves of `prony report`. They were predicted beforehand, so the controls choose among exactly those.

import {
  curveCharts,
  loadSlider,
  measuredRuns,
  nearestPoint,
  pointAnswer,
  pointFigures,
  workloadChoice,
} from "./curves.js";
import { choice, fill, h } from "./dom.js";
import { number } from "./format.js";

const anchorOf = (id) => `run-${id}`;
const hrefOf = (id) => document.getElementById(anchorOf(id)) && `#${encodeURIComponent(anchorOf(id))}`;

function openRun(id) {
  if (hrefOf(id)) location.hash = hrefOf(id);
}

/** A run's section may be closed. */
function openLinkedRun() {
  document.querySelector("details:target")?.setAttribute("open", "");
}

/** The URL holds what is chosen, under names that end in `suffix`. */
function showCurves(element, grid, suffix) {
  const chosen = (key) => Number(new URLSearchParams(location.search).get(key + suffix));

  function choose(changes) {
    const url = new URL(location.href);
    for (const [key, value] of Object.entries(changes)) url.searchParams.set(key + suffix, value);
    history.replaceState(null, "", url);
    showCurves(element, grid, suffix);
  }

  const place = grid.workloads[chosen("workload")] ? chosen("workload") : 0;
  const workload = grid.workloads[place];
  const on = (replicas) => grid.curves[place].find((each) => each.replicas === replicas);
  const curve = on(chosen("replicas")) ?? on(workload.replicas);
  const point = nearestPoint(curve, chosen("load") || curve.usual);
  const counts = grid.curves[place].map(({ replicas }) => replicas);
  const onchange = ({ target }) => choose({ replicas: target.value });
  const controls = [
    workloadChoice(grid.workloads, place, (value) => choose({ workload: value, load: "", replicas: "" })),
    choice("Replicas", { name: "replicas", onchange }, counts, curve.replicas),
    loadSlider(workload, curve, point.load, (load) => choose({ load }), h("b", number(point.load))),
  ];
  fill(
    element,
    h(".controls", controls),
    pointAnswer(point),
    curveCharts(curve, point.load, openRun),
    pointFigures(point, grid.commands),
    measuredRuns(curve, grid.undrawn, hrefOf),
  );
}

export function showStoredCurves() {
  for (const [place, source] of document.querySelectorAll(".curves > script").entries()) {
    showCurves(source.parentElement, JSON.parse(source.textContent), place ? `${place + 1}` : "");
  }
  addEventListener("hashchange", openLinkedRun);
}
