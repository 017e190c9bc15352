// Kernel profiles: the list, and one from Nsight Compute or from a server's trace.

import { search } from "../api.js";
import { chart } from "../chart.js";
import { badge, bar, card, empty, facts, h, heading, link, notice, table, tiles, unchecked, unknown } from "../dom.js";
import { capital, count, number, withUnit } from "../format.js";

const EVERY_MS = 15_000;
const PAGE = 50;
const METRICS = {
  smThroughput: "Compute",
  memoryThroughput: "Memory",
  dramThroughput: "DRAM",
  l2Throughput: "L2",
  achievedOccupancy: "Occupancy",
};
const CLASSES = {
  gemm: "GEMM",
  attention: "attention",
  moe: "MoE",
  communication: "communication",
  small: "small kernels",
  other: "other",
};
const TIMES = {
  busy_us: "Busy",
  idle_us: "Idle",
  cpu_wait_us: "Waiting for the CPU",
  communication_wait_us: "Only communicating",
};
const CHART_TITLES = ["Where the time goes", "Compute against memory"];

const time = (us) => (us >= 1000 ? withUnit(us / 1000, "ms") : withUnit(us, "µs"));
const share = (part) => [h("small", withUnit(100 * part, "%")), bar([part, "busy"])];
const joined = (...words) => words.filter(Boolean).join(" · ");
const chartCards = (charts) => charts.map((each, place) => card(CHART_TITLES[place], chart(each)));

/** Only those that some row has. */
function metricColumns(rows, metricsOf) {
  const column = ([key, title]) => [title, (row) => withUnit(metricsOf(row)[key], "%"), "number"];
  const isPresent = ([key]) => rows.some((row) => key in metricsOf(row));
  return Object.entries(METRICS).filter(isPresent).map(column);
}

function states(profile) {
  const fault = profile.problems[0]?.reason === "Damaged" ? "damaged" : "incomplete";
  const kind = profile.trace ? "trace" : profile.boundType;
  return h(".row", profile.launches > 0 && badge(kind), !profile.complete && badge(fault, "bad"));
}

function nameCell({ name, namespace, image }) {
  const href = `#/profiles/${encodeURIComponent(name)}${search({ namespace })}`;
  return [link(href, name), h("small", joined(namespace, image))];
}

function noProfiles(view, gaps) {
  if (gaps.length > 0) return empty("No profile is in what could be read");
  const title = "No profiles yet";
  if (view.about.has_namespaces) return empty(title, h("code", "prony kube experiment --help"));
  const commands = ["ncu run -- PROGRAM", "ncu import FILE --artifact-dir DIR", "kernels TRACE --artifact-dir DIR"];
  const where = "Make one in a new folder DIR, inside the one that is served:";
  return empty(title, where, ...commands.map((each) => h("code", `prony ${each}`)));
}

function listing(view, { items, total, not_checked }) {
  const columns = [
    ["Name", nameCell, "name"],
    ["Class", ({ profile }) => states(profile)],
    ["GPU", ({ profile }) => profile.device],
    ["Kernels", ({ profile }) => number(profile.kernelCount || null), "number"],
    ["Time", ({ profile }) => time(profile.durationUs), "number"],
    ...metricColumns(items, ({ profile }) => profile.metrics),
  ];
  const list = total > 0 ? table(columns, items) : noProfiles(view, not_checked);
  return [card("", list, view.pager(total, PAGE)), unchecked(not_checked)];
}

function kernelsCard(view, { profile, labels, stored_kernels }, kernels, columns) {
  const first = Number(view.query.offset ?? 0) + 1;
  const name = (each, place) => [h("b.mono", { title: each.name }, labels[place]), h("small", each.nextStep)];
  const all = [["#", (_, place) => first + place, "short"], ["Kernel", name, "name"], ...columns];
  const kept = `Only the longest ${number(stored_kernels)} of its ${number(profile.kernelCount)} kernels are stored here.`;
  const note = stored_kernels < profile.kernelCount && h("p.quiet", kept);
  return stored_kernels > 0 && card("Kernels", table(all, kernels), view.pager(stored_kernels, PAGE), note);
}

function classesCard(trace) {
  const phaseColumn = ([phase, { steps, classes }]) => {
    return [`${capital(phase)}, ${count(steps, "step")}`, ([name]) => time(classes[name]), "number"];
  };
  const columns = [
    ["Class", ([name]) => CLASSES[name]],
    ["Share", ([, us]) => share(us / trace.kernel_us)],
    ["Time", ([, us]) => time(us), "number"],
    ...Object.entries(trace.server ? trace.phases : {}).map(phaseColumn),
  ];
  const rows = Object.entries(trace.classes).filter(([, us]) => us);
  return card("Classes", table(columns, rows));
}

function ranksCard(view, ranks) {
  const columns = [
    ["GPU", (each) => each.name],
    ["Computing", (each) => time(each.busy_us - each.communication_wait_us), "number"],
    ["Communicating", (each) => time(each.communication_wait_us), "number"],
    ["Idle", (each) => time(each.idle_us), "number"],
  ];
  return (
    ranks.length > 1 &&
    card(
      "GPUs",
      view.paged("ranks", ranks, (rows) => table(columns, rows), 16),
    )
  );
}

function traced(view, found) {
  const { trace } = found.profile;
  const tile = ([key, title]) => {
    if (trace[key] == null) return [title, unknown("not in the trace")];
    return [title, number(100 * found.time_shares[key]), "%", time(trace[key])];
  };
  return [
    tiles(...Object.entries(TIMES).map(tile)),
    h(".columns", classesCard(trace), chartCards(found.charts)),
    ranksCard(view, trace.ranks),
    kernelsCard(view, found, trace.kernels, [
      ["Class", (each) => badge(CLASSES[each.class])],
      ["Share", (each) => share(each.share)],
      ["Time", (each) => time(each.kernel_us), "number"],
      ["Launches", (each) => number(each.launches), "number"],
    ]),
    found.ncu_command && card("To see what bounds the costliest kernel", h("code", found.ncu_command)),
  ];
}

function measured(view, found) {
  const { metrics, kernels } = found.profile;
  const tile = ([key, title]) => key in metrics && [title, number(metrics[key]), "% of the peak"];
  return [
    Object.keys(metrics).length > 0 && tiles(...Object.entries(METRICS).map(tile)),
    found.charts.length > 0 && h(".columns", chartCards(found.charts)),
    kernelsCard(view, found, kernels, [
      ["Class", (each) => badge(each.boundType)],
      ["Share", (each) => share(each.timeShare)],
      ["Time", (each) => time(each.durationUs), "number"],
      ["Launches", (each) => number(each.launches), "number"],
      ...metricColumns(kernels, (each) => each.metrics),
      kernels.some((each) => each.occupancyLimiter) && ["Limited by", (each) => each.occupancyLimiter],
    ]),
  ];
}

function detail(view, found) {
  const { name, namespace, image, profile, answer, notes } = found;
  const launches = profile.launches && `${count(profile.kernelCount, "kernel")} · ${number(profile.launches)} launched`;
  const about = joined(namespace, image, profile.device, launches, profile.durationUs && time(profile.durationUs));
  const isWarning = ([label]) => label === "Warning";
  const others = notes.filter((each) => !isWarning(each));
  return [
    heading(name, about, states(profile)),
    answer && notice("busy", h("p.answer", answer)),
    profile.problems.map((each) => notice("warn", each.message, each.fix)),
    notes.filter(isWarning).map(([, text]) => notice("warn", text)),
    others.length > 0 && card("", facts(...others)),
    profile.trace ? traced(view, found) : measured(view, found),
  ];
}

export function profilesPage(view, name) {
  const page = () => ({ offset: view.query.offset, limit: PAGE });
  if (name) {
    const ask = () => [`profiles/${encodeURIComponent(name)}`, { ...page(), namespace: view.query.namespace }];
    return view.part(ask, (found) => detail(view, found));
  }
  const ask = () => ["profiles", { ...page(), namespace: view.query.namespace }];
  return [
    heading("Profiles", "Each workload's GPU kernels, from Nsight Compute or from a server's trace."),
    view.part(ask, (found) => listing(view, found), EVERY_MS),
  ];
}
