import { badge, card, empty, h, heading, link, notice, unchecked } from "../dom.js";
import { noCluster } from "./cluster.js";

export const clusterFinding = (each) => notice(each.severity === "critical" ? "bad" : "warn",
  h(".row", h("h3", each.title), badge(each.severity)), h("p.mono.quiet", each.object, each.objects.length > 1 && ` and ${each.objects.length - 1} more`),
  each.evidence, h("p", h("b", "Fix: "), each.fix));

const findings = ({ items, not_checked }) => [
  items.length ? items.map(clusterFinding) : card("", empty(not_checked.length ? "Nothing was found in what could be read" : "Nothing is wrong", "No pod, node or benchmark shows a known cause of trouble.")),
  unchecked(not_checked),
];

export function findingsPage(view) {
  const { namespace } = view.query;
  return [
    heading("Findings", ["What diagnosis sees in ", namespace ? [`the namespace ${namespace} now. `, link("#/findings", "See all")] : "the cluster now.", " A run's own findings are on its page."]),
    view.about.has_cluster ? view.part(() => ["findings", { namespace }], findings, 10_000) : noCluster(),
  ];
}
