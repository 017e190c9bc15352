// A piece of a page that asks the API for itself, draws the answer, and says when that was read.
//
// It works only while it is on the page. When its parent is drawn again, the new part never gets there: the one on the
// screen takes over its functions, and keeps its own answer.

import { get, isActive, listen, needsToken, Refusal, search } from "./api.js";
import { card, fill, h } from "./dom.js";
import { PATIENCE_MS, readingOf, readingWords, whyOld } from "./reading.js";
import { trouble } from "./trouble.js";

const TAG = "prony-part";
const RETRY_MS = 2000;
const TICK_MS = 1000;
// Words such as "5 min ago" change without a new answer.
const REDRAW_MS = 60_000;
// A part that does not poll may be a long job, such as comparing large runs.
const ONE_TIME_LIMIT_MS = 300_000;

export const partsIn = (element) => element.querySelectorAll(TAG);

/** These say nothing against the last answer, so it stays. Others do: a job was removed, or the token is refused. */
const isOutage = ({ status }) => [0, 408, 424, 429].includes(status) || status >= 500;
const contentOf = (answer) => JSON.stringify({ ...answer, read_at: null });

class Part extends HTMLElement {
  #source;
  #line = h(".reading");
  #content = h(".stack", h(".loading", { role: "status", "aria-label": "Loading" }));
  #turn = new AbortController();
  #asked;
  #askedAt;
  /** What is on the screen: the question, and its `answer` with its `reading`, or a `failure`, or both. */
  #shown = {};
  #drawnAt;
  #pause;
  #ticker;

  begin(source) {
    this.#source = source;
    this.className = "stack";
    this.append(this.#line, this.#content);
    return this;
  }

  /** A part is merged only into one that asks the same route. */
  get subject() {
    return this.#question().path;
  }

  connectedCallback() {
    this.#ticker = setInterval(() => this.#tick(), TICK_MS);
    this.read();
  }

  disconnectedCallback() {
    clearInterval(this.#ticker);
    this.#stop();
  }

  updateFrom(fresh) {
    this.#source = fresh.#source;
    this.update();
  }

  /** For when the URL has changed. */
  update() {
    if (!this.isConnected) return;
    if (this.#question().whole !== this.#asked) this.read();
    else if (this.#shown.asked === this.#asked) this.#draw();
  }

  /** For when the tab comes into view. It has asked nothing while it was hidden. */
  wake() {
    if (this.#pause || this.#shown.reading?.nextInMs) this.read();
  }

  async read() {
    this.#stop();
    this.#turn = new AbortController();
    const { signal } = this.#turn;
    const { path, query, whole } = this.#question();
    this.#asked = whole;
    this.#askedAt = Date.now();
    this.#showAge();
    let pauseMs;
    try {
      const answer = await get(path, query, signal, this.#source.everyMs ? undefined : ONE_TIME_LIMIT_MS);
      if (signal.aborted) return;
      this.#take(answer);
      pauseMs = this.#pauseAfter(answer);
      if (this.#isLive(answer)) pauseMs = await this.#follow(path, answer, signal);
    } catch (error) {
      if (signal.aborted) return;
      pauseMs = this.#fail(error);
    }
    if (pauseMs && !signal.aborted) this.#pause = setTimeout(() => document.hidden || this.read(), pauseMs);
  }

  #stop() {
    this.#turn.abort();
    clearTimeout(this.#pause);
    this.#pause = null;
  }

  #question() {
    const [path, query] = [this.#source.ask()].flat();
    return { path, query, whole: path + search(query) };
  }

  #isLive(answer) {
    return this.#source.hasSocket && isActive(answer.job);
  }

  #pauseAfter(answer) {
    const { everyMs } = this.#source;
    if (answer && this.#isLive(answer)) return RETRY_MS;
    if (typeof everyMs !== "function") return everyMs;
    return answer ? everyMs(answer) : RETRY_MS;
  }

  /** Gives the pause before the next request. Through a proxy that passes no sockets, those alone keep it live. */
  async #follow(path, first, signal) {
    let hasEnded = false;
    const take = (update) => {
      hasEnded = !isActive(update.job);
      if (!hasEnded) this.#take({ ...first, ...update });
    };
    await listen(`${path}/live`, take, signal);
    return hasEnded ? 1 : RETRY_MS;
  }

  #take(answer) {
    const before = this.#shown;
    const content = contentOf(answer);
    this.#shown = { asked: this.#asked, answer, content, reading: readingOf(answer, this.#pauseAfter(answer)) };
    if (content !== before.content || this.#asked !== before.asked) {
      const inner = [...partsIn(this)];
      this.#draw();
      // A part that does not poll has no other way to learn that its job has changed.
      if (!this.#isLive(answer)) for (const part of inner) part.#readIfIdle();
    }
    this.#showAge();
  }

  #readIfIdle() {
    if (this.isConnected && !this.#pause && this.#shown.asked === this.#asked) this.read();
  }

  /** Gives the pause before the next request. */
  #fail(failure) {
    const keepsAnswer = isOutage(failure) && this.#shown.asked === this.#asked;
    const pauseMs = this.#pauseAfter(this.#shown.answer) || (this.#source.hasSocket && RETRY_MS);
    this.#shown = keepsAnswer ? { ...this.#shown, failure } : { asked: this.#asked, failure };
    if (!(failure instanceof Refusal)) reportError(failure);
    this.#draw();
    this.#showAge();
    if (needsToken(failure)) return 0;
    return failure.status === 0 ? RETRY_MS : pauseMs;
  }

  #draw() {
    const { answer, failure } = this.#shown;
    const retry = () => this.read();
    this.#drawnAt = Date.now();
    fill(this.#content, answer ? this.#source.draw(answer) : card("", trouble(failure, retry)));
  }

  #tick() {
    this.#showAge();
    if (this.#shown.reading?.nextInMs && Date.now() - this.#drawnAt > REDRAW_MS) this.update();
  }

  #showAge() {
    const { asked, reading, failure } = this.#shown;
    const isWaiting = asked !== this.#asked;
    const reason = !isWaiting && reading ? whyOld(reading, failure) : "";
    const isSlow = isWaiting && Date.now() - this.#askedAt > PATIENCE_MS;
    const isDated = !isWaiting && (reason || reading?.isDated);
    this.ariaBusy = isWaiting ? "true" : null;
    this.classList.toggle("superseded", isWaiting && Boolean(asked));
    this.classList.toggle("old", Boolean(reason));
    this.classList.toggle("slow", isSlow);
    fill(
      this.#line,
      isSlow && h("span", { role: "status" }, "The server has not answered yet."),
      isDated && readingWords(reading, reason, () => this.read()),
    );
  }
}

customElements.define(TAG, Part);
document.addEventListener("visibilitychange", () => {
  if (!document.hidden) for (const each of partsIn(document)) each.wake();
});

/** A source is {ask, draw, everyMs, hasSocket}, as `View.part` describes them. */
export const part = (source) => new Part().begin(source);
