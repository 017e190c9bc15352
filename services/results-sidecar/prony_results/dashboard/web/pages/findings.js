import { card, empty, heading, link, unchecked } from "../dom.js";
import { noCluster } from "./cluster.js";
import { clusterFinding } from "./shared.js";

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
