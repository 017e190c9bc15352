// An axis: which values it spans, where each lies, and which get a label.
// A value's level is its position on a linear scale: its logarithm, its index among the names, or the value itself.

import { dateOf } from "../format.js";

const DAY = 86_400;
const STEPS_IN_SECONDS = [
  1,
  2,
  5,
  10,
  15,
  30,
  60,
  120,
  300,
  600,
  900,
  1800,
  3600,
  7200,
  10_800,
  21_600,
  43_200,
  DAY,
  2 * DAY,
  4 * DAY,
  7 * DAY,
  14 * DAY,
];

const digits = (most) => new Intl.NumberFormat("en", { maximumSignificantDigits: most }).format;
const tickWords = digits(12);
const valueWords = digits(6);

function roundStep(least) {
  const power = 10 ** Math.floor(Math.log10(least));
  return [1, 2, 5, 10].map((each) => each * power).find((step) => step >= least);
}

function multiples(low, high, step) {
  const first = Math.ceil(low / step);
  return Array.from({ length: Math.floor(high / step) - first + 1 }, (_, index) => (first + index) * step);
}

function numberTicks(low, high, most) {
  // `|| 0` turns -0 into 0.
  return multiples(low, high, roundStep((high - low) / most)).map((value) => [value, tickWords(value || 0)]);
}

function dateParts(step) {
  const day = { month: "short", day: "numeric" };
  const clock = { hour: "2-digit", minute: "2-digit", hourCycle: "h23" };
  if (step < 60) return { ...clock, second: "2-digit" };
  if (step < DAY) return { ...day, ...clock };
  if (step < 30 * DAY) return day;
  return { dateStyle: "medium" };
}

/** Counted on the local clock from a midnight, so that the labels stay round when summer time begins. */
function dateTicks(low, high, most) {
  const span = (high - low) / 1000;
  const least = span / most;
  const step = STEPS_IN_SECONDS.find((each) => each >= least) ?? DAY * roundStep(least / DAY);
  const from = new Date(low);
  const sinceMidnight = 3600 * from.getHours() + 60 * from.getMinutes() + from.getSeconds();
  const { format } = new Intl.DateTimeFormat(undefined, dateParts(step));
  return multiples(sinceMidnight, sinceMidnight + span + step, step)
    .map((seconds) => new Date(from.getFullYear(), from.getMonth(), from.getDate(), 0, 0, seconds).getTime())
    .map((time) => [time, format(time)]);
}

export class Axis {
  /** `margin` is the share of the span that is left free beyond the values. A `zoom` is two of this axis's `levelAt`. */
  constructor(settings = {}, values, margin, zoom) {
    this.settings = settings;
    this.names = settings.categoryarray;
    [this.low, this.high] = zoom ?? settings.range ?? this.#span(values, margin);
  }

  #level(value) {
    if (value == null) return NaN;
    if (this.names) return this.names.indexOf(value);
    return this.settings.type === "log" ? Math.log10(value) : value;
  }

  #span(values, margin) {
    if (this.names) return [-0.5, this.names.length - 0.5];
    const levels = values.map((each) => this.#level(each)).filter(Number.isFinite);
    const fromZero = this.settings.rangemode === "tozero";
    if (fromZero || !levels.length) levels.push(0);
    // Math.min(...levels) would overflow the stack on a long series.
    const low = levels.reduce((one, other) => Math.min(one, other));
    const high = levels.reduce((one, other) => Math.max(one, other));
    const room = low < high ? margin * (high - low) : this.#roomAround(low);
    const startsAtZero = fromZero && low === 0 && !this.settings.zeroline;
    return [startsAtZero ? 0 : low - room, high + room];
  }

  /** A single value has no span of its own. */
  #roomAround(level) {
    if (this.settings.type === "date") return 60_000;
    return Math.abs(level) / 10 || 1;
  }

  /** Sets the pixels of the lowest and the highest level. */
  between(start, end) {
    this.start = start;
    this.end = end;
  }

  shareOf = (value) => (this.#level(value) - this.low) / (this.high - this.low);
  shows = (value) => Math.abs(this.shareOf(value) - 0.5) < 0.5001;
  pixelOf = (value) => this.start + this.shareOf(value) * (this.end - this.start);
  levelAt = (pixel) => this.low + ((pixel - this.start) / (this.end - this.start)) * (this.high - this.low);

  words(value) {
    if (this.names) return value;
    return this.settings.type === "date" ? dateOf(value) : valueWords(value);
  }

  #candidates(most) {
    const { type, tickvals, ticktext } = this.settings;
    const given = this.names ?? tickvals;
    if (given) return given.map((value, index) => [value, ticktext?.[index] ?? this.words(value)]);
    if (type === "date") return dateTicks(this.low, this.high, most);
    return numberTicks(this.low, this.high, most);
  }

  /** Each is a value and its label. */
  ticks(most) {
    return this.#candidates(most).filter(([value]) => this.shows(value));
  }
}
