// One showing of a page: its URL, the parts that load themselves, and the controls that change the URL.

import { Refusal, get, search, useToken } from "./api.js";
import { card, empty, fill, h } from "./dom.js";
import { number } from "./format.js";

const RETRY_MS = 2000, TYPING_MS = 200, REDRAW_MS = 60_000;

export function tokenForm(reason) {
  const input = h("input", { type: "password", "aria-label": "Token", placeholder: "Token", autocomplete: "off", required: true });
  const onsubmit = (event) => (event.preventDefault(), useToken(input.value.trim()));
  const where = "On a cluster, a namespace's is in its Secret prony-results. With prony serve, it is PRONY_TOKEN, or in the file that the command named.";
  return empty(reason, where, h("form.row", { onsubmit }, input, h("button.primary", "Sign in")));
}

export function trouble(error, retry) {
  if ([401, 403].includes(error.status)) return tokenForm(error.message);
  if (error.status === 404) return empty("Nothing is here", error.message);
  const state = empty("This could not be loaded", error.message, h("button", { onclick: retry }, "Try again"));
  return h("", { role: "alert" }, state);
}

export class View {
  #ending = new AbortController();
  #reloads = [];
  signal = this.#ending.signal;

  constructor(hash) {
    const [path, query] = hash.replace(/^#\/?/, "").split(/\?(.*)/);
    this.path = path;
    this.query = Object.fromEntries(new URLSearchParams(query));
  }

  end() {
    this.#ending.abort();
  }

  set(changes, { typing } = {}) {
    this.query = Object.fromEntries(Object.entries({ ...this.query, ...changes }).filter(([, value]) => value));
    history[typing ? "replaceState" : "pushState"](null, "", `#/${this.path}${search(this.query)}`);
    for (const reload of this.#reloads) reload({ ifChanged: true });
  }

  /** `ask` gives a path and a query. The part is drawn again when the URL or, with `everyMs`, the answer changes. */
  part(ask, draw, everyMs) {
    const element = h(".stack", h(".loading", { role: "status", "aria-label": "Loading" }));
    let turn = 0, timer, shown, shownAt, last;
    const show = (key, content) => {
      if (key === shown && (key.startsWith("!") || Date.now() - shownAt < REDRAW_MS)) return;
      [shown, shownAt] = [key, Date.now()];
      fill(element, content());
    };
    const load = async ({ ifChanged } = {}) => {
      const own = ++turn, asked = [ask()].flat();
      let pause = everyMs;
      clearTimeout(timer);
      try {
        const known = last?.asked === JSON.stringify(asked) && (ifChanged || document.hidden);
        const answer = known ? last.answer : await get(asked[0], asked[1], this.signal);
        if (own !== turn) return;
        last = { asked: JSON.stringify(asked), answer };
        show(JSON.stringify([this.query, answer]), () => draw(answer));
      } catch (error) {
        if (own !== turn || this.signal.aborted) return;
        const away = error instanceof Refusal && !error.status;
        if (!away || !shown) show(`!${error.message}`, () => card("", trouble(error, load)));
        pause = away ? RETRY_MS : [401, 403].includes(error.status) ? 0 : everyMs;
      }
      if (own === turn && pause && !this.signal.aborted) timer = setTimeout(load, pause);
    };
    this.#reloads.push(load);
    load();
    return element;
  }

  /** Each option is a value, or a value and its words. */
  select(title, key, options, preset = "") {
    const chosen = this.query[key] ?? preset;
    const pairs = options.map((each) => (Array.isArray(each) ? each : [each, each]));
    if (!pairs.some(([value]) => value === chosen)) pairs.push([chosen, chosen]);
    const entries = pairs.map(([value, words]) => new Option(words, value, false, value === chosen));
    const onchange = ({ target }) => this.set({ [key]: target.value, offset: "" });
    return h("label", title, h("select", { id: key, onchange }, entries));
  }

  searchBox(placeholder, key = "q") {
    let timer;
    const oninput = ({ target }) => {
      clearTimeout(timer);
      timer = setTimeout(() => this.signal.aborted || this.set({ [key]: target.value, offset: "" }, { typing: true }), TYPING_MS);
    };
    return h("input", { type: "search", id: key, placeholder, "aria-label": placeholder, value: this.query[key], oninput });
  }

  toggle(title, key) {
    const onchange = ({ target }) => this.set({ [key]: target.checked && "true", offset: "" });
    return h("label", h("input", { type: "checkbox", id: key, checked: Boolean(this.query[key]), onchange }), title);
  }

  /** Each choice is a value, its words and a count. */
  chips(key, choices) {
    return h(".chips", choices.map(([value, words, amount]) => {
      const onclick = () => this.set({ [key]: value, offset: "" });
      return h("button", { id: `${key}-${value}`, "aria-pressed": `${(this.query[key] ?? "") === value}`, onclick }, words, " ", h("span.quiet", number(amount)));
    }));
  }

  /** A long list that the page has whole, `size` rows at a time. `key` holds the place in the URL. */
  paged(key, rows, draw, size = 50) {
    const offset = Number(this.query[key] ?? 0);
    return [draw(rows.slice(offset, offset + size), offset), this.pager(rows.length, size, key)];
  }

  pager(total, size, key = "offset") {
    const offset = Number(this.query[key] ?? 0);
    const step = (words, to) => h("button", { disabled: to <= -size || to >= total, onclick: () => this.set({ [key]: Math.max(0, to) }) }, words);
    const where = `${number(Math.min(total, offset + 1))} to ${number(Math.min(total, offset + size))} of ${number(total)}`;
    return (total > size || offset > 0) && h(".row.apart", h("span.quiet", where), h(".row", step("Previous", offset - size), step("Next", offset + size)));
  }
}
