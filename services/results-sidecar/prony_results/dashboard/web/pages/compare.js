import { chart } from "../chart.js";
import { badge, card, empty, facts, h, heading, link, notice, table, titled } from "../dom.js";
import { dateOf } from "../format.js";
import { hrefOf, nameCell, phaseCell, when } from "./shared.js";

const MOST = 6;
const CHOICES = 10;
const TONES = { changed: "good", inconclusive: "warn" };

const hrefWith = (ids) => `#/compare?jobs=${ids.map(encodeURIComponent)}`;
const without = (ids, place) => ids.filter((_, each) => each !== place);

function toneOf({ changes, result }) {
  if (changes.some((each) => each.verdict === "worse")) return "bad";
  return TONES[result] ?? "plain";
}

/** A row of the terminal's table has a title, both values, the change, its interval, a word and what would settle it. */
function columnsOfPair(pair, rows, job) {
  const byTitle = new Map(rows.map((row) => [row[0], row]));
  const cell = (draw) => (row) => byTitle.has(row[0]) && draw(byTitle.get(row[0]));
  const result = (row) => [badge(row[5], row[5] === "inconclusive" ? "warn" : undefined), h("small", row[6])];
  return [
    [link(hrefOf(job), pair.new), cell((row) => row[2]), "number"],
    ["Change", cell((row) => [row[3], h("small", row[4])]), "number"],
    ["", cell(result)],
  ];
}

function figures({ jobs, pairs, tables }) {
  const bodies = tables.map((rows) => rows.slice(1));
  const rows = [...new Map(bodies.flat().map((row) => [row[0], row])).values()];
  const columns = [
    ["Metric", ([title]) => title],
    [link(hrefOf(jobs[0]), pairs[0].base), (row) => row[1], "number"],
    ...pairs.flatMap((pair, place) => columnsOfPair(pair, bodies[place], jobs[place + 1])),
  ];
  return card(titled("Figures", h("small", "Under each change is its interval.")), table(columns, rows));
}

function differences({ pairs, settings }) {
  const labels = [pairs[0].base, ...pairs.map((pair) => pair.new)];
  const columns = [
    ["Setting", ([name]) => name, "mono.name"],
    ...labels.map((label, place) => [label, ([, values]) => values[place] || "–", "mono"]),
  ];
  const rows = Object.entries(settings);
  const same = h("p.quiet", "They were run with the same settings.");
  return card("Differences in settings", rows.length ? table(columns, rows) : same);
}

function answers(found) {
  const { pairs, missing, answer } = found;
  return [
    (pairs.length > 1 || missing.length > 0) && notice(missing.length ? "warn" : "plain", h("p.answer", answer)),
    pairs.map((pair, place) => notice(toneOf(pair), h("p.answer", pair.answer), facts(...found.facts[place]))),
  ];
}

function chips({ jobs, ids }) {
  function chip(job, place) {
    const base = place ? link(hrefWith([ids[place], ...without(ids, place)]), "Make the base") : badge("base");
    const remove = h("a", { href: hrefWith(without(ids, place)), "aria-label": `Remove ${job.name}` }, "Remove");
    const about = h("", nameCell(job), h("small", dateOf(job.started)));
    return card("", h(".row.apart", about, phaseCell(job)), h(".row", base, remove));
  }

  return jobs.length > 0 && h(".columns", jobs.map(chip));
}

function leftOut({ left_out, ids }) {
  function line({ id, job, reason }) {
    const swap = ids.length === MOST && job && link(hrefWith([...ids.slice(0, -1), id]), "Put it in place of the last");
    return h("p", reason, " ", swap || (job && link(hrefOf(job), "Open it")));
  }

  const onwards = h("p", link(hrefWith(ids), ids.length > 1 ? "Go on without them" : "Choose another"));
  return left_out.length > 0 && notice("warn", h("h3", "Left out"), ...left_out.map(line), onwards);
}

function comparison(found) {
  if (!found.pairs.length) {
    const why = found.answer && notice("bad", h("h3", "They cannot be compared"), found.answer);
    return [leftOut(found), chips(found), why];
  }
  const charts = found.distributions.map((each) => chart(each));
  return [
    leftOut(found),
    chips(found),
    answers(found),
    figures(found),
    differences(found),
    charts.length > 0 && card("Percentiles", h(".columns", charts)),
  ];
}

function choices(view, chosen, { items, total }) {
  function add(job) {
    if (chosen.includes(job.id)) return h("span.quiet", "chosen");
    if (job.kind !== "run" && !job.repeats_of) return link(hrefOf(job), "Its runs");
    const adding = (id, words) =>
      h("a", { href: hrefWith([...chosen, id]), "aria-label": `${words} ${job.name}` }, words);
    const isOfAPoint = job.repeats_of && ![job.id, job.parent].includes(job.repeats_of);
    return [adding(job.id, "Add"), isOfAPoint && h("", adding(job.repeats_of, "Add its set"))];
  }

  const columns = [
    ["Name", nameCell, "name"],
    ["Model", (job) => job.model, "optional"],
    ["Status", phaseCell, "optional"],
    ["Started", (job) => when(job.started), "number"],
    ["", add, "short"],
  ];
  return total ? [table(columns, items), view.pager(total, CHOICES)] : empty("No run matches");
}

function guidance(count) {
  if (count > 1) return "Each against the first. A set of repeats is one side.";
  return count ? "Choose a run to set against this one." : "Choose two runs or more; the first is the base.";
}

export function comparePage(view) {
  const chosen = (view.query.jobs ?? "").split(",").filter(Boolean);

  function askForChoices() {
    const { q, offset, children } = view.query;
    return ["jobs", { q, offset, children, phase: ["Completed", "Failed", "Cancelled"], limit: CHOICES }];
  }

  const filters = h(
    ".row",
    view.searchBox("Search by name, model or endpoint"),
    view.toggle("Runs within sweeps", "children"),
  );
  return [
    heading("Compare", guidance(chosen.length)),
    chosen.length > 0 && view.part(() => ["compare", { job: chosen, partial: true }], comparison),
    chosen.length < MOST &&
      card(
        titled("Add a run", filters),
        view.part(askForChoices, (found) => choices(view, chosen, found)),
      ),
  ];
}
