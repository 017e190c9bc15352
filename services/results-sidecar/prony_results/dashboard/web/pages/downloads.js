// A job's files.

import { address, save } from "../api.js";
import { card, h, notice, table } from "../dom.js";
import { bytes } from "../format.js";

const ON_A_PAGE = 50;
// The last download that failed, for each showing of a page.
const failures = new WeakMap();

function fileLink(view, job, path) {
  const route = `jobs/${job.id}/files/${path.split("/").map(encodeURIComponent).join("/")}`;
  const name = path.split("/").pop();
  const onclick = async (event) => {
    event.preventDefault();
    try {
      await save(route, name);
      failures.delete(view);
    } catch (error) {
      failures.set(view, `${path} was not downloaded. ${error.message}`);
    }
    view.set({}, { typing: true });
  };
  return h("a.mono", { href: address(route), download: name, onclick }, path);
}

function draw(view, job, { items, total }) {
  const columns = [
    ["File", ({ path }) => fileLink(view, job, path)],
    ["Size", ({ size }) => bytes(size), "number"],
  ];
  const failure = failures.has(view) && h("", { role: "alert" }, notice("bad", failures.get(view)));
  if (total === 0 && !failure) return false;
  return card("Downloads", failure, table(columns, items), view.pager(total, ON_A_PAGE, "files"));
}

export function downloads(view, job) {
  const ask = () => [`jobs/${job.id}/downloads`, { limit: ON_A_PAGE, offset: view.query.files }];
  return view.part(ask, (found) => draw(view, job, found));
}
