// One showing of a page: its URL, the parts that load themselves, and the controls that change the URL.

import { search } from "./api.js";
import { choice, h } from "./dom.js";
import { number } from "./format.js";
import { part, partsIn } from "./part.js";
import { changeUrl } from "./place.js";

const TYPING_MS = 200;

export class View {
  #hasEnded = false;
  #typing = new Map();

  constructor(hash) {
    const [path, query] = hash.replace(/^#\/?/, "").split(/\?(.*)/);
    this.path = path;
    this.query = Object.fromEntries(new URLSearchParams(query));
  }

  end() {
    this.#hasEnded = true;
  }

  /** With `typing`, the change is no step for Back. */
  set(changes, { typing } = {}) {
    if (this.#hasEnded) return;
    this.query = Object.fromEntries(Object.entries({ ...this.query, ...changes }).filter(([, value]) => value));
    const hash = `#/${this.path}${search(this.query)}`;
    changeUrl(hash, !typing && hash !== location.hash);
    for (const each of partsIn(document)) each.update();
  }

  /**
   * `ask` gives a path and a query. `draw` gets the answer, and again when that or the URL changes. `everyMs` is the
   * pause between two requests, or a function that gives it for an answer. Without one, the part asks once.
   */
  part(ask, draw, everyMs) {
    return part({ ask, draw, everyMs });
  }

  /** A part that asks for one job. While that is active, its socket brings the updates. */
  live(ask, draw, everyMs) {
    return part({ ask, draw, everyMs, hasSocket: true });
  }

  select(title, key, options, preset = "") {
    const onchange = ({ target }) => this.set({ [key]: target.value, offset: "" });
    return choice(title, { id: key, onchange }, options, this.query[key] ?? preset);
  }

  searchBox(placeholder, key = "q") {
    const oninput = ({ target }) => {
      const apply = () => this.set({ [key]: target.value, offset: "" }, { typing: true });
      clearTimeout(this.#typing.get(key));
      this.#typing.set(key, setTimeout(apply, TYPING_MS));
    };
    const value = this.query[key];
    return h("input", { type: "search", id: key, placeholder, "aria-label": placeholder, value, oninput });
  }

  toggle(title, key) {
    const onchange = ({ target }) => this.set({ [key]: target.checked && "true", offset: "" });
    return h("label", h("input", { type: "checkbox", id: key, checked: Boolean(this.query[key]), onchange }), title);
  }

  /** Each choice is a value, its words and a count. */
  chips(key, choices) {
    const chip = ([value, words, amount]) => {
      const onclick = () => this.set({ [key]: value, offset: "" });
      const attributes = { id: `${key}-${value}`, "aria-pressed": `${(this.query[key] ?? "") === value}`, onclick };
      return h("button", attributes, words, " ", h("span.quiet", number(amount)));
    };
    return h(".chips", choices.map(chip));
  }

  /** A long list that the page has whole, `size` rows at a time. `key` holds the place in the URL. */
  paged(key, rows, draw, size = 50) {
    const asked = this.#offset(key);
    // The list may have become shorter since.
    const offset = asked < rows.length ? asked : 0;
    return [draw(rows.slice(offset, offset + size), offset), this.#pager(rows.length, size, key, offset)];
  }

  pager(total, size, key = "offset") {
    return this.#pager(total, size, key, this.#offset(key));
  }

  #offset(key) {
    return Math.max(0, Number.parseInt(this.query[key], 10) || 0);
  }

  #pager(total, size, key, offset) {
    if (total <= size && offset === 0) return false;
    const step = (words, to, disabled) => h("button", { disabled, onclick: () => this.set({ [key]: to }) }, words);
    const previous = step("Previous", Math.max(0, Math.min(offset, total) - size), offset === 0);
    const next = step("Next", offset + size, offset + size >= total);
    const where = offset < total ? `${number(offset + 1)} to ${number(Math.min(total, offset + size))}` : "None";
    return h(".row.apart", h("span.quiet", `${where} of ${number(total)}`), h(".row", previous, next));
  }
}
