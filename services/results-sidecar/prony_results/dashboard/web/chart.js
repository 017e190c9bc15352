// Draws Plotly's JSON in the page's colours. Plotly is large, so it is fetched only once there is a chart.

import { h } from "./dom.js";

export const COLOURS = ["#3b76f0", "#ea580c", "#0d9f6e", "#a855f7", "#db2777", "#0891b2", "#ca8a04", "#64748b"];
const drawn = new Map();
let loading;

/** Plotly reads markup in names and labels. */
export const plain = (text) => text.replace(/&/g, "&amp;").replace(/</g, "&lt;").replace(/>/g, "&gt;");
export const localTime = (time) => new Date(new Date(time) - 60_000 * new Date(time).getTimezoneOffset()).toISOString().slice(0, -1);

function plotly() {
  return (loading ??= new Promise((onload, onerror) => document.head.append(h("script", { src: "plotly.js", onload, onerror }))));
}

function template() {
  const { backgroundColor: bgcolor, borderRightColor: line, color, fontFamily: family } = getComputedStyle(document.querySelector("aside"));
  const quiet = getComputedStyle(document.getElementById("jump")).color;
  const axis = { gridcolor: line, linecolor: line, zerolinecolor: line, automargin: true, title: { standoff: 8 }, spikecolor: quiet };
  return {
    layout: {
      colorway: COLOURS, paper_bgcolor: bgcolor, plot_bgcolor: bgcolor, font: { family, size: 11, color: quiet },
      margin: { l: 10, r: 12, t: 10, b: 10 }, xaxis: axis, yaxis: axis, hovermode: "closest",
      hoverlabel: { bgcolor, bordercolor: quiet, font: { family, color }, namelength: -1, align: "left" },
      legend: { orientation: "h", x: 0, y: 1.02, yanchor: "bottom" },
    },
  };
}

async function paint(element) {
  try {
    await plotly();
  } catch {
    loading = undefined;
    return void setTimeout(() => drawn.has(element) && paint(element), 2000);
  }
  await new Promise((resume) => setTimeout(resume)); // a task for each chart, so the page answers between them
  if (!element.isConnected || !drawn.has(element)) return;
  const { figure: { data, layout }, onPick } = drawn.get(element);
  await Plotly.react(element, data, { uirevision: 1, ...layout, width: element.clientWidth, template: template() }, { displayModeBar: false, showTips: false });
  element.removeAllListeners?.("plotly_click");
  if (onPick) element.on("plotly_click", ({ points }) => onPick(points[0].customdata));
}

// An element that leaves the page has no size any more.
const sizes = new ResizeObserver((changes) => {
  for (const { target } of changes) {
    if (target.isConnected) {
      paint(target);
      continue;
    }
    sizes.unobserve(target);
    drawn.delete(target);
    window.Plotly?.purge(target);
  }
});

export function chart(figure, title, onPick) {
  const element = h(".chart", { role: "img", "aria-label": title ?? figure.layout.yaxis?.title?.text ?? "A chart" });
  element.style.height = `${figure.layout.height}px`;
  drawn.set(element, { figure, onPick });
  sizes.observe(element);
  return element;
}

export function redraw(element, figure) {
  drawn.set(element, { figure });
  paint(element);
}

export const repaintAll = () => drawn.forEach((_, element) => paint(element));
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", repaintAll);
