// Paints the part of a strip that is in sight.

import { address } from "../format.js";
import { lazy } from "../lists.js";
import { ACCENT, ACCENT_WASH, FONT, INK, MUTED, RULE } from "../palette.js";
import { selection } from "../selection.js";
import { fitText } from "./text.js";

/** @import { Bar, Row, Segment, Strip, View } from "./strip.js" */
/** @typedef {{ pen: CanvasRenderingContext2D, strip: Strip, view: View, x: (share: number) => number }} Easel */

export const AXIS_HEIGHT = 38;
const TICK_PIXELS = 84;
const LABEL_PIXELS = 130;

/** @param {Bar} bar */
export const isRelated = (bar) => selection.related.has(bar.key) || selection.related.has(bar.owner ?? "");

const hatching = lazy(() => {
  const tile = new OffscreenCanvas(6, 6);
  const pen = /** @type {OffscreenCanvasRenderingContext2D} */ (tile.getContext("2d"));
  pen.strokeStyle = "#ffffffd0";
  pen.lineWidth = 1.3;
  pen.stroke(new Path2D("M-1 1l2-2M0 6l6-6M5 7l2-2"));
  return /** @type {CanvasPattern} */ (pen.createPattern(tile, "repeat"));
});

/** @type {(canvas: HTMLCanvasElement, strip: Strip, view: View) => void} */
export function paint(canvas, strip, view) {
  const { width, height, left, start, end, scroll } = view;
  canvas.width = width * devicePixelRatio;
  canvas.height = height * devicePixelRatio;
  canvas.style.width = `${width}px`;
  canvas.style.height = `${height}px`;
  const pen = /** @type {CanvasRenderingContext2D} */ (canvas.getContext("2d"));
  pen.scale(devicePixelRatio, devicePixelRatio);
  pen.textBaseline = "middle";
  /** @type {Easel} */
  const easel = { pen, strip, view, x: (share) => left + ((share - start) / (end - start)) * (width - left) };
  const first = Math.floor(scroll / strip.rowHeight);
  const rows = strip.rows.slice(first, first + Math.ceil(height / strip.rowHeight));
  const fades =
    strip.axis === "time" &&
    selection.key !== null &&
    strip.rows.some((row) => !row.bright && row.bars().some(isRelated));
  for (const [index, row] of rows.entries()) {
    paintRow(easel, row, AXIS_HEIGHT + (first + index) * strip.rowHeight - scroll, fades && !row.bright);
  }
  pen.fillStyle = "#f7f8fb";
  pen.fillRect(0, 0, width, AXIS_HEIGHT - 1);
  pen.fillStyle = RULE;
  pen.fillRect(0, AXIS_HEIGHT - 1, width, 1);
  pen.fillRect(left - 1, 0, 1, height);
  for (const segment of strip.segments) if (segment.end > start && segment.start < end) paintSegment(easel, segment);
}

/** @type {(easel: Easel, row: Row, y: number, fades: boolean) => void} */
function paintRow(easel, row, y, fades) {
  const { pen, strip, view, x } = easel;
  const marked = strip.axis === "time" ? row.key === selection.key : selection.related.has(row.key ?? "");
  if (marked) {
    pen.fillStyle = ACCENT_WASH;
    pen.fillRect(0, y, view.width, strip.rowHeight);
  }
  pen.fillStyle = "#f0f2f6";
  pen.fillRect(0, y + strip.rowHeight - 0.5, view.width, 1);
  const style = marked ? "600 11px" : "11px";
  pen.font = `${style} ${FONT}`;
  pen.fillStyle = marked ? ACCENT : INK;
  pen.fillText(fitText(row.label, view.left - 18, style, "end"), 10, y + strip.rowHeight / 2);
  pen.font = `10px ${FONT}`;
  pen.fillStyle = MUTED;
  for (const [side, text] of (row.scale ?? []).entries()) {
    pen.fillText(text, view.left - 6 - pen.measureText(text).width, side ? y + strip.rowHeight - 7 : y + 7);
  }

  const room = strip.rowHeight - 4;
  let lastPixel = -1;
  /** @type {[number, number, number, number][]} */
  const outlines = [];
  for (const bar of row.bars()) {
    if (bar.end < view.start || bar.start > view.end) continue;
    const from = Math.max(view.left, x(bar.start));
    const width = Math.max(1, Math.min(view.width, x(bar.end)) - from);
    const faded = fades && !isRelated(bar);
    // Of the slivers in one pixel, one is enough.
    const pixel = width === 1 && bar.top === undefined ? 2 * Math.floor(from) + Number(faded) : -1;
    if (pixel >= 0 && pixel === lastPixel && bar.key !== selection.key) continue;
    lastPixel = pixel;
    const top = y + 2 + (bar.top ?? 0) * room;
    const height = ((bar.bottom ?? 1) - (bar.top ?? 0)) * room;
    pen.globalAlpha = faded ? 0.28 : 1;
    paintBar(easel, bar, [from, top, row.scale ? width + 0.5 : width > 3 ? width - 0.7 : width, height]);
    if (bar.key === selection.key || (strip.axis === "address" && selection.related.has(bar.key)))
      outlines.push([from, top, width, height]);
  }
  pen.globalAlpha = 1;
  for (const { start, end, color, above } of row.rules?.() ?? []) {
    if (end < view.start || start > view.end) continue;
    const from = Math.max(view.left, x(start));
    const width = Math.max(1, Math.min(view.width, x(end)) - from);
    pen.fillStyle = color;
    pen.fillRect(from, above ? y : y + strip.rowHeight - 3, width, 3);
  }
  pen.strokeStyle = INK;
  pen.lineWidth = 1.5;
  for (const outline of outlines) pen.strokeRect(...outline);
}

/** @type {(easel: Easel, bar: Bar, box: [number, number, number, number]) => void} */
function paintBar({ pen, x }, bar, box) {
  const [left, top, width, height] = box;
  const parts = bar.parts && width > 3 ? bar.parts : [{ color: bar.color, share: 1 }];
  const fullWidth = Math.max(width, x(bar.end) - x(bar.start));
  let from = x(bar.start);
  for (const { color, share } of parts) {
    const [start, end] = [Math.max(left, from), Math.min(left + width, from + share * fullWidth)];
    pen.fillStyle = color;
    if (end > start) pen.fillRect(start, top, end - start, height);
    from += share * fullWidth;
  }
  if (bar.hatched) {
    pen.fillStyle = hatching();
    pen.fillRect(...box);
  }
  if (width > LABEL_PIXELS && height > 11 && bar.label) {
    const text = fitText(bar.label, width - 12, "10px", "end");
    pen.fillStyle = "#ffffffd8";
    pen.fillRect(left + 3, top + height / 2 - 5.5, pen.measureText(text).width + 4, 11);
    pen.fillStyle = INK;
    pen.fillText(text, left + 5, top + height / 2 + 0.5);
  }
}

/** @type {(easel: Easel, segment: Segment) => void} */
function paintSegment({ pen, strip, view, x }, { label, start, end, from, to }) {
  const [left, right] = [Math.max(view.left, x(start)), Math.min(view.width, x(end))];
  pen.fillStyle = "#aab3c3";
  if (x(start) > view.left && x(end) - x(start) > 16) pen.fillRect(left - 1, 0, 1, view.height);
  pen.font = `600 11px ${FONT}`;
  pen.fillStyle = INK;
  pen.fillText(fitText(label, right - left - 8, "600 11px", "start"), left + 5, 11);
  if (to <= from || right - left < TICK_PIXELS * 0.7) return;

  const perPixel = (to - from) / (x(end) - x(start));
  const step = tickStep(strip.axis, perPixel * TICK_PIXELS);
  pen.font = `10px ${FONT}`;
  pen.fillStyle = MUTED;
  const firstTick = Math.ceil((from + (left - x(start)) * perPixel) / step - 1e-9);
  for (let tick = firstTick; tick <= firstTick + view.width / TICK_PIXELS; tick++) {
    const at = x(start) + (tick * step - from) / perPixel;
    const text = strip.axis === "time" ? timeTick(tick * step, step) : address(tick * step);
    if (at + pen.measureText(text).width + 6 > right) break;
    pen.fillRect(at, AXIS_HEIGHT - 8, 1, 7);
    pen.fillText(text, at + 4, AXIS_HEIGHT - 10);
  }
}

/** @type {(axis: Strip["axis"], least: number) => number} */
function tickStep(axis, least) {
  if (axis === "address") return 2 ** Math.max(0, Math.ceil(Math.log2(least)));
  const power = 10 ** Math.floor(Math.log10(least));
  return power * ([1, 2, 5].find((factor) => factor * power >= least) ?? 10);
}

/** @type {(microseconds: number, step: number) => string} */
function timeTick(microseconds, step) {
  const [unit, size] = step >= 100 ? ["ms", 1000] : ["µs", 1];
  const digits = Math.min(9, Math.max(0, -Math.floor(Math.log10(step / size) + 1e-9)));
  return `${(microseconds / size).toFixed(digits)} ${unit}`;
}
