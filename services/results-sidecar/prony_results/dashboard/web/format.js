// Figures and times in words.

import { ageOf } from "./clock.js";

const SHORT_UNITS = {
  "requests/sec": "req/s",
  "tokens/sec": "tokens/s",
  "tokens/sec/user": "tokens/s",
  percent: "%",
  watt: "W",
  celsius: "°C",
  ops: "/s",
};
// A smaller figure is written with an exponent.
const LEAST_DECIMAL = 0.0001;

/** Three significant digits, but never fewer than the whole part has. Only zero is shown as 0. */
export function number(value) {
  if (!Number.isFinite(value)) return "–";
  if (value === 0) return "0";
  if (Math.abs(value) < LEAST_DECIMAL) return value.toExponential(2).replace(/\.?0*e/, "e");
  const digits = Math.abs(value) >= 100 ? { maximumFractionDigits: 0 } : { maximumSignificantDigits: 3 };
  return value.toLocaleString("en", digits);
}

export function percent(share) {
  if (share == null) return "";
  return `${share > 0 ? "+" : ""}${(100 * share).toFixed(1).replace("-0.0", "0.0")}%`;
}

export const unitOf = (unit) => SHORT_UNITS[unit] ?? unit;
export const count = (amount, noun) => `${number(amount)} ${noun}${amount === 1 ? "" : "s"}`;
export const capital = (text) => text.charAt(0).toUpperCase() + text.slice(1);
export const dateOf = (time) => new Date(time).toLocaleString(undefined, { dateStyle: "medium", timeStyle: "medium" });

export function bytes(size) {
  const power = Math.min(4, Math.floor(Math.log10(Math.max(1, size)) / 3));
  return `${number(size / 1000 ** power)} ${["", "k", "M", "G", "T"][power]}B`;
}

export function withUnit(value, unit) {
  if (value == null) return "–";
  if (unit === "bytes" || unit === "Bps") return bytes(value) + (unit === "Bps" ? "/s" : "");
  if (unit === "s") return `${number(1000 * value)} ms`;
  return `${number(value)} ${["short", "none"].includes(unit) ? "" : unitOf(unit)}`.replace(/ ([%/]|$)/, "$1");
}

export function ago(time) {
  const minutes = ageOf(time) / 60_000;
  if (minutes < -1 || minutes > 7 * 1440) return new Date(time).toLocaleDateString(undefined, { dateStyle: "medium" });
  if (minutes < 60) return minutes < 1 ? "<1 min ago" : `${Math.floor(minutes)} min ago`;
  return minutes < 1440 ? `${Math.floor(minutes / 60)} h ago` : `${Math.floor(minutes / 1440)} d ago`;
}
