import { search } from "../api.js";
import { chart } from "../chart.js";
import { badge, bar, card, empty, h, heading, link, notice, table, tiles, unchecked } from "../dom.js";
import { capital, count, number, withUnit } from "../format.js";

const METRICS = { smThroughput: "Compute", memoryThroughput: "Memory", dramThroughput: "DRAM", l2Throughput: "L2", achievedOccupancy: "Occupancy" };
const PAGE = 50;
const metricColumns = (metricsOf) => Object.entries(METRICS).map(([key, title]) => [title, (row) => withUnit(metricsOf(row)[key], "%"), "number"]);
const CLASSES = { gemm: "GEMM", attention: "attention", moe: "MoE", communication: "communication", small: "small kernels", other: "other" };
const time = (microseconds) => (microseconds >= 1000 ? withUnit(microseconds / 1000, "ms") : withUnit(microseconds, "µs"));
const share = (part) => [h("small", withUnit(100 * part, "%")), bar([part, "busy"])];
const states = (profile) => [
  profile.launches > 0 && badge(profile.trace ? "trace" : profile.boundType),
  !profile.complete && badge(profile.problems[0]?.reason === "Damaged" ? "damaged" : "incomplete", "bad"),
];

const listing = (view) => view.part(() => ["profiles", { offset: view.query.offset, limit: PAGE }], ({ items, total, not_checked }) => [
  card("", items.length ? table([
    ["Name", ({ name, namespace, image }) => [link(`#/profiles/${encodeURIComponent(name)}${search({ namespace })}`, name), h("small", [namespace, image].filter(Boolean).join(" · "))], "name"],
    ["Class", ({ profile }) => states(profile)], ["GPU", ({ profile }) => profile.device], ["Kernels", ({ profile }) => number(profile.kernelCount || null), "number"],
    ["Time", ({ profile }) => time(profile.durationUs), "number"], ...metricColumns(({ profile }) => profile.metrics),
  ], items) : empty("No profiles yet", h("code", view.about.has_namespaces ? "prony kube experiment --help" : "prony ncu run -- PROGRAM"), h("code", "prony kernels TRACE --artifact-dir DIR")), view.pager(total, PAGE)),
  unchecked(not_checked),
], 15_000);

function traced({ profile: { trace }, labels, charts, ncu_command }) {
  const serving = trace.busy_us + trace.copy_us + trace.idle_us;
  const tile = (title, part) => part != null && [title, number((100 * part) / serving), "%", time(part)];
  const left = [[trace.stray_us, "between a stray kernel and the rest"], [trace.no_requests_us, "between steps, taken as waiting for requests"]];
  return [
    trace.warnings.length > 0 && notice("warn", ...trace.warnings),
    tiles(tile("Busy", trace.busy_us), tile("Idle", trace.idle_us), tile("Waiting for the CPU", trace.cpu_wait_us), tile("Only communicating", trace.communication_wait_us)),
    h(".columns",
      card("Classes", table([
        ["Class", ([name]) => CLASSES[name]], ["Share", ([, part]) => share(part / trace.kernel_us)], ["Time", ([, part]) => time(part), "number"],
        ...Object.entries(trace.server ? trace.phases : {}).map(([phase, { steps, classes }]) => [`${capital(phase)}, ${count(steps, "step")}`, ([name]) => time(classes[name]), "number"]),
      ], Object.entries(trace.classes).filter(([, part]) => part)), left.map(([part, why]) => part > 0 && h("p.quiet", `Not counted: ${time(part)} ${why}.`))),
      charts.map((each) => card("Where the time goes", chart(each)))),
    trace.ranks.length > 1 && card("GPUs", table([
      ["GPU", (each) => each.name], ["Computing", (each) => time(each.busy_us - each.communication_wait_us), "number"],
      ["Communicating", (each) => time(each.communication_wait_us), "number"], ["Idle", (each) => time(each.idle_us), "number"],
    ], trace.ranks)),
    card("Kernels", table([
      ["#", (_, place) => place + 1, "short"], ["Kernel", (each, place) => h("b.mono", { title: each.name }, labels[place]), "name"],
      ["Class", (each) => badge(CLASSES[each.class])], ["Share", (each) => share(each.share)],
      ["Time", (each) => time(each.kernel_us), "number"], ["Launches", (each) => number(each.launches), "number"],
    ], trace.kernels)),
    ncu_command && card("To see what bounds the costliest kernel", h("code", ncu_command)),
  ];
}

const measured = ({ profile, labels, charts }) => [
  tiles(...Object.entries(METRICS).map(([key, title]) => key in profile.metrics && [title, number(profile.metrics[key]), "% of the peak"])),
  charts.length > 0 && h(".columns", charts.map((each, place) => card(["Where the time goes", "Compute against memory"][place], chart(each)))),
  labels.length > 0 && card("Kernels", table([
    ["#", (_, place) => place + 1, "short"],
    ["Kernel", (each, place) => [h("b.mono", { title: each.name }, labels[place]), h("small", each.nextStep)], "name"],
    ["Class", (each) => badge(each.boundType)],
    ["Share", (each) => share(each.timeShare)], ["Time", (each) => time(each.durationUs), "number"],
    ["Launches", (each) => number(each.launches), "number"], ...metricColumns((each) => each.metrics), ["Limited by", (each) => each.occupancyLimiter],
  ], profile.kernels)),
];

function detail(found) {
  const { name, namespace, image, profile } = found;
  return [
    heading(name, [namespace, image, profile.device, profile.launches && `${count(profile.kernelCount, "kernel")} · ${number(profile.launches)} launched`, profile.durationUs && time(profile.durationUs)].filter(Boolean).join(" · "), states(profile)),
    profile.reason && notice("busy", h("p.answer", profile.reason)),
    profile.problems.map((each) => notice("warn", each.message, each.fix)),
    profile.trace ? traced(found) : measured(found),
  ];
}

export const profilesPage = (view, name) => (name
  ? view.part(() => [`profiles/${encodeURIComponent(name)}`, view.query], detail)
  : [heading("Profiles", "Each workload's GPU kernels, from Nsight Compute or from a server's trace."), listing(view)]);
