// Where the keyboard goes next among a strip's bars.

import { clamp, groupBy } from "../lists.js";

/** @import { Bar, Row } from "./strip.js" */
/** @typedef {{ row: number, bar: Bar | null }} Cursor Without a bar, it is on the row's label. */

/**
 * Across, it goes through a row's label and bars. Down, it goes to the nearest bar of the next row.
 * @type {(rows: Row[], from: Cursor, right: number, down: number) => Cursor}
 */
export function nextBar(rows, from, right, down) {
  let row = from.row + down;
  while (down && rows[row] && !stopsOf(rows[row]).length) row += down;
  const stops = rows[row] ? stopsOf(rows[row]) : [];
  if (!stops.length) return from;
  if (right) {
    const at = stops.findIndex((bar) => bar?.key === from.bar?.key && bar?.start === from.bar?.start);
    return { row, bar: stops[clamp(at + right, 0, stops.length - 1)] };
  }
  /** @param {Bar | null} bar */
  const middle = (bar) => (bar ? (bar.start + bar.end) / 2 : -1);
  /** @param {Bar | null} bar */
  const distance = (bar) => Math.abs(middle(bar) - middle(from.bar));
  return { row, bar: stops.reduce((nearest, bar) => (distance(bar) < distance(nearest) ? bar : nearest)) };
}

/** @param {Row} row */
function stopsOf(row) {
  const bars = [...groupBy(row.bars(), (bar) => `${bar.key} ${bar.start}`).values()].map(([bar]) => bar);
  return [...(row.key ? [null] : []), ...bars.sort((a, b) => a.start - b.start)];
}
