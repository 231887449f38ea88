// A chart's zoom in the URL, and its keys.

import { clamp } from "../lists.js";
import { loadPlotly } from "../resources.js";
import { select, selection } from "../selection.js";
import { listenToKeys } from "./gestures.js";

/** @typedef {{ range: number[], autorange?: boolean | string }} Axis */
/** @typedef {{ type?: string, customdata?: (string | null)[] | (string | null)[][] }} Trace */
/** @typedef {HTMLElement & { layout?: { xaxis: Axis, yaxis: Axis }, data?: Trace[] }} Plot What plotly adds to it. */

/**
 * The ends of the x axis, then those of the y axis.
 * @param {Plot} plot
 */
export const rangesOf = ({ layout }) => (layout ? [...layout.xaxis.range, ...layout.yaxis.range] : []);

/**
 * Returns a function to call after each drawing, which shows the figures of the point that the keys selected.
 * @param {Plot} plot
 * @param {(ranges: number[] | null) => void} show Null shows everything.
 */
export function listenToChartKeys(plot, show) {
  let at = -1;
  /** @param {(from: number, to: number, axis: number) => number[]} change */
  function changeRanges(change) {
    const ranges = rangesOf(plot);
    if (ranges.length) show([0, 1].flatMap((axis) => change(ranges[2 * axis], ranges[2 * axis + 1], axis)));
  }
  listenToKeys(plot, {
    pan: (right, down) =>
      changeRanges((from, to, axis) => {
        const shift = (to - from) * (axis ? down / plot.clientHeight : -right / plot.clientWidth);
        return [from + shift, to + shift];
      }),
    zoom: (factor) =>
      changeRanges((from, to) => [-1, 1].map((side) => (from + to + (side * (to - from)) / factor) / 2)),
    fit: () => show(null),
    step(right, down) {
      const points = pointsOf(plot);
      if (!points.length) return;
      if (points[at]?.key !== selection.key) at = points.findIndex(({ key }) => key === selection.key);
      at = clamp(at + right + down, 0, points.length - 1);
      select(points[at].key, { newStep: false });
    },
  });
  return () => {
    const point = document.activeElement === plot ? pointsOf(plot)[at] : null;
    if (point?.key === selection.key) loadPlotly().then((plotly) => plotly.Fx.hover(plot, [point]));
  };
}

/** @param {Plot} plot */
function pointsOf({ data = [] }) {
  return data.flatMap(({ customdata = [] }, curveNumber) =>
    customdata.flatMap((own, index) =>
      Array.isArray(own)
        ? own.flatMap((key, column) => (key ? { curveNumber, pointNumber: [index, column], key } : []))
        : own
          ? [{ curveNumber, pointNumber: /** @type {number | number[]} */ (index), key: own }]
          : [],
    ),
  );
}
