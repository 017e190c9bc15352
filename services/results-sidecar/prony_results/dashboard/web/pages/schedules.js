import { badge, card, empty, facts, h, heading, link, notice, table, titled, unchecked, unknown } from "../dom.js";
import { dateOf, number } from "../format.js";
import { resultBadge, scheduleHref } from "./baseline.js";
import { when } from "./shared.js";

const SCHEDULES = 10;
const JOBS = 5;
const JOBS_OF_ONE_SCHEDULE = 50;

const jobLink = (id, name) => link(`#/jobs/${encodeURIComponent(id)}`, name);

function stateBadge({ facts: own, is_deleted }) {
  if (!own) return is_deleted ? badge("Deleted") : unknown();
  if (own.is_ready === false) return badge(own.state, "bad");
  return badge(own.state);
}

function triggerWords({ cron, time_zone, rollout }) {
  return [cron && h("", h("code", cron), ` in ${time_zone}`), rollout && h("", `After each rollout of ${rollout}`)];
}

function nextRunWords({ next_run, state, rollout }) {
  if (next_run) return dateOf(next_run);
  if (state === "Suspended") return "None while it is suspended";
  return rollout && state !== "SpecInvalid" ? "After the next rollout" : unknown("not planned");
}

function baselineWords({ state, words, id, name }) {
  if (state === "found") return [jobLink(id, name), h("small", words)];
  return state === "not read" ? [unknown(), h("small", words)] : words;
}

function about({ facts: own, is_deleted, baseline }) {
  if (is_deleted) return h("p.quiet", "The cluster no longer has this schedule. Its stored results stay.");
  if (!own) return facts(["Trigger", unknown()], ["Next run", unknown()], ["Baseline", unknown()]);
  return [
    own.message && notice(own.is_ready === false ? "bad" : "plain", own.message),
    facts(
      ["Trigger", triggerWords(own)],
      ["Last run", own.last_run ? dateOf(own.last_run) : "None yet"],
      ["Next run", nextRunWords(own)],
      own.fail_on.length > 0 && ["Fails on", h("code", own.fail_on.join(", "))],
      ["Baseline", baselineWords(baseline)],
    ),
  ];
}

function verdictCell(job) {
  if (job.comparison) return [resultBadge(job.comparison), job.comparison.run && h("small", job.comparison.baseline)];
  return job.outcome && h("span.quiet", "not compared");
}

function jobsTable({ jobs, baseline }) {
  function nameCell({ id, name, is_listed, created }) {
    return [
      is_listed ? jobLink(id, name) : name,
      id === baseline.id && [" ", badge("baseline")],
      h("small", when(created)),
    ];
  }

  const columns = [
    ["Job", nameCell, "short"],
    ["Outcome", (job) => badge(job.outcome || job.phase), "short"],
    ["Against its baseline", verdictCell, "short"],
    ["", (job) => job.comparison?.answer ?? job.reason, "name.optional"],
  ];
  return jobs.length > 0 && table(columns, jobs);
}

function scheduleCard(view, schedule) {
  const { namespace, name, jobs, total } = schedule;
  const words = `These are ${jobs.length} of ${number(total)} jobs. Show all →`;
  const rest = total > jobs.length && link(scheduleHref(namespace, name), words);
  return card(
    titled(name, h(".row", h("span.quiet", namespace), stateBadge(schedule))),
    about(schedule),
    jobsTable(schedule),
    view.query.name ? view.pager(total, JOBS_OF_ONE_SCHEDULE, "skip") : rest,
  );
}

function schedules(view, { items, total, not_checked }) {
  const advice = "A BenchmarkSchedule runs a benchmark by the clock or after each rollout.";
  const none = view.query.name ? empty("There is no such schedule") : empty("No schedules", advice);
  return [
    unchecked(not_checked),
    items.map((schedule) => scheduleCard(view, schedule)),
    !total && !not_checked.length && card("", none),
    view.pager(total, SCHEDULES),
  ];
}

export function schedulesPage(view) {
  function ask() {
    const { namespace, name, offset, skip } = view.query;
    return ["schedules", { namespace, name, offset, limit: SCHEDULES, skip, top: name ? JOBS_OF_ONE_SCHEDULE : JOBS }];
  }

  const all = view.query.name && link("#/schedules", "All schedules");
  return [
    heading("Schedules", "Benchmarks that run by themselves, and how each compared with its baseline.", all),
    view.part(ask, (found) => schedules(view, found), 10_000),
  ];
}
