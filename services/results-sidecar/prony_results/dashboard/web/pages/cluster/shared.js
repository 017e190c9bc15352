// What the cluster's pages and Findings have in common.

import { card, empty, h } from "../../dom.js";

export const NO_POOL = "(no pool)";

export const clusterHref = (...parts) => `#/cluster/${parts.map(encodeURIComponent).join("/")}`;

export function noCluster() {
  return card(
    "",
    empty("No cluster is connected", "To see the one of your kubeconfig:", h("code", "prony serve --kube")),
  );
}
