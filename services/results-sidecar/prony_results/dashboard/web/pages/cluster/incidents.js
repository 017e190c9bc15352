// The Xids and other kernel events of the cluster, a node or a GPU.

import { badge, card, h, link, table, unchecked } from "../../dom.js";
import { count, number } from "../../format.js";
import { when } from "../shared.js";
import { clusterHref } from "./shared.js";

const EVERY_MS = 15_000;
const PAGE = 20;
const TONES = { critical: "bad", warning: "warn" };

const nodeLink = (node) => link(clusterHref("nodes", node), node);
const eventBadge = ({ kind, code, severity }) =>
  badge(`${kind.replace("xid", "Xid")} ${code}`, TONES[severity] ?? "plain");
const COLUMNS = [
  ["When", (each) => when(each.time), "short"],
  ["Node", (each) => [nodeLink(each.node), h("small", each.incident.device)]],
  ["Event", (each) => eventBadge(each.incident)],
  ["Meaning", (each) => each.incident.meaning, "wide"],
  ["Action", (each) => each.incident.action, "wide"],
];

function unwatchedNodes(nodes) {
  return h("details", h("summary", "The nodes that are not watched"), h(".row", nodes.map(nodeLink)));
}

function incidents(view, { items, total, watched, unwatched, not_checked }, node) {
  const seers = node ? "Its agent has" : `The agents that answered, on ${count(watched, "node")}, have`;
  const cut = `These are the newest ${number(items.length)} of ${number(total)}. A node's page has all of its own.`;
  return card(
    "Xids and other kernel events",
    items.length > 0 && view.paged("events", items, (rows) => table(COLUMNS, rows), PAGE),
    items.length === 0 && watched > 0 && h("p.quiet", `${seers} seen none.`),
    total > items.length && h("p.quiet", cut),
    unchecked(not_checked),
    !node && unwatched.length > 0 && unwatchedNodes(unwatched),
  );
}

export function incidentsPart(view, node, gpu) {
  const ask = () => ["cluster/incidents", { node, gpu }];
  return view.part(ask, (found) => incidents(view, found, node), EVERY_MS);
}
