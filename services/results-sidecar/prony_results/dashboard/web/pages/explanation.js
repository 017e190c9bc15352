// What prony explain says of a run, and what each of its server's pods did.

import { badge, card, facts, h, notice, table, unchecked, unknown } from "../dom.js";
import { capital, number } from "../format.js";
import { track } from "./spans.js";
import { pagedTable, wordedFacts } from "./worded.js";

const share = (value) => `${(100 * value).toFixed(1)}%`;

function finding({ id, title, confidence, evidence, next_step }) {
  const head = h(".row", h("h3", title), h("span.quiet.mono", id), confidence === "thin" && badge("thin evidence"));
  return notice("warn", head, evidence, h("p", h("b", "Next: "), next_step));
}

function findingsCard({ findings, server, caveats }, answer, said) {
  const unsaid = caveats.filter((each) => !said.some((text) => text.includes(each)));
  return card("Findings", answer, findings.map(finding), server && facts(["Server", server]), unchecked(unsaid));
}

/** Each part begins where the one before it ends. */
function shareTable(title, parts) {
  const before = (place) => parts.slice(0, place).reduce((sum, each) => sum + (each.share ?? 0), 0);
  const span = (each, place) => each.ms !== null && track({ start: before(place), length: each.share });
  const timeOf = (each) => (each.ms === null ? unknown("not seen") : `${number(each.ms)} ms · ${share(each.share)}`);
  const columns = [
    [title, (each) => capital(each.title), "part"],
    ["Time", timeOf, "number.part"],
    ["", span],
  ];
  return h(".dense", table(columns, parts));
}

const stage = ({ title, ms, parts, text }) => [shareTable(`${title}: ${number(ms)} ms`, parts), h("small", text)];

function timeCard({ breakdown }) {
  return breakdown.length > 0 && card("Where the time of a mean request goes", breakdown.map(stage));
}

function replicasCard(view, { title, rows, events, notes }) {
  const told = view.paged("events", events, (some) => some.length > 0 && notice("warn", ...some), 10);
  return card(title, pagedTable(view, "replicas", rows), told, h("small", notes.join(" ")));
}

function gpuCard({ gpu_facts, efficiency }) {
  const advice = efficiency?.unknown.length > 0 && h("small", "The flags are those of prony explain and prony report.");
  return gpu_facts.length > 0 && card("How well the GPU is used", wordedFacts(gpu_facts), advice);
}

function kernelsCard({ kernels, kernel_classes, ncu_command }) {
  const classes = kernel_classes.length > 0 && shareTable("Class", kernel_classes);
  const command = ncu_command && facts(["Command", h("span.mono", ncu_command)]);
  return kernels && card("Kernels", h("p", kernels), classes, command);
}

/** `said` are the texts that the page shows elsewhere. */
export function explanation(view, found, said) {
  return [
    h(".columns", findingsCard(found, h("p.answer", found.answer), said), timeCard(found)),
    found.replicas && replicasCard(view, found.replicas),
    gpuCard(found),
    kernelsCard(found),
  ];
}

function pointCard({ place, label, findings, breakdown }) {
  return card([place, label].filter(Boolean).join(": "), findings.map(finding), breakdown.map(stage));
}

/** Of a sweep or a search, by the runs on both sides of its knee or its answer. */
export function seriesExplanation(found) {
  const whole = findingsCard({ ...found, findings: [] }, h("p", found.answer), []);
  return [whole, h(".columns.broad", found.points.map(pointCard))];
}
