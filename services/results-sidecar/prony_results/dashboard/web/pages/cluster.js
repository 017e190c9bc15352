// The cluster's pages: which one a URL shows, and their heading and tabs.

import { save, search } from "../api.js";
import { card, fill, h, heading, link } from "../dom.js";
import { trouble } from "../trouble.js";
import { auditPart } from "./cluster/audit.js";
import { incidentsPart } from "./cluster/incidents.js";
import { logParts } from "./cluster/logs.js";
import { gpuPart, nodePart, poolPart, wholePart } from "./cluster/overview.js";
import { clusterHref, noCluster } from "./cluster/shared.js";

const TABS = { "": "Overview", logs: "Logs", audit: "Audit" };

function tabs(chosen) {
  const tab = ([path, title]) => {
    const onclick = () => location.assign(clusterHref(path));
    return h("button", { "aria-pressed": `${path === chosen}`, onclick }, title);
  };
  return h(".chips", Object.entries(TABS).map(tab));
}

/** The button, and the place for what comes of it. */
function bugReport(node) {
  const outcome = h(".stack");
  const gather = async () => {
    button.disabled = true;
    fill(outcome, h("p.quiet", { role: "status" }, "Gathering; the vendor's report can take minutes."));
    try {
      await save(`cluster/nodes/${encodeURIComponent(node)}/bug-report`, `bug-report-${node}.tar.gz`, "POST");
      fill(outcome);
    } catch (error) {
      fill(outcome, card("", trouble(error, gather)));
    }
    button.disabled = false;
  };
  const button = h("button.primary", { onclick: gather }, "Bug report");
  return [button, outcome];
}

function nodePage(view, node, gpu) {
  const [button, outcome] = bugReport(node);
  const actions = h(".row", link(`#/cluster/logs${search({ node })}`, "Its logs"), button);
  const head = gpu
    ? heading(`${node} · GPU ${gpu}`, ["A GPU of ", link(clusterHref("nodes", node), node), "."])
    : heading(node, "A node.");
  const figures = gpu ? gpuPart(view, node, gpu) : nodePart(view, node);
  return [h(".row.apart", head, actions), tabs(), outcome, figures, incidentsPart(view, node, gpu)];
}

function namespacePage(view) {
  const about = `The logs of the containers in ${view.about.namespace}. The nodes need the administrator's token.`;
  return [heading("Cluster", about), logParts(view)];
}

export function clusterPage(view, part = "", typedName = "", gpu = "") {
  const name = typedName.trim();
  const head = heading("Cluster", "Nodes, GPUs and what they have logged.");
  if (!view.about.has_cluster) return [head, noCluster()];
  if (view.about.namespace) {
    // The API refuses the overview, with a form for another token.
    return ["", "logs"].includes(part) ? namespacePage(view) : [head, wholePart(view)];
  }
  if (part === "nodes" && name) return nodePage(view, name, gpu.trim());
  if (part === "pools" && name) return [heading(name, "A node pool."), tabs(), poolPart(view, name)];
  if (part === "logs") return [head, tabs(part), logParts(view)];
  if (part === "audit") return [head, tabs(part), auditPart(view)];
  return [head, tabs(""), wholePart(view), incidentsPart(view)];
}
