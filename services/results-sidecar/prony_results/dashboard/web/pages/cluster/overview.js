// From the cluster down to a node pool, a node and a GPU.

import { search } from "../../api.js";
import { badge, bar, card, empty, h, link, table, tiles, unchecked, unknown } from "../../dom.js";
import { number, withUnit } from "../../format.js";
import { clusterHref, NO_POOL } from "./shared.js";

const EVERY_MS = 15_000;
const OF_GPUS = {
  gpu_utilization: "GPU use",
  gpu_memory: "GPU memory",
  gpu_power: "GPU power",
  gpu_temperature: "Temperature",
  gpu_tflops: "TFLOPS",
  ecc_uncorrectable_count: "Uncorrectable ECC errors",
};
const OF_NODES = {
  ...OF_GPUS,
  gpu_temperature: "Hottest GPU",
  cpu_utilization: "CPU",
  memory_utilization: "Memory",
  disk_full: "Fullest disk",
};
const SHORT_TITLES = { ecc_uncorrectable_count: "ECC DBE" };

const known = (amount) => (amount == null ? unknown() : number(amount));
const outOf = (most) => (most == null ? "" : `of ${number(most)}`);
const findingsLink = (namespace) => link(`#/findings${search({ namespace })}`, namespace);
const wasRead = (found, part) => !found.not_read.includes(part);

function figureColumns({ queries }, titles, rows) {
  const column = ([name, title]) => {
    const cell = ({ figures }) => withUnit(figures[name], queries[name].unit);
    return [SHORT_TITLES[name] ?? title, cell, "number"];
  };
  const isPresent = ([name]) => rows.some(({ figures }) => name in figures);
  return Object.entries(titles).filter(isPresent).map(column);
}

/** The rate of uncorrectable errors is left out: it is 0 again five minutes after one. */
function figureTiles({ queries }, figures, titles) {
  const tile = ([name, value]) => {
    const { title, unit } = queries[name] ?? { title: "A call to the API server", unit: "s" };
    return [titles[name] ?? title, withUnit(value, unit)];
  };
  const shown = Object.entries(figures).filter(([name]) => name !== "ecc_uncorrectable");
  return shown.length > 0 && tiles(...shown.map(tile));
}

function gpuWords({ gpus_taken, gpus_unavailable }) {
  if (gpus_taken == null) return "how many are taken was not read";
  const taken = `${number(gpus_taken)} taken`;
  return gpus_unavailable ? `${taken}, ${number(gpus_unavailable)} unavailable` : taken;
}

function counts(group) {
  return tiles(
    ["Nodes ready", known(group.ready), outOf(group.nodes), group.problems.join(", ")],
    ["GPUs free", known(group.gpus_free), outOf(group.gpus), group.gpus > 0 && gpuWords(group)],
    ["Pods", known(group.pods)],
  );
}

function healthCell({ problems, ready }) {
  if (ready == null) return unknown();
  return h(".row", problems.length ? problems.map((each) => badge(each, "bad")) : badge("Ready"));
}

function gpusCell(group) {
  const { gpus, gpus_taken, gpus_unavailable } = group;
  if (gpus == null) return unknown();
  if (gpus === 0) return "none";
  if (gpus_taken == null) return [h("small", `${number(gpus)} in all`), unknown("use not read")];
  const shares = bar([gpus_taken / gpus, "busy"], [gpus_unavailable / gpus, "bad"]);
  return [h("small", `Of ${number(gpus)}, ${gpuWords(group)}`), shares];
}

function groupsCard(view, kind, groups) {
  const columns = [
    ["Name", ({ name }) => link(clusterHref(kind, name), name), "name"],
    ["Health", healthCell],
    kind === "pools" && ["Nodes", (each) => known(each.nodes), "number"],
    ["GPUs", gpusCell],
    ["Pods", (each) => known(each.pods), "number"],
    ...figureColumns(view.about, OF_NODES, groups),
  ];
  const title = kind === "pools" ? "Node pools" : "Nodes";
  return (
    groups.length > 0 &&
    card(
      title,
      view.paged(kind, groups, (rows) => table(columns, rows)),
    )
  );
}

function namespacesCard(view, teams) {
  const ofPods = (key) => (team) => known(team.pods_read ? team[key] : null);
  const columns = [
    ["Namespace", (team) => findingsLink(team.namespace), "name"],
    ["Running", ofPods("running"), "number"],
    ["Pending", ofPods("pending"), "number"],
    ["Restarting", ofPods("restarting"), "number"],
    ["GPUs", (team) => [known(team.gpus), " ", outOf(team.gpu_quota)], "number"],
    ["CPUs requested", (team) => [ofPods("cpu_requested")(team), " ", outOf(team.cpu_quota)], "number"],
  ];
  return (
    teams.length > 0 &&
    card(
      "Namespaces",
      view.paged("namespaces", teams, (rows) => table(columns, rows)),
    )
  );
}

function troubledPodsCard(view, found) {
  const columns = [
    ["Pod", (each) => each.pod, "mono"],
    ["State", (each) => badge(each.state, "warn")],
    ["Restarts", (each) => each.restarts, "number"],
  ];
  const pods = found.troubled_pods;
  const list = pods.length > 0 && view.paged("pods", pods, (rows) => table(columns, rows), 20);
  const gap = !wasRead(found, "pods") && h("p", unknown("Not every namespace's pods were read."));
  return (list || gap) && card("Pending and restarting pods", list, gap);
}

function holdersCard(holders, whyUnknown) {
  const title = "Held by";
  if (holders == null) return card(title, h("p", unknown(`Not known. ${whyUnknown}`)));
  if (holders.length === 0) return card(title, h("p.quiet", "Nobody."));
  const columns = [
    ["Pod", (each) => each.pod, "mono"],
    ["Namespace", (each) => findingsLink(each.namespace)],
    holders.some((each) => each.team) && ["Team", (each) => each.team],
    holders.some((each) => each.gpus) && ["GPUs", (each) => number(each.gpus), "number"],
  ];
  return card(title, table(columns, holders));
}

function holdersCell({ holders }) {
  if (holders == null) return unknown("not known");
  if (holders.length === 0) return h("span.quiet", "nobody");
  const entry = ({ pod, namespace, team }) => h("", pod, h("small", namespace, team && ` · team ${team}`));
  return holders.map(entry);
}

function gpusCard(view, found, node) {
  const gpus = found.gpus.filter((each) => each.node === node.name);
  const columns = [
    ["GPU", ({ gpu }) => link(clusterHref("nodes", node.name, gpu), `GPU ${gpu}`)],
    ["Held by", holdersCell, "wide"],
    ...figureColumns(view.about, OF_GPUS, gpus),
  ];
  if (gpus.length > 0) return card("GPUs", table(columns, gpus));
  if (node.gpus === 0) return card("GPUs", h("p.quiet", "It has none."));
  const why = wasRead(found, "metrics") ? "has none of this node" : "was not read";
  return card("GPUs", h("p", unknown(`Each GPU's figures come from Prometheus, which ${why}.`)));
}

function absent(wasLookedFor, noun) {
  const back = link(clusterHref(), "To the cluster");
  if (wasLookedFor) return card("", empty(`No such ${noun} was found`, back));
  return card("", empty(`This ${noun} was not read`, "The reason is below.", back));
}

function whole(view, found) {
  return [
    counts(found.cluster),
    groupsCard(view, "pools", found.pools),
    namespacesCard(view, found.namespaces),
    troubledPodsCard(view, found),
    figureTiles(view.about, { ...found.cluster.figures, ...found.control_plane }, OF_NODES),
  ];
}

function pool(view, found, name) {
  const group = found.pools.find((each) => each.name === name);
  if (!group) return absent(wasRead(found, "nodes"), "pool");
  const nodes = found.nodes.filter((each) => (each.pool || NO_POOL) === name);
  return [counts(group), groupsCard(view, "nodes", nodes)];
}

function node(view, found, name) {
  const group = found.nodes.find((each) => each.name === name);
  if (!group) return absent(wasRead(found, "nodes"), "node");
  const poolName = group.pool || NO_POOL;
  const mayHaveGpus = group.gpus !== 0 || group.holders?.length > 0;
  return [
    h("p", "In the pool ", link(clusterHref("pools", poolName), poolName)),
    counts(group),
    figureTiles(view.about, group.figures, OF_NODES),
    mayHaveGpus && holdersCard(group.holders, "Its pods or their claims were not read."),
    gpusCard(view, found, group),
  ];
}

function gpu(view, found, name, index) {
  const own = found.gpus.find((each) => each.node === name && each.gpu === index);
  if (!own) return absent(wasRead(found, "metrics"), "GPU");
  const why = "Only the GPU exporter can tell which GPU a pod has, and no label of it was read.";
  return [figureTiles(view.about, own.figures, OF_GPUS), holdersCard(own.holders, why)];
}

function overviewPart(view, draw, ...names) {
  const withGaps = (found) => [draw(view, found, ...names), unchecked(found.missing)];
  return view.part(() => "cluster/overview", withGaps, EVERY_MS);
}

export const wholePart = (view) => overviewPart(view, whole);
export const poolPart = (view, name) => overviewPart(view, pool, name);
export const nodePart = (view, name) => overviewPart(view, node, name);
export const gpuPart = (view, name, index) => overviewPart(view, gpu, name, index);
