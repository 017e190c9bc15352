// The names of a row's traces. A click hides or shows one, and a double click shows it alone.

import { h } from "../dom.js";
import { unescaped } from "./draw.js";
import { swatch } from "./readout.js";

/** A key for each trace, which it keeps when others come and go. */
export function traceKeys(data) {
  const seen = new Map();
  return data.map(({ yaxis = "y", name = "" }) => {
    const key = `${yaxis} ${name}`;
    seen.set(key, (seen.get(key) ?? 0) + 1);
    return `${seen.get(key)} ${key}`;
  });
}

/** `hidden` is a set of traces' keys, and `onChange` gets the next. Gives null if no trace has a name to show. */
export function legend(data, indexes, hidden, onChange) {
  const keys = traceKeys(data);
  const named = indexes.filter((index) => data[index].name && data[index].showlegend !== false);
  if (!named.length) return null;

  /** `isHidden` decides for each of this legend's traces. */
  function change(isHidden) {
    const next = new Set(hidden);
    for (const index of named) {
      if (isHidden(index)) next.add(keys[index]);
      else next.delete(keys[index]);
    }
    onChange(next);
  }

  function button(index) {
    const onclick = () => change((each) => hidden.has(keys[each]) !== (each === index));

    function ondblclick(event) {
      event.stopPropagation(); // the chart would reset its zoom
      const isAlone = named.every((each) => hidden.has(keys[each]) === (each !== index));
      change((each) => !isAlone && each !== index);
    }

    const attributes = { "aria-pressed": `${!hidden.has(keys[index])}`, onclick, ondblclick };
    return h("button", attributes, swatch(data[index]), unescaped(data[index].name));
  }

  return h(".legend", named.map(button));
}
