// Ctrl+K.

import { get, search } from "./api.js";
import { fill, h } from "./dom.js";
import { count } from "./format.js";
import { hrefOf, kindWords } from "./pages/shared.js";

const RECENT = 5;
const MATCHES = 10;

function jobChoice(job) {
  const about = [job.namespace, kindWords(job), job.moved_aside && "moved to earlier/", job.state];
  return { title: job.name, about: about.filter(Boolean).join(" · "), href: hrefOf(job) };
}

/** The best matches, and a way to the rest. */
async function jobChoices(q) {
  const filter = { q, children: Boolean(q) };
  const toAll = (title, about) => ({ title, about, href: `#/jobs${search(filter)}` });
  try {
    const { items, total } = await get("jobs", { ...filter, limit: q ? MATCHES : RECENT, sort: q && "match" });
    const rest = total > items.length ? [toAll(`All ${count(total, "job")}${q && " that match"}`, "list")] : [];
    return [...items.map(jobChoice), ...rest];
  } catch (error) {
    return [toAll("The jobs could not be searched", error.message)];
  }
}

/** Whatever has exactly that name is first. */
async function choicesFor(q, pages) {
  const matching = pages.filter(({ title }) => title.toLowerCase().includes(q.toLowerCase()));
  const own = matching.map(({ title, path }) => ({ title, about: "page", href: `#/${path}` }));
  const jobs = await jobChoices(q);
  const isExact = ({ title }) => title.toLowerCase() === q.toLowerCase();
  return q ? [...own, ...jobs].sort((first, second) => isExact(second) - isExact(first)) : [...jobs, ...own];
}

export function addPalette(pages) {
  const dialog = document.getElementById("palette");
  const [input, list] = dialog.children;
  let choices = [];
  let at = 0;
  let searching;

  const go = (choice) => {
    dialog.close();
    location.hash = choice.href;
  };
  const option = (choice, place) => {
    const own = { id: `choice-${place}`, role: "option", "aria-selected": `${place === at}` };
    return h("li", { ...own, onclick: () => go(choices[place]) }, choice.title, h("span.quiet", choice.about));
  };
  const draw = () => {
    fill(list, choices.length ? choices.map(option) : h("li.quiet", "Nothing matches."));
    input.setAttribute("aria-activedescendant", `choice-${at}`);
    list.children[at]?.scrollIntoView({ block: "nearest" });
  };
  const look = async () => {
    const typed = input.value;
    const found = await choicesFor(typed.trim(), pages);
    if (typed === input.value) {
      choices = found;
      at = 0;
      draw();
    }
  };
  const startLooking = () => {
    searching = look();
  };
  const open = () => {
    input.value = "";
    dialog.showModal();
    startLooking();
  };
  const press = async (event) => {
    if (!["ArrowDown", "ArrowUp", "Enter"].includes(event.key)) {
      return;
    }
    event.preventDefault();
    await searching;
    if (choices.length && event.key === "Enter") {
      go(choices[at]);
    } else if (choices.length) {
      at = (at + (event.key === "ArrowDown" ? 1 : choices.length - 1)) % choices.length;
      draw();
    }
  };
  const toggle = (event) => {
    if (!(event.ctrlKey || event.metaKey) || event.key.toLowerCase() !== "k") {
      return;
    }
    event.preventDefault();
    if (dialog.open) {
      dialog.close();
    } else {
      open();
    }
  };

  input.addEventListener("input", startLooking);
  input.addEventListener("keydown", press);
  dialog.addEventListener("click", ({ target }) => target === dialog && dialog.close());
  document.getElementById("jump").addEventListener("click", open);
  addEventListener("keydown", toggle);
}
