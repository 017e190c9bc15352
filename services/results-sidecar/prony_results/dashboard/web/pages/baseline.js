// A stored benchmark against its baseline, as the operator judged it then.

import { search } from "../api.js";
import { badge, card, facts, h, link, table, titled, unknown } from "../dom.js";
import { count, dateOf, withUnit } from "../format.js";
import { hrefOf } from "./shared.js";

const TONES = { passed: "good", regressed: "bad", inconclusive: "warn", unknown: "warn" };

export const resultBadge = ({ result }) => badge(result, TONES[result] ?? "plain");
export const scheduleHref = (namespace, name) => `#/schedules${search({ namespace, name })}`;

function baselineWords({ comparison, baseline }, job) {
  if (!baseline) return [`${comparison.baseline} (${comparison.run}) `, unknown("is no longer stored")];
  const compare =
    (job.kind === "run" || job.repeats_of) && link(`#/compare?jobs=${baseline.id},${job.id}`, "Compare →");
  return [link(hrefOf(baseline), baseline.name), ` of ${dateOf(baseline.started)} `, compare];
}

function changesTable(changes, metrics) {
  function titleCell({ metric, statistic }) {
    return [metrics[metric]?.title ?? metric, " ", statistic !== "avg" && h("span.quiet", statistic)];
  }

  const columns = [
    ["Metric", titleCell],
    ["Baseline", ({ base, unit }) => withUnit(base, unit), "number"],
    ["This run", (change) => withUnit(change.new, change.unit), "number"],
    ["", ({ verdict }) => (verdict === "unknown" ? badge("inconclusive", "warn") : badge(verdict))],
  ];
  return changes.length > 0 && table(columns, changes);
}

function checksTable(checks) {
  const columns = [
    ["Limit", ({ name, detail }) => [h(".mono", name), h("small", detail)], "name"],
    ["", ({ status }) => (status === "warn" ? badge("inconclusive", "warn") : badge(status)), "short"],
  ];
  return checks.length > 0 && table(columns, checks);
}

function drawBaseline(found, job, metrics) {
  const { comparison, compared_jobs } = found;
  return card(
    titled("Baseline", comparison && resultBadge(comparison)),
    comparison && h("p", comparison.answer),
    facts(
      comparison?.run && ["Compared with", baselineWords(found, job)],
      job.schedule && ["Schedule", link(scheduleHref(job.namespace, job.schedule), job.schedule)],
      compared_jobs > 0 && ["The baseline of", count(compared_jobs, "stored job")],
      job.pinned && ["Pinned", "It is kept until it is unpinned."],
    ),
    comparison && [checksTable(comparison.checks), changesTable(comparison.changes, metrics)],
  );
}

export function baselineCard(view, job) {
  if (!(job.comparison || job.schedule || job.pinned)) return null;
  const ask = () => `jobs/${encodeURIComponent(job.id)}/baseline`;
  return view.part(ask, (found) => drawBaseline(found, job, view.about.metrics));
}
