// What lies over a chart's drawing: the point that is read out, the area of a drag, and the buttons of the zoom.

import { fill, h } from "../dom.js";

const TIP_GAP = 14;

const clamp = (value, most) => Math.max(0, Math.min(value, most));

export function setPixels(element, pixels) {
  for (const [name, value] of Object.entries(pixels)) element.style[name] = `${value}px`;
}

export class Overlay {
  #tip = h(".tip", { "aria-hidden": "true" });
  #band = h(".band");
  #dot = h(".dot");
  #tools = h(".tools");
  #spoken = h(".spoken", { "aria-live": "polite", "aria-atomic": "true" });
  element = h(".overlay", this.#band, this.#dot, this.#tip, this.#tools, this.#spoken);

  clear() {
    for (const element of [this.#tip, this.#band, this.#dot]) element.hidden = true;
  }

  /** `rowTop` is where the row of the drag begins. */
  showSelection(selected, across, rowTop) {
    const [left, right] = selected.across ?? [across.start, across.end];
    const [top, bottom] = selected.up?.map((y) => y + rowTop) ?? [0, this.element.clientHeight];
    this.#band.hidden = false;
    setPixels(this.#band, { left, top, width: right - left, height: bottom - top });
  }

  showPoint(x, y, lines, hasRule) {
    const { clientWidth: width, clientHeight: height } = this.element;
    const tip = this.#tip;
    this.#dot.hidden = false;
    setPixels(this.#dot, { left: x, top: y });
    this.#band.hidden = !hasRule;
    setPixels(this.#band, { left: x, top: 0, width: 1, height });
    tip.hidden = false;
    fill(tip, lines);
    const left = x > width / 2 ? x - tip.offsetWidth - TIP_GAP : x + TIP_GAP;
    const fitsBelow = y + TIP_GAP + tip.offsetHeight <= height;
    const top = fitsBelow ? y + TIP_GAP : y - TIP_GAP - tip.offsetHeight;
    setPixels(tip, { left: clamp(left, width - tip.offsetWidth), top: clamp(top, height - tip.offsetHeight) });
  }

  /** By their words. One that has no action is left out. */
  showButtons(actions) {
    const button = ([words, onclick]) => onclick && h("button", { onclick }, words);
    fill(this.#tools, Object.entries(actions).map(button));
  }

  /** For screen readers. Only a key changes it, so a live chart does not keep talking. */
  announce(lines, canPick) {
    const sentences = lines.map((line) => line.textContent).filter(Boolean);
    fill(this.#spoken, [...sentences, ...(canPick ? ["Enter opens it"] : [])].join(". "));
  }
}
