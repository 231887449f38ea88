// A table that sorts, searches, resets and exports. Only the rows in sight are in the page.

import { downloadCsv } from "../csv.js";
import { html, oncePerFrame, onResize, replace } from "../dom.js";
import { counted, fixed } from "../format.js";
import { lazy, sum } from "../lists.js";
import { closestIndex, follow, mark, select } from "../selection.js";
import { button, clippedName, note, spacer, toolbar } from "./controls.js";

/** @import { Cell } from "../csv.js" */
/** @import { Child } from "../dom.js" */
/**
 * @template Row
 * @typedef {object} Column
 * @property {string} title
 * @property {(row: Row) => Cell} value What is sorted and exported.
 * @property {(value: number) => string} [format] Makes it a column of numbers.
 * @property {(row: Row) => Child} [render] Shown in place of the value.
 * @property {number} [width] In pixels, at least.
 */

const ROW_HEIGHT = 26;
const SPARE_ROWS = 20;
const collator = new Intl.Collator("en", { numeric: true });

/**
 * @template Row
 * @param {string} title
 * @param {(row: Row) => string} value
 * @returns {Column<Row>}
 */
export const nameColumn = (title, value) => ({ title, value, render: (row) => clippedName(value(row)), width: 240 });

/**
 * @template Row
 * @param {object} table
 * @param {string} table.name
 * @param {Row[]} table.rows
 * @param {(row: Row) => string | null} table.key
 * @param {(row: Row) => string} [table.owner] The row is also marked when this is.
 * @param {Column<Row>[]} table.columns
 * @param {Child[]} [table.tools]
 */
export function dataTable({ name, rows, key, owner, columns, tools = [] }) {
  let shown = rows;
  /** @type {{ column: Column<Row>, sign: number } | null} */
  let order = null;
  let drawnFrom = -1;
  const searchTexts = lazy(() =>
    rows.map((row) =>
      columns
        .map((column) => cellText(column, row))
        .join("\n")
        .toLowerCase(),
    ),
  );
  const search = html("input", {
    type: "search",
    placeholder: "Search the table",
    "aria-label": "Search the table",
    input: arrange,
  });
  const count = note("");
  const widths = columns.map((column) => column.width ?? Math.max(76, 30 + 6.4 * column.title.length));
  const headings = columns.map((column, index) =>
    html(
      "th",
      { class: column.format && "number", style: `width: ${widths[index]}px` },
      button(column.title, () => sortBy(column)),
    ),
  );
  const body = html("tbody");
  const table = html(
    "table",
    { "aria-label": name, style: `min-width: ${sum(widths)}px` },
    html("thead", {}, html("tr", {}, headings)),
    body,
  );
  const scroller = html(
    "div",
    { class: "rows", scroll: oncePerFrame(() => drawnFrom === firstRow() || draw()) },
    table,
  );
  const element = html(
    "div",
    { class: "table" },
    toolbar(tools, search, count, spacer(), button("Reset", reset), button("Export CSV", exportCsv)),
    scroller,
  );

  /** @param {Column<Row>} column */
  function sortBy(column) {
    order = { column, sign: order?.column === column ? -order.sign : column.format ? -1 : 1 };
    arrange();
  }

  function reset() {
    order = null;
    search.value = "";
    arrange();
  }

  function exportCsv() {
    downloadCsv(name, [
      columns.map((column) => column.title),
      ...shown.map((row) => columns.map((column) => column.value(row))),
    ]);
  }

  function arrange() {
    const wanted = search.value.trim().toLowerCase();
    shown = wanted ? rows.filter((_, index) => searchTexts()[index].includes(wanted)) : rows;
    if (order) {
      const { column, sign } = order;
      shown = shown.toSorted((a, b) => compare(column.value(a), column.value(b), sign));
    }
    for (const [index, heading] of headings.entries()) {
      const sign = order?.column === columns[index] ? order.sign : 0;
      heading.setAttribute("aria-sort", ["descending", "none", "ascending"][sign + 1]);
    }
    count.textContent = (wanted ? `${fixed(shown.length)} of ` : "") + counted(rows.length, "row");
    scroller.scrollTop = 0;
    draw();
  }

  function firstRow() {
    return Math.max(0, (Math.floor(scroller.scrollTop / ROW_HEIGHT / SPARE_ROWS) - 1) * SPARE_ROWS);
  }

  function draw() {
    drawnFrom = firstRow();
    const end = Math.min(shown.length, drawnFrom + Math.ceil(innerHeight / ROW_HEIGHT) + 2 * SPARE_ROWS);
    /** @param {number} hidden */
    const gap = (hidden) =>
      hidden > 0 && html("tr", { "aria-hidden": "true", style: `height: ${hidden * ROW_HEIGHT}px` });
    replace(body, gap(drawnFrom), shown.slice(drawnFrom, end).map(drawRow), gap(shown.length - end));
  }

  /** @param {Row} row */
  function drawRow(row) {
    const cells = columns.map((column) => {
      const text = cellText(column, row);
      return html("td", { class: column.format && "number", title: text }, column.render ? column.render(row) : text);
    });
    const click = () => key(row) && select(key(row));
    /** @param {KeyboardEvent} event */
    const keydown = (event) => event.key === "Enter" && click();
    const style = mark(key(row)) || (mark(owner?.(row)) && "related");
    return html("tr", { class: style, "data-key": key(row), tabindex: 0, click, keydown }, cells);
  }

  function reveal() {
    const own = closestIndex(shown.map(key));
    const top = (own < 0 && owner ? closestIndex(shown.map(owner)) : own) * ROW_HEIGHT;
    const hidden =
      top < scroller.scrollTop - ROW_HEIGHT || top > scroller.scrollTop + scroller.clientHeight - ROW_HEIGHT;
    const focused = [...body.children].indexOf(/** @type {Element} */ (document.activeElement));
    if (top >= 0 && hidden && focused < 0) scroller.scrollTop = top - ROW_HEIGHT;
    draw();
    if (focused >= 0) body.querySelectorAll("tr")[focused]?.focus({ preventScroll: true });
  }

  arrange();
  follow(element, reveal);
  onResize(element, reveal);
  return element;
}

/**
 * @template Row
 * @param {Column<Row>} column
 * @param {Row} row
 */
function cellText(column, row) {
  const value = column.value(row);
  return typeof value === "number" && column.format ? column.format(value) : String(value ?? "");
}

/**
 * Empty cells come last in either direction.
 * @type {(a: Cell, b: Cell, sign: number) => number}
 */
function compare(a, b, sign) {
  if (a === null || b === null) return Number(a === null) - Number(b === null);
  return sign * (typeof a === "number" && typeof b === "number" ? a - b : collator.compare(String(a), String(b)));
}
