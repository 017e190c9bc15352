import { search } from "../api.js";
import { badge, bar, card, empty, h, heading, link, table, titled } from "../dom.js";
import { capital, count, dateOf, number, percent, withUnit } from "../format.js";
import { hrefOf, statusBadge, warningBadge } from "./shared.js";
import { intervalWords, metricControls, metricOf, sideId } from "./trend.js";

const BOARDS = 10;
const RANKS = 10;
const RANKS_OF_ONE_BOARD = 50;

function leftOut(reasons, lead, jobsQuery) {
  const words = reasons.map(({ runs, words }) => `${count(runs, "run")} ${words}`).join("; ");
  const jobs = link(`#/jobs${search({ ...jobsQuery, children: true })}`, "See them in Jobs");
  return reasons.length > 0 && h("p.quiet", `${lead}: ${words}. `, jobs);
}

/** Runs that were made in one folder have one name, so the date and the id tell them apart. */
function runCell({ job, repeats, place }) {
  const state = job.imported && [" ", statusBadge(job)];
  const verdict = job.verdict === "client-limited" && [" ", badge(job.verdict)];
  const where = [job.namespace, job.endpoint, repeats && count(repeats.count, "repeat")].filter(Boolean).join(" · ");
  const when = `${dateOf(job.started)} · ${job.id.slice(0, 6)}`;
  const about = [when, where, job.warning].map((words) => words && h("small", words));
  return [h("b", `${place}. `), link(hrefOf(job), job.name), state, verdict, warningBadge(job), about];
}

function ranksTable(ranks, measure) {
  const most = Math.max(...ranks.map(({ value }) => value));
  const isBest = ({ place }) => place === 1 && measure.better !== "neither";

  function valueCell({ value, repeats }) {
    return [h("b", withUnit(value, measure.unit)), repeats && h("small", intervalWords(repeats, measure.unit))];
  }

  const columns = [
    ["Run", runCell, "name"],
    ["", (rank) => bar([rank.value / most, isBest(rank) ? "busy" : "plain"]), "wide.optional"],
    [capital(measure.title), valueCell, "number.short"],
    ["Against the first", (rank) => rank.place > 1 && percent(rank.against_first), "number.short.optional"],
  ];
  return table(columns, ranks);
}

function board(view, { workload, workload_id, runs, ranks, total, left_out }, measure) {
  const { metric, statistic } = view.query;
  const compare = ranks.length > 1 && link(`#/compare?jobs=${ranks.slice(0, 3).map(sideId)}`, "Compare the top →");
  const alone = `#/leaderboard${search({ metric, statistic, workload: workload_id })}`;
  const rest = total > ranks.length && link(alone, `These are ${ranks.length} of ${number(total)}. Show all →`);
  return card(
    titled(workload, h(".row", h("span.quiet", count(runs, "run")), compare)),
    ranksTable(ranks, measure),
    view.query.workload ? view.pager(total, RANKS_OF_ONE_BOARD, "skip") : rest,
    leftOut(left_out, "Not ranked", { workload: workload_id }),
  );
}

function boards(view, { items, total, measure, direction, left_out }) {
  const runsOf = (reasons) => reasons.reduce((sum, { runs }) => sum + runs, 0);
  const areAllOnBoards = runsOf(left_out) === runsOf(items.flatMap((each) => each.left_out));
  const { model, workload } = view.query;
  return [
    h("p.answer", `${capital(measure.title)}. ${direction}`),
    items.map((each) => board(view, each, measure)),
    !total && card("", empty("Nothing to rank", "No run that passed has this metric.")),
    view.pager(total, BOARDS),
    !areAllOnBoards && leftOut(left_out, "Not ranked, in all workloads", { model, workload }),
  ];
}

function controls(view, totals) {
  const { metric, statistic, workload } = view.query;
  const all = workload && link(`#/leaderboard${search({ metric, statistic })}`, "All workloads");
  return h(".row", metricControls(view, totals), all);
}

export function leaderboardPage(view) {
  function ask() {
    const { model, workload, offset, skip } = view.query;
    const top = workload ? RANKS_OF_ONE_BOARD : RANKS;
    return ["leaderboard", { metric: metricOf(view), model, workload, offset, limit: BOARDS, skip, top }];
  }

  return [
    heading("Leaderboard", "Runs that passed, ranked only against those of the same workload."),
    view.part(
      () => "totals",
      (totals) => controls(view, totals),
    ),
    view.part(ask, (found) => boards(view, found), 15_000),
  ];
}
