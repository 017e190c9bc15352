// What diagnosis finds in the cluster, or in one namespace.

import { badge, card, empty, h, heading, link, more, notice, unchecked } from "../dom.js";
import { noCluster } from "./cluster/shared.js";

const EVERY_MS = 10_000;
const PAGE = 25;

const objectLine = (name) => h("p.mono.quiet", name);

export function clusterFinding(finding) {
  return notice(
    finding.severity === "critical" ? "bad" : "warn",
    h(".row", h("h3", finding.title), badge(finding.severity)),
    objectLine(finding.object),
    more(finding.objects.slice(1), objectLine),
    finding.evidence,
    h("p", h("b", "Fix: "), finding.fix),
    finding.unabridged && h("details", h("summary", "The whole list"), h("p", finding.unabridged)),
  );
}

function noFindings(gaps) {
  if (gaps.length > 0) return empty("Nothing was found in what could be read");
  return empty("Nothing was found", "No pod, node or benchmark showed a known cause of trouble.");
}

function findings(view, { items, not_checked }) {
  const list = view.paged("offset", items, (rows) => rows.map(clusterFinding), PAGE);
  return [items.length ? list : card("", noFindings(not_checked)), unchecked(not_checked)];
}

function scope(view, namespace) {
  if (!namespace) return "the cluster.";
  const seesAll = !view.about.namespace;
  return [`the namespace ${namespace}, and on its pods' nodes.`, seesAll && [" ", link("#/findings", "See all.")]];
}

export function findingsPage(view) {
  const namespace = view.query.namespace?.trim() || view.about.namespace;
  const about = ["What diagnosis finds in ", scope(view, namespace), " A run's own findings are on its page."];
  const ask = () => ["findings", { namespace }];
  const content = view.about.has_cluster ? view.part(ask, (found) => findings(view, found), EVERY_MS) : noCluster();
  return [heading("Findings", about), content];
}
