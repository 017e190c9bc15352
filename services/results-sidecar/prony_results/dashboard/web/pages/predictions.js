// The saved models, and a model's predicted curves beside the runs of a sweep, a search or a fit.

import { search } from "../api.js";
import { curveCharts, loadSlider, measuredRuns, pointAnswer, pointFigures, workloadChoice } from "../curves.js";
import { card, empty, h, heading, link, notice, table } from "../dom.js";
import { count } from "../format.js";
import { hrefOf } from "./shared.js";

const PAGE = 50;
const ASK_AGAIN_MS = 500;
const ABOUT = "What a model of the server expects at other loads and on other numbers of replicas.";

const whileWorking = ({ state }) => (state === "working" ? ASK_AGAIN_MS : 0);
const runHref = (id) => `#/jobs/${id}`;
const modelHref = (model, job) => `#/predictions${job ? `/${job.id}` : ""}${search({ model })}`;
const working = (words) => h(".stack", h("p.quiet", { role: "status" }, words), h(".loading"));

function openRun(id) {
  location.hash = runHref(id);
}

/** With a `job`, each model leads to its curves beside that job's runs. */
function savedModels(view, job, ifNone) {
  const columns = [
    ["Saved model", (each) => link(modelHref(each.name, job ?? each.job), each.name), "name"],
    ["In the folder of", (each) => each.job && link(hrefOf(each.job), each.job.name), "name"],
  ];
  const title = job ? "Or draw its runs beside a saved model" : "";
  const draw = ({ items, total }) => (total > 0 ? card(title, table(columns, items), view.pager(total, PAGE)) : ifNone);
  return view.part(() => ["models", { limit: PAGE, offset: view.query.offset }], draw);
}

function listPage(view) {
  const toSweeps = h("p", "Or open a ", link("#/sweeps", "sweep or a search"), ", and choose Predictions.");
  const none = card("", empty("No model is saved here", "prony fit --url URL makes one.", toSweeps));
  return [heading("Predictions", ABOUT), savedModels(view, null, none)];
}

function offerToFit(view, job) {
  const cost = "A fit keeps one core busy for some seconds. Wait if a benchmark is running on this machine.";
  const words = `Fit a model to its ${count(job.runs, "run")}`;
  const fit = h("button.primary", { onclick: () => view.set({ fit: "true" }) }, words);
  return [card("", empty("This job has no saved model", cost, fit)), savedModels(view, job)];
}

function numberBox(view, key, value, attributes) {
  const onchange = ({ target }) => target.reportValidity() && view.set({ [key]: target.value });
  return h("input", { type: "number", id: key, value, onchange, ...attributes });
}

function controls(view, { workloads, curve, most_replicas: mostReplicas }, load) {
  const place = Number(view.query.workload ?? 0);
  const workload = workloads[place];
  const replicas = view.query.replicas ?? workload?.replicas;
  const steps = workload?.over === "rate" ? { min: 0.0001, step: "any" } : { min: 1 };
  const box = numberBox(view, "load", load, { "aria-label": "Load", ...steps });
  const slide = (chosen) => view.set({ load: String(chosen) }, { typing: true });
  return h(
    ".controls",
    workloadChoice(workloads, place, (chosen) => view.set({ workload: chosen, load: "", replicas: "" })),
    h("label", "Replicas", numberBox(view, "replicas", replicas, { min: 1, max: mostReplicas })),
    curve && loadSlider(workload, curve, load, slide, box),
  );
}

/** A load that is not on the curve is asked for. */
function atLoad(view, question, { curve }, load, draw) {
  const known = curve.points.find((point) => point.load === load);
  if (known) return draw(known);
  const drawAnswer = ({ state, reason, point }) => {
    if (state === "refused") return notice("bad", reason);
    return point ? draw(point) : h("p.quiet", { role: "status" }, "Predicting this load…");
  };
  return view.part(() => ["predictions/point", { ...question(), load: view.query.load }], drawAnswer, whileWorking);
}

function curves(view, question, answer) {
  const { state, reason, workloads, curve, undrawn, commands } = answer;
  const load = Number(view.query.load ?? curve?.usual);
  const top = workloads.length > 0 && controls(view, answer, load);
  if (state === "refused") return h(".curves", top, notice("bad", reason));
  if (!curve) return h(".curves", top, working(top ? "Simulating the loads…" : "Making the model ready…"));
  const figures = (point) => card("", pointFigures(point, commands));
  return h(
    ".curves",
    top,
    atLoad(view, question, answer, load, pointAnswer),
    card("", curveCharts(curve, load, openRun)),
    atLoad(view, question, answer, load, figures),
    card("", measuredRuns(curve, undrawn, runHref)),
  );
}

export function predictionsPage(view, id) {
  if (!id && !view.query.model) return listPage(view);
  const question = () => {
    const { model, fit, workload, replicas } = view.query;
    return { job: id, model, fit, workload, replicas };
  };
  const draw = (answer) => {
    const { job, state } = answer;
    const title = `Predictions: ${job?.name ?? view.query.model}`;
    const named = job && view.query.model ? ` The model is ${view.query.model}.` : "";
    const source = job ? named : " No runs are chosen: to draw some beside it, open a sweep and choose Predictions.";
    const top = h(".row.apart", heading(title, ABOUT + source), job && link(hrefOf(job), "What was measured"));
    return [top, state === "unfitted" ? offerToFit(view, job) : curves(view, question, answer)];
  };
  return view.part(() => ["predictions", question()], draw, whileWorking);
}
