// A plotly chart that follows the selection. A point's `customdata` is the key that a click on it selects.

import { errorMessage, html, onResize, replace } from "../dom.js";
import { FONT, INK, MUTED, RULE } from "../palette.js";
import { loadPlotly } from "../resources.js";
import { follow, select, selection } from "../selection.js";
import { listenToChartKeys, rangesOf } from "./chart_controls.js";
import { keptView } from "./kept_view.js";

/** @import { Setting } from "../location.js" */
/** @typedef {{ traces: object[], xaxis?: object, yaxis?: object, layout?: object }} Figure */

const CONFIG = { displayModeBar: false, showTips: false, doubleClick: "autosize" };
const AXIS = {
  gridcolor: RULE,
  linecolor: RULE,
  zerolinecolor: RULE,
  automargin: true,
  ticklabelstandoff: 4,
  ticks: "",
};
const LAYOUT = {
  font: { family: FONT, size: 11, color: MUTED },
  margin: { l: 10, r: 14, t: 10, b: 10 },
  legend: { orientation: "h", x: 0, y: 1, yanchor: "bottom", traceorder: "normal" },
  hoverlabel: { bgcolor: INK, bordercolor: INK, align: "left", font: { family: FONT, size: 12, color: "white" } },
  hovermode: "closest",
};

/**
 * Plotly reads tags and entities in every text, so a name must pass through here.
 * @param {string} text
 */
export const plain = (text) => text.replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");

/** @param {string[]} lines */
export const hoverText = (...lines) => lines.map(plain).join("<br>");

/** @param {string} text */
export const axisTitle = (text) => ({ title: { text, standoff: 8, font: { size: 12 } } });

/**
 * Fades the points outside the selection, if any is inside.
 * @param {(string | null)[]} keys
 */
export function fading(keys, full = 1) {
  const inside = keys.map((key) => key !== null && selection.related.has(key));
  const any = inside.includes(true);
  return inside.map((each) => (!any ? full : each ? 1 : 0.35));
}

/**
 * @param {Setting} zoomSetting
 * @param {number} height
 * @param {() => Figure} figure Called again for each selection.
 */
export function chart(zoomSetting, height, figure) {
  const about = { role: "application", "aria-label": "Chart", "aria-busy": "true" };
  const element = html("div", { class: "chart", style: `height: ${height}px`, ...about });
  const kept = keptView(zoomSetting, 4, element);
  let ranges = kept.read()?.numbers ?? null;
  const showPointOfKeys = listenToChartKeys(element, zoomTo);
  let drawn = "";
  let timer = 0;
  let inSight = false;

  /** @param {number[] | null} wanted */
  function zoomTo(wanted) {
    ranges = wanted;
    kept.keep(ranges);
    drawSoon();
  }

  async function draw() {
    const plotly = await loadPlotly();
    // Charts that waited for plotly together would otherwise all be drawn before the page could answer.
    await new Promise((resume) => setTimeout(resume));
    if (!element.isConnected) return;
    const { traces, xaxis, yaxis, layout } = figure();
    const width = element.clientWidth;
    const [x, y] = [xaxis, yaxis].map((own, axis) => ({
      ...AXIS,
      ...own,
      ...(ranges && { range: ranges.slice(2 * axis, 2 * axis + 2), autorange: false }),
    }));
    const whole = { ...LAYOUT, width, height, xaxis: x, yaxis: y, ...layout };
    const [before, wanted] = [drawn, JSON.stringify([traces, whole])];
    drawn = wanted;
    if (wanted !== before) {
      const plot = await plotly.react(element, traces, whole, CONFIG);
      if (!before) {
        plot.on("plotly_click", ({ points: [point] }) => point.customdata && select(point.customdata));
        // A drag sets ranges, and a double click asks for automatic ones.
        plot.on("plotly_relayout", (change) => zoomTo("xaxis.autorange" in change ? null : rangesOf(element)));
      }
    }
    showPointOfKeys();
    element.removeAttribute("aria-busy");
  }

  // A chart is slow to draw, so it waits until it is in sight, and lets the quicker widgets answer a click first.
  function drawSoon() {
    if (!inSight) return element.removeAttribute("aria-busy");
    element.setAttribute("aria-busy", "true");
    clearTimeout(timer);
    timer = setTimeout(() => draw().catch((error) => replace(element, errorMessage(error))), 30);
  }

  new IntersectionObserver((changes) => {
    inSight = changes[changes.length - 1].isIntersecting;
    drawSoon();
  }).observe(element);
  onResize(element, () => inSight && drawSoon());
  follow(element, drawSoon);
  return element;
}
