// What the cluster's pages, Findings and Profiles have in common.

import { card, empty, h, unchecked } from "../../dom.js";
import { number } from "../../format.js";

export const NO_POOL = "(no pool)";
const FIRST_GAPS = 8;

export const clusterHref = (...parts) => `#/cluster/${parts.map(encodeURIComponent).join("/")}`;

export function noCluster() {
  return card(
    "",
    empty("No cluster is connected", "To see the one of your kubeconfig:", h("code", "prony serve --kube")),
  );
}

/** A count, which opens to the rest of a list. */
export function more(rest, draw) {
  return rest.length > 0 && h("details", h("summary", `and ${number(rest.length)} more`), rest.map(draw));
}

export function notChecked(gaps) {
  const rest = more(gaps.slice(FIRST_GAPS), (gap) => h("p", gap));
  return unchecked([...gaps.slice(0, FIRST_GAPS), rest].filter(Boolean));
}
