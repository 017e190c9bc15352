// Makes the nodes on the screen equal to newly drawn ones, and changes as little as it can. A node that stays keeps
// what the browser holds for it: scrolling, focus, selection, typed text, an open menu and a click in progress.
//
// An element that draws its own content, as a chart does, has a method `updateFrom(fresh)`, and is left to that. Its
// `subject` says what it shows.

// The first of these in an element tells it from its siblings: a card's title, a row's link.
const LANDMARKS = "[id], [name], [aria-label], a[href], h1, h2, h3, summary, th";
// Once the user has changed a control, these attributes no longer reach it by themselves.
const CONTROL_STATES = ["value", "checked", "selected"];
const handlersOf = new WeakMap();

function dispatch(event) {
  handlersOf.get(event.currentTarget)[event.type]?.(event);
}

/** `handlers` has a function for each type of event. They replace those that the element had. */
export function setHandlers(element, handlers) {
  handlersOf.set(element, handlers);
  for (const type of Object.keys(handlers)) element.addEventListener(type, dispatch);
}

/** Only a node of the same kind can be made into another. */
const kindOf = (node) => [node.nodeName, node.classList?.[0], node.id, node.type, node.subject].join(" ");

function ownName(element) {
  const names = ["id", "name", "href", "aria-label"].map((attribute) => element.getAttribute(attribute));
  return names.find(Boolean) ?? element.textContent;
}

function nameOf(node) {
  if (node.nodeType !== Node.ELEMENT_NODE || node.subject) return "";
  return ownName(node.matches(LANDMARKS) ? node : (node.querySelector(LANDMARKS) ?? node));
}

const landmarkNames = (node) => new Set(Array.from(node.querySelectorAll?.(LANDMARKS) ?? [], ownName));

/** The same in each drawing of the same thing. Siblings may share it. */
export const keyOf = (node) => `${kindOf(node)} ${nameOf(node)}`;

function setAttribute(element, name, value) {
  if (name === "style")
    element.style.cssText = value ?? ""; // the security policy forbids the attribute
  else if (value === null) element.removeAttribute(name);
  else element.setAttribute(name, value);
}

function mergeAttributes(shown, fresh) {
  for (const name of new Set([...shown.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    if (name === "open" || value === shown.getAttribute(name)) continue;
    setAttribute(shown, name, value);
    const isBeingTyped = name === "value" && shown === document.activeElement;
    if (CONTROL_STATES.includes(name) && !isBeingTyped) shown[name] = name === "value" ? fresh.value : value !== null;
  }
}

function mergeNode(shown, fresh) {
  if (shown === fresh) return;
  if (shown.updateFrom) {
    shown.updateFrom(fresh);
  } else if (shown.nodeType === Node.ELEMENT_NODE) {
    mergeAttributes(shown, fresh);
    setHandlers(shown, handlersOf.get(fresh) ?? {});
    mergeChildren(shown, [...fresh.childNodes]);
  } else if (shown.data !== fresh.data) {
    shown.data = fresh.data;
  }
}

/** Gives a free shown node to each fresh one that has none, but only between its neighbours, so that they stay put. */
function fillGaps(partners, freshNodes, firstShown, isAlike) {
  const taken = new Set(partners);
  let next = firstShown;
  for (const [index, fresh] of freshNodes.entries()) {
    for (let node = next; !partners[index] && node && !taken.has(node); node = node.nextSibling) {
      if (kindOf(node) === kindOf(fresh) && isAlike(node, fresh)) partners[index] = node;
    }
    if (!partners[index]) continue;
    taken.add(partners[index]);
    next = partners[index].nextSibling;
  }
}

/** For each fresh node, the shown one that it is merged into: of the same name, or else the likeliest of its kind. */
function partnersOf(freshNodes, shownNodes) {
  const byKey = Map.groupBy(shownNodes, keyOf);
  const partners = freshNodes.map((fresh) => byKey.get(keyOf(fresh))?.shift());
  if (partners.every(Boolean)) return partners;
  const landmarks = new Map([...shownNodes, ...freshNodes].map((node) => [node, landmarkNames(node)]));
  const sharesLandmark = (one, other) => [...landmarks.get(one)].some((name) => landmarks.get(other).has(name));
  fillGaps(partners, freshNodes, shownNodes[0], sharesLandmark);
  fillGaps(partners, freshNodes, shownNodes[0], () => true);
  return partners;
}

function mergeChildren(parent, freshNodes) {
  const shownNodes = [...parent.childNodes];
  const partners = partnersOf(freshNodes, shownNodes);
  const kept = new Set(partners);
  for (const node of shownNodes) if (!kept.has(node)) node.remove();
  let next = parent.firstChild;
  for (const [index, fresh] of freshNodes.entries()) {
    const node = partners[index] ?? fresh;
    if (node === next) next = node.nextSibling;
    else parent.insertBefore(node, next);
    mergeNode(node, fresh);
  }
}

export function merge(parent, freshNodes) {
  const focused = document.activeElement;
  mergeChildren(parent, freshNodes);
  // A node that changes its place loses the focus.
  if (document.activeElement === document.body) focused?.focus({ preventScroll: true });
}
