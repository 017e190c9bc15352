// The names of a row's traces. A click hides or shows one, and a double click shows it alone.

import { h } from "../dom.js";
import { unescaped } from "./draw.js";
import { swatch } from "./readout.js";

/** Changes the set `hidden` of traces' indexes, and then calls `onChange`. Gives null if no trace has a name to show. */
export function legend(data, indexes, hidden, onChange) {
  const named = indexes.filter((index) => data[index].name && data[index].showlegend !== false);
  if (!named.length) return null;

  function setHidden(index, isHidden) {
    if (isHidden) hidden.add(index);
    else hidden.delete(index);
    buttons[named.indexOf(index)].setAttribute("aria-pressed", !isHidden);
  }

  function button(index) {
    function onclick() {
      setHidden(index, !hidden.has(index));
      onChange();
    }

    function ondblclick(event) {
      event.stopPropagation(); // the chart would reset its zoom
      const isAlone = named.every((each) => hidden.has(each) === (each !== index));
      for (const each of named) setHidden(each, !isAlone && each !== index);
      onChange();
    }

    return h("button", { "aria-pressed": "true", onclick, ondblclick }, swatch(data[index]), unescaped(data[index].name));
  }

  const buttons = named.map(button);
  return h(".legend", buttons);
}
