// Where the user was on a page: its scrolling, focus, open sections and charts' zoom. Each entry of the browser's
// history has its own, which comes back with Back, Forward and a reload. The browser cannot do this itself, because
// a page's parts arrive later.

import { keyOf } from "./merge.js";

const STATEFUL = ".scroll, details, .chart, a, button, input, select, summary, [tabindex]";
// With one of these the user takes over.
const USER_EVENTS = ["wheel", "pointerdown", "keydown"];
const main = document.querySelector("main");
const arrivals = new MutationObserver(restoreMore);
let entry;
let awaited = null;

/** By a name that the same element has in a later drawing of the page. */
function statefulElements() {
  const groups = Map.groupBy(main.querySelectorAll(STATEFUL), keyOf);
  return [...groups].flatMap(([key, elements]) => elements.map((element, index) => [`${index} ${key}`, element]));
}

/** Null for an element that is as it was drawn. */
function stateOf(element) {
  const state = {};
  if (element.scrollLeft || element.scrollTop) state.scroll = [element.scrollLeft, element.scrollTop];
  if (element.localName === "details") state.open = element.open;
  if (element.choices) state.choices = element.choices;
  if (element === document.activeElement) state.hasFocus = true;
  return Object.keys(state).length ? state : null;
}

function setState(element, { scroll, hasFocus, ...properties }) {
  Object.assign(element, properties);
  if (scroll) element.scrollTo(...scroll);
  if (hasFocus) element.focus({ preventScroll: true });
}

function stopRestoring() {
  awaited = null;
  arrivals.disconnect();
}

function restoreMore() {
  for (const [name, element] of statefulElements()) {
    if (awaited.elements[name]) setState(element, awaited.elements[name]);
    delete awaited.elements[name];
  }
  scrollTo(...awaited.scroll);
  if (!main.querySelector(".loading")) stopRestoring();
}

function enter() {
  entry = history.state?.entry ?? `prony-place ${Math.random()}`;
  history.replaceState({ entry }, "");
}

/** Call it while the page that is being left is still on the screen. */
export function rememberPlace() {
  if (awaited || !entry) return;
  const states = statefulElements().map(([name, element]) => [name, stateOf(element)]);
  const elements = Object.fromEntries(states.filter(([, state]) => state));
  sessionStorage.setItem(entry, JSON.stringify({ scroll: [scrollX, scrollY], elements }));
}

/** Call it when the next page has been put on the screen. One that is new to the history starts at its top. */
export function restorePlace() {
  stopRestoring();
  enter();
  awaited = JSON.parse(sessionStorage.getItem(entry));
  if (!awaited) return scrollTo(0, 0);
  arrivals.observe(main, { childList: true, subtree: true });
  restoreMore();
}

/** Changes the URL of the page on the screen. With `isStep`, Back leads to the URL before. */
export function changeUrl(hash, isStep) {
  if (!isStep) return history.replaceState(history.state, "", hash);
  rememberPlace();
  history.pushState(null, "", hash);
  enter();
}

history.scrollRestoration = "manual";
addEventListener("pagehide", rememberPlace);
for (const type of USER_EVENTS) addEventListener(type, stopRestoring, { passive: true });
