// An axis: which values it spans, where each lies, and which get a label.

import { dateOf } from "../format.js";

const DAY = 86_400;
const SECONDS = [1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 10_800, 21_600, 43_200, DAY, 2 * DAY, 4 * DAY, 7 * DAY, 14 * DAY];

const digits = (most) => new Intl.NumberFormat("en", { maximumSignificantDigits: most }).format;
const [tickWords, valueWords] = [digits(12), digits(6)];

function roundStep(least) {
  const power = 10 ** Math.floor(Math.log10(least));
  return [1, 2, 5, 10].map((each) => each * power).find((step) => step >= least);
}

function multiples(low, high, step) {
  const first = Math.ceil(low / step);
  return Array.from({ length: Math.floor(high / step) - first + 1 }, (_, place) => (first + place) * step);
}

/** Counted on the local clock from a midnight, so that the labels stay round when summer time begins. */
function dateTicks(low, high, most) {
  const [least, from] = [(high - low) / 1000 / most, new Date(low)];
  const step = SECONDS.find((each) => each >= least) ?? DAY * roundStep(least / DAY);
  const since = 3600 * from.getHours() + 60 * from.getMinutes() + from.getSeconds();
  const day = { month: "short", day: "numeric" }, clock = { hour: "2-digit", minute: "2-digit", hourCycle: "h23" };
  const parts = step < 60 ? { ...clock, second: "2-digit" } : step < DAY ? { ...day, ...clock } : step < 30 * DAY ? day : { dateStyle: "medium" };
  const { format } = new Intl.DateTimeFormat(undefined, parts);
  return multiples(since, since + (high - low) / 1000 + step, step)
    .map((seconds) => new Date(from.getFullYear(), from.getMonth(), from.getDate(), 0, 0, seconds).getTime())
    .map((time) => [time, format(time)]);
}

export class Axis {
  /** `margin` is the share of the span that is left free beyond the values. A `zoom` is two of this axis's `levelAt`. */
  constructor(settings = {}, values, margin, zoom) {
    this.settings = settings;
    this.names = settings.categoryarray;
    [this.low, this.high] = zoom ?? settings.range ?? (this.names ? [-0.5, this.names.length - 0.5] : this.#span(values, margin));
  }

  #level(value) {
    if (value == null) return NaN;
    return this.names ? this.names.indexOf(value) : this.settings.type === "log" ? Math.log10(value) : value;
  }

  #span(values, margin) {
    const levels = values.map((each) => this.#level(each)).filter(Number.isFinite);
    const fromZero = this.settings.rangemode === "tozero";
    if (fromZero || !levels.length) levels.push(0);
    const [low, high] = [Math.min, Math.max].map((pick) => levels.reduce((one, other) => pick(one, other)));
    const room = margin * (high - low) || (low < high ? 0 : this.settings.type === "date" ? 60_000 : Math.abs(low) / 10 || 1);
    return [fromZero && !low ? 0 : low - room, high + room];
  }

  between(start, end) {
    Object.assign(this, { start, end });
  }

  shareOf = (value) => (this.#level(value) - this.low) / (this.high - this.low);
  shows = (value) => Math.abs(this.shareOf(value) - 0.5) < 0.5001;
  pixelOf = (value) => this.start + this.shareOf(value) * (this.end - this.start);
  levelAt = (pixel) => this.low + ((pixel - this.start) / (this.end - this.start)) * (this.high - this.low);
  words = (value) => (this.names ? value : this.settings.type === "date" ? dateOf(value) : valueWords(value));

  /** Each is a value and its label. */
  ticks(most) {
    const { type, tickvals, ticktext } = this.settings;
    const given = (this.names || tickvals)?.map((value, place) => [value, ticktext?.[place] ?? this.words(value)]);
    const round = () => multiples(this.low, this.high, roundStep((this.high - this.low) / most)).map((value) => [value, tickWords(value || 0)]);
    return (given ?? (type === "date" ? dateTicks(this.low, this.high, most) : round())).filter(([value]) => this.shows(value));
  }
}
