// The cluster's audit.

import { badge, card, h, table, toneOf, unchecked } from "../../dom.js";

const EVERY_MS = 60_000;
const OUTCOMES = { fail: "Fail", manual: "Not checked", pass: "Pass", "not-applicable": "Not applicable" };
const COLUMNS = [
  ["Outcome", ({ status }) => badge(OUTCOMES[status], toneOf(status)), "short"],
  ["Check", (each) => each.title, "wide"],
  ["Evidence", (each) => [each.evidence, each.fix && h("small", each.fix)]],
];

function audit(view, { items, not_checked }) {
  const having = (status) => items.filter((each) => !status || each.status === status);
  const chip = ([status, words]) => [status, words, having(status).length];
  const sections = Map.groupBy(having(view.query.status), (each) => each.section);
  return [
    view.chips("status", Object.entries({ "": "All", ...OUTCOMES }).map(chip)),
    unchecked(not_checked),
    [...sections].map(([section, checks]) => card(section, table(COLUMNS, checks))),
  ];
}

export function auditPart(view) {
  const ask = () => "cluster/audit";
  return view.part(ask, (found) => audit(view, found), EVERY_MS);
}
