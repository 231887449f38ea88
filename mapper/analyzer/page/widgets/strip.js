// Rows of bars over an axis that zooms: the timeline and the memory maps. A canvas keeps 80,000 bars quick.

import { html, oncePerFrame, onResize } from "../dom.js";
import { clamp } from "../lists.js";
import { describe } from "../model/describe.js";
import { closestIndex, follow, select, selection } from "../selection.js";
import { button, note, spacer, toolbar } from "./controls.js";
import { GESTURE_HINT, listen, pointIn, zoomButtons } from "./gestures.js";
import { AXIS_HEIGHT, isRelated, paint } from "./strip_painter.js";
import { hideTooltip, showTooltip } from "./tooltip.js";

/** @import { Child } from "../dom.js" */
/** @import { Fact } from "../model/describe.js" */
/** @import { Model } from "../model/model.js" */
/** @import { Gestures } from "./gestures.js" */
/**
 * `start` and `end` are shares of the whole axis, and `top` and `bottom` of the row.
 * @typedef {object} Bar
 * @property {number} start
 * @property {number} end
 * @property {number} [top]
 * @property {number} [bottom]
 * @property {string} color
 * @property {{ color: string, share: number }[]} [parts] Painted in place of `color` where there is room.
 * @property {boolean} [hatched]
 * @property {string} label
 * @property {string} key
 * @property {string} [owner] The key of the layer that it works for.
 * @property {() => Fact[]} [facts] These replace or precede those of the key.
 */
/** @typedef {{ label: string, key?: string, bars: () => Bar[] }} Row */
/** @typedef {{ label: string, start: number, end: number, from: number, to: number }} Segment Values run `from`, `to`. */
/**
 * @typedef {object} Strip
 * @property {"time" | "address"} axis Time is in microseconds. On it, bars outside the selection fade.
 * @property {Segment[]} segments
 * @property {Row[]} rows
 * @property {number} rowHeight
 * @property {number} labelWidth
 * @property {number} [firstShare] How much of the axis is shown at first.
 */
/** @typedef {{ start: number, end: number, scroll: number, left: number, width: number, height: number }} View */

const NARROWEST_VIEW = 1e-7;
const REACH_PIXELS = 2;

/** @type {(model: Model, strip: Strip, tools: Child[], legend: Child) => HTMLElement} */
export function stripView(model, strip, tools, legend) {
  const { rows, rowHeight } = strip;
  /** @type {View} */
  const view = { start: 0, end: strip.firstShare ?? 1, scroll: 0, left: strip.labelWidth, width: 0, height: 0 };
  const canvas = html("canvas", { role: "img", "aria-label": `Rows of bars by ${strip.axis}` });
  const redraw = oncePerFrame(() => {
    view.scroll = scroller.scrollTop;
    paint(canvas, strip, view);
    canvas.dataset.shows = `${view.start} ${view.end}`;
  });
  const content = html("div", { style: `height: ${AXIS_HEIGHT + rows.length * rowHeight + 4}px` }, canvas);
  const scroller = html("div", { class: "scroller", scroll: redraw }, content);

  const span = () => view.end - view.start;
  const plotWidth = () => view.width - view.left;
  /** @param {number} x */
  const shareAt = (x) => view.start + ((x - view.left) / plotWidth()) * span();

  /** @type {(start: number, length: number) => void} */
  function showRange(start, length) {
    const kept = clamp(length, NARROWEST_VIEW, 1);
    view.start = clamp(start, 0, 1 - kept);
    view.end = view.start + kept;
    redraw();
  }

  /** @param {MouseEvent} event */
  function hit(event) {
    const { x, y } = pointIn(event, canvas);
    const position = (y - AXIS_HEIGHT + view.scroll) / rowHeight;
    const row = y < AXIS_HEIGHT ? undefined : rows[Math.floor(position)];
    const depth = position % 1;
    const bars = x < view.left ? [] : (row?.bars() ?? []);
    /** @param {number} reach */
    const within = (reach) =>
      bars.findLast(
        ({ start, end, top = 0, bottom = 1 }) =>
          start <= shareAt(x + reach) && end >= shareAt(x - reach) && top <= depth && depth <= bottom,
      );
    return { row, bar: within(0) ?? within(REACH_PIXELS), onLabel: x < view.left };
  }

  /** @type {Gestures} */
  const gestures = {
    scrolls: true,
    pan(right, down) {
      scroller.scrollTop -= down;
      showRange(view.start - (right / plotWidth()) * span(), span());
    },
    zoom(factor, at) {
      const pivot = at ? shareAt(Math.max(at.x, view.left)) : (view.start + view.end) / 2;
      const length = clamp(span() / factor, NARROWEST_VIEW, 1);
      showRange(pivot - ((pivot - view.start) * length) / span(), length);
    },
    click(event) {
      const { row, bar, onLabel } = hit(event);
      select(bar?.key ?? (onLabel || strip.axis === "address" ? row?.key : null) ?? null);
    },
    hover(event) {
      const { row, bar, onLabel } = hit(event);
      const key = onLabel ? row?.key : bar?.key;
      canvas.style.cursor = key ? "pointer" : "";
      if (!key) return hideTooltip();
      const description = describe(model, key);
      const own = bar?.facts?.() ?? [];
      const rest = description.facts.filter(([label]) => !own.some(([replaced]) => replaced === label));
      showTooltip(event, { ...description, facts: [...own, ...rest] });
    },
  };

  function selectedRange() {
    let [start, end] = [1, 0];
    const bars = selection.key ? rows.flatMap((row) => row.bars().filter(isRelated)) : [];
    for (const bar of bars) [start, end] = [Math.min(start, bar.start), Math.max(end, bar.end)];
    return start <= end ? { start, length: end - start } : null;
  }

  function zoomToSelection() {
    const range = selectedRange();
    if (range) showRange(range.start - range.length / 4, range.length * 1.5);
  }

  function reveal() {
    const range = strip.axis === "time" && span() < 1 ? selectedRange() : null;
    if (range && (range.start > view.end || range.start + range.length < view.start)) {
      showRange(range.start - span() / 4, span());
    }
    const keys = rows.map((row) => row.key);
    const top = (strip.axis === "time" ? keys.indexOf(selection.key ?? "") : closestIndex(keys)) * rowHeight;
    const room = view.height - AXIS_HEIGHT;
    const hidden = top + rowHeight < scroller.scrollTop || top > scroller.scrollTop + room - rowHeight / 2;
    if (top >= 0 && hidden && document.activeElement !== canvas) scroller.scrollTop = top - room / 3;
    redraw();
  }

  listen(canvas, gestures);
  onResize(scroller, () => {
    view.width = scroller.clientWidth;
    view.height = scroller.clientHeight;
    view.left = Math.min(strip.labelWidth, Math.round(view.width * 0.3));
    reveal();
  });
  const element = html(
    "div",
    { class: "strip" },
    toolbar(
      tools,
      spacer(),
      strip.axis === "time" && button("To selection", zoomToSelection, "Zoom to selection"),
      zoomButtons(gestures, () => showRange(0, 1)),
    ),
    scroller,
    html("footer", {}, legend, note(GESTURE_HINT)),
  );
  follow(element, reveal);
  return element;
}
