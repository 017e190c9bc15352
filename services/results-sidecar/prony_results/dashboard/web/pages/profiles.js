import { search } from "../api.js";
import { chart } from "../chart.js";
import { badge, bar, card, empty, h, heading, link, notice, table, tiles, unchecked } from "../dom.js";
import { count, number, withUnit } from "../format.js";

const METRICS = { smThroughput: "Compute", memoryThroughput: "Memory", dramThroughput: "DRAM", l2Throughput: "L2", achievedOccupancy: "Occupancy" };
const PAGE = 50;
const metricColumns = (metricsOf) => Object.entries(METRICS).map(([key, title]) => [title, (row) => withUnit(metricsOf(row)[key], "%"), "number"]);

const listing = (view) => view.part(() => ["profiles", { offset: view.query.offset, limit: PAGE }], ({ items, total, not_checked }) => [
  card("", items.length ? table([
    ["Name", ({ name, namespace, image }) => [link(`#/profiles/${encodeURIComponent(name)}${search({ namespace })}`, name), h("small", [namespace, image].filter(Boolean).join(" · "))], "name"],
    ["Class", ({ profile }) => badge(profile.boundType)], ["GPU", ({ profile }) => profile.device], ["Kernels", ({ profile }) => number(profile.kernelCount), "number"],
    ...metricColumns(({ profile }) => profile.metrics),
  ], items) : empty("No profiles yet", h("code", view.about.has_namespaces ? "prony kube experiment --help" : "prony ncu run -- PROGRAM")), view.pager(total, PAGE)),
  unchecked(not_checked),
], 15_000);

const detail = ({ name, namespace, image, profile, labels, charts }) => [
  heading(name, [namespace, image, profile.device, count(profile.kernelCount, "kernel"), `${number(profile.launches)} launched`].filter(Boolean).join(" · "), badge(profile.boundType)),
  profile.reason && notice("busy", h("p.answer", profile.reason)),
  profile.problems.map((each) => notice("warn", each.message, each.fix)),
  tiles(...Object.entries(METRICS).map(([key, title]) => key in profile.metrics && [title, number(profile.metrics[key]), "% of the peak"])),
  charts.length > 0 && h(".columns", charts.map((each, place) => card(["Where the time goes", "Compute against memory"][place], chart(each)))),
  labels.length > 0 && card("Kernels", table([
    ["#", (_, place) => place + 1, "short"],
    ["Kernel", (each, place) => [h("b.mono", { title: each.name }, labels[place]), h("small", each.nextStep)], "name"],
    ["Class", (each) => badge(each.boundType)],
    ["Time", (each) => [h("small", withUnit(100 * each.timeShare, "%")), bar([each.timeShare, "busy"])]],
    ["Launches", (each) => number(each.launches), "number"], ...metricColumns((each) => each.metrics), ["Limited by", (each) => each.occupancyLimiter],
  ], profile.kernels)),
];

export const profilesPage = (view, name) => (name
  ? view.part(() => [`profiles/${encodeURIComponent(name)}`, view.query], detail)
  : [heading("Profiles", "What Nsight Compute measured of each workload's CUDA kernels."), listing(view)]);
