// Ctrl+K.

import { get } from "./api.js";
import { fill, h } from "./dom.js";

export function addPalette(pages) {
  const dialog = document.getElementById("palette");
  const [input, list] = dialog.children;
  let choices = [], at = 0, searching;

  const go = (choice) => {
    dialog.close();
    location.hash = choice.href;
  };
  const draw = () => {
    const options = choices.map((choice, place) =>
      h("li", { id: `choice-${place}`, role: "option", "aria-selected": `${place === at}`, onclick: () => go(choice) }, choice.title, h("span.quiet", choice.about)));
    fill(list, options.length ? options : h("li.quiet", "Nothing matches."));
    input.setAttribute("aria-activedescendant", `choice-${at}`);
    options[at]?.scrollIntoView({ block: "nearest" });
  };
  const look = async () => {
    const typed = input.value, q = typed.trim().toLowerCase();
    const own = pages.filter(({ title }) => title.toLowerCase().includes(q)).map(({ title, path }) => ({ title, about: "page", href: `#/${path}` }));
    const { items } = await get("jobs", { q, limit: q ? 12 : 5, children: Boolean(q) }).catch(() => ({ items: [] }));
    if (typed !== input.value) return;
    const jobs = items.map((job) => ({ title: job.name, about: [job.namespace, job.model, job.phase].filter(Boolean).join(" · "), href: `#/jobs/${job.id}` }));
    [choices, at] = [q ? [...own, ...jobs] : [...jobs, ...own], 0];
    draw();
  };
  const open = () => {
    input.value = "";
    dialog.showModal();
    searching = look();
  };

  input.addEventListener("input", () => (searching = look()));
  input.addEventListener("keydown", async (event) => {
    const step = { ArrowDown: 1, ArrowUp: choices.length - 1 }[event.key];
    if (step === undefined && event.key !== "Enter") return;
    event.preventDefault();
    await searching;
    if (!choices.length) return;
    if (step === undefined) return go(choices[at]);
    at = (at + step) % choices.length;
    draw();
  });
  dialog.addEventListener("click", ({ target }) => target === dialog && dialog.close());
  document.getElementById("jump").addEventListener("click", open);
  addEventListener("keydown", (event) => {
    if (!(event.ctrlKey || event.metaKey) || event.key.toLowerCase() !== "k") return;
    event.preventDefault();
    dialog.open ? dialog.close() : open();
  });
}
