// Rows of bars over an axis that zooms: the timeline and the memory maps. A canvas keeps 80,000 bars quick.

import { html, oncePerFrame, onResize } from "../dom.js";
import { clamp } from "../lists.js";
import { describe } from "../model/describe.js";
import { closestIndex, follow, select, selection } from "../selection.js";
import { button, note, spacer, toolbar } from "./controls.js";
import { GESTURE_HINT, listen, pointIn, zoomButtons } from "./gestures.js";
import { keptView } from "./kept_view.js";
import { nextBar } from "./strip_cursor.js";
import { AXIS_HEIGHT, isRelated, paint } from "./strip_painter.js";
import { hideTooltip, showTooltip } from "./tooltip.js";

/** @import { Child } from "../dom.js" */
/** @import { Setting } from "../location.js" */
/** @import { Fact } from "../model/describe.js" */
/** @import { Model } from "../model/model.js" */
/** @import { Gestures } from "./gestures.js" */
/** @import { Cursor } from "./strip_cursor.js" */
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
/**
 * @typedef {object} Row
 * @property {string} label
 * @property {string} [key]
 * @property {() => Bar[]} bars
 * @property {() => Rule[]} [rules]
 * @property {boolean} [bright] It never fades.
 * @property {[top: string, bottom: string]} [scale] Its bars stack into a plot of this range.
 */
/** @typedef {{ start: number, end: number, color: string, above: boolean }} Rule A line above or below a bar. */
/** @typedef {{ label: string, start: number, end: number, from: number, to: number }} Segment Values run `from`, `to`. */
/**
 * @typedef {object} Strip
 * @property {"time" | "address"} axis Time is in microseconds. On it, bars outside the selection fade.
 * @property {string} name
 * @property {Setting} viewSetting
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
  const canvas = html("canvas", { role: "application", "aria-label": strip.name });
  const kept = keptView(strip.viewSetting, 3, canvas);
  /** @type {Cursor | null} */
  let cursor = null;
  const redraw = oncePerFrame(() => {
    view.scroll = scroller.scrollTop;
    paint(canvas, strip, view);
    canvas.dataset.shows = `${view.start} ${view.end}`;
  });
  const content = html("div", { style: `height: ${AXIS_HEIGHT + rows.length * rowHeight + 4}px` }, canvas);
  const scroller = html("div", { class: "scroller", tabindex: -1, scroll: scrolled }, content);
  const keep = () => kept.keep([view.start, view.end, Math.round(scroller.scrollTop)]);

  function scrolled() {
    if (kept.read()) keep();
    redraw();
  }

  const span = () => view.end - view.start;
  const plotWidth = () => view.width - view.left;
  /** @param {number} x */
  const shareAt = (x) => view.start + ((x - view.left) / plotWidth()) * span();

  /** @type {(start: number, length: number) => void} */
  function showRange(start, length) {
    const allowed = clamp(length, NARROWEST_VIEW, 1);
    view.start = clamp(start, 0, 1 - allowed);
    view.end = view.start + allowed;
    redraw();
  }

  /** @type {(start: number, length: number) => void} */
  function goTo(start, length) {
    showRange(start, length);
    keep();
  }

  /** @type {() => Cursor | null} */
  function cursorAtSelection() {
    if (cursor && (cursor.bar ?? rows[cursor.row]).key === selection.key) return cursor;
    const label = rows.findIndex(({ key }) => key === selection.key);
    const row = label < 0 ? rows.findIndex(({ bars }) => bars().some(({ key }) => key === selection.key)) : label;
    return row < 0 ? null : { row, bar: rows[row].bars().find(({ key }) => key === selection.key) ?? null };
  }

  /** @type {(right: number, down: number) => void} */
  function step(right, down) {
    const from = selection.key ? cursorAtSelection() : null;
    const above = { row: Math.ceil(scroller.scrollTop / rowHeight) - 1, bar: null };
    const { row, bar } = from ? nextBar(rows, from, right, down) : nextBar(rows, above, 0, 1);
    if (row < 0) return;
    cursor = { row, bar };
    scroller.scrollTop = clamp(scroller.scrollTop, (row + 1) * rowHeight + AXIS_HEIGHT - view.height, row * rowHeight);
    if (bar && (bar.start >= view.end || bar.end <= view.start)) showRange(bar.start - span() / 4, span());
    select(bar?.key ?? rows[row].key ?? null, { newStep: false });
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
      goTo(view.start - (right / plotWidth()) * span(), span());
    },
    zoom(factor, at) {
      const pivot = at ? shareAt(Math.max(at.x, view.left)) : (view.start + view.end) / 2;
      const length = clamp(span() / factor, NARROWEST_VIEW, 1);
      goTo(pivot - ((pivot - view.start) * length) / span(), length);
    },
    fit: () => goTo(0, 1),
    step,
    click(event) {
      const { row, bar, onLabel } = hit(event);
      cursor = row ? { row: rows.indexOf(row), bar: bar ?? null } : null;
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
    const related = selection.key ? rows.flatMap((row) => row.bars().filter(isRelated)) : [];
    const own = related.filter(({ key }) => key === selection.key && !key.startsWith("layer:"));
    for (const bar of own.length ? own : related) [start, end] = [Math.min(start, bar.start), Math.max(end, bar.end)];
    return start <= end ? { start, length: end - start } : null;
  }

  function zoomToSelection() {
    const range = selectedRange();
    if (range) goTo(range.start - range.length / 4, range.length * 1.5);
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
    if (kept.read()) keep();
    redraw();
  }

  listen(canvas, gestures);
  onResize(scroller, () => {
    const first = view.width === 0 ? kept.read() : null;
    const resized = view.width > 0;
    view.width = scroller.clientWidth;
    view.height = scroller.clientHeight;
    view.left = Math.min(strip.labelWidth, Math.round(view.width * 0.3));
    if (first) {
      showRange(first.numbers[0], first.numbers[1] - first.numbers[0]);
      scroller.scrollTop = first.numbers[2];
    }
    if (resized || first?.current) redraw();
    else reveal();
  });
  const element = html(
    "div",
    { class: "strip" },
    toolbar(
      tools,
      spacer(),
      strip.axis === "time" && button("To selection", zoomToSelection, "Zoom to selection"),
      zoomButtons(gestures),
    ),
    scroller,
    legend && html("footer", {}, legend, note(GESTURE_HINT)),
  );
  follow(element, reveal);
  return element;
}
