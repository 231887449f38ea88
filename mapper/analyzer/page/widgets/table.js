// A table that sorts, searches, resets and exports. Only the rows in sight are in the page.

import { downloadCsv } from "../csv.js";
import { html, oncePerFrame, onResize } from "../dom.js";
import { counted, fixed, slug } from "../format.js";
import { clamp, lazy, sum } from "../lists.js";
import { fusedNames } from "../model/counterparts.js";
import { closestIndex, follow, mark, select } from "../selection.js";
import { button, clippedName, note, searchBox, spacer, toolbar } from "./controls.js";

/** @import { Cell } from "../csv.js" */
/** @import { Child } from "../dom.js" */
/** @import { Context } from "../frame.js" */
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
 * @param {Context} [table.context] With it, the URL keeps the search and the order, and ONNX nodes find their layers.
 * @param {string} table.name
 * @param {Row[]} table.rows
 * @param {(row: Row) => string | null} table.key
 * @param {(row: Row) => string} [table.owner] The row is also marked when this is.
 * @param {Column<Row>[]} table.columns
 * @param {Child[]} [table.tools]
 * @param {boolean} [table.wraps] Its rows may differ in height, so all are in the page.
 */
export function dataTable({ context, name, rows, key, owner, columns, tools = [], wraps = false }) {
  const [searchSetting, orderSetting] = ["search", "order"].map((what) => context?.setting(`${slug(name)}.${what}`));
  let shown = rows;
  let order = orderNamed(orderSetting?.get(), columns);
  let drawnFrom = -1;
  /** The one row that Tab stops at. */
  let current = 0;
  const searchTexts = lazy(() =>
    rows.map((row) =>
      [
        ...columns.map((column) => cellText(column, row)),
        ...(context ? fusedNames(context.model, owner?.(row) ?? key(row)) : []),
      ]
        .join("\n")
        .toLowerCase(),
    ),
  );
  const search = searchBox("Search the table", searchSetting, arrange);
  const count = note("");
  const widths = columns.map((column) => column.width ?? Math.max(76, 30 + 6.4 * column.title.length));
  const headings = columns.map((column, index) =>
    html(
      "th",
      { class: column.format && "number", style: `width: ${widths[index]}px` },
      button(column.title, () => sortBy(column)),
    ),
  );
  const body = html("tbody", { keydown: onKey });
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
    { class: wraps ? "table wraps" : "table" },
    toolbar(tools, search, count, spacer(), button("Reset", reset), button("Export CSV", exportCsv)),
    scroller,
  );

  /** @param {Column<Row>} column */
  function sortBy(column) {
    order = { column, sign: order?.column === column ? -order.sign : column.format ? -1 : 1 };
    orderSetting?.set(`${order.sign < 0 ? "-" : ""}${slug(column.title)}`, { newStep: false });
    arrange();
  }

  function reset() {
    order = null;
    search.value = "";
    for (const setting of [searchSetting, orderSetting]) setting?.set(null, { newStep: false });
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
    current = 0;
    draw();
  }

  function firstRow() {
    return wraps ? 0 : Math.max(0, (Math.floor(scroller.scrollTop / ROW_HEIGHT / SPARE_ROWS) - 1) * SPARE_ROWS);
  }

  function draw() {
    drawnFrom = firstRow();
    const end = wraps
      ? shown.length
      : Math.min(shown.length, drawnFrom + Math.ceil(innerHeight / ROW_HEIGHT) + 2 * SPARE_ROWS);
    /** @param {number} hidden */
    const gap = (hidden) =>
      hidden > 0 && html("tr", { "aria-hidden": "true", style: `height: ${hidden * ROW_HEIGHT}px` });
    const focused = document.activeElement?.closest("tr");
    const link = [...(focused?.querySelectorAll("a") ?? [])].findIndex((each) => each.matches(":focus"));
    const hadFocus = focused?.parentElement === body;
    current = clamp(current, drawnFrom, end - 1);
    const drawn = shown.slice(drawnFrom, end).map((row, offset) => drawRow(row, drawnFrom + offset));
    body.replaceChildren(...[gap(drawnFrom), ...drawn, gap(shown.length - end)].filter((each) => each !== false));
    const row = drawn[current - drawnFrom];
    if (hadFocus) (row?.querySelectorAll("a")[link] ?? row)?.focus({ preventScroll: true });
  }

  /** @param {KeyboardEvent} event */
  function onKey(event) {
    const page = Math.max(1, Math.floor(scroller.clientHeight / ROW_HEIGHT) - 1);
    const moves = { ArrowUp: -1, ArrowDown: 1, PageUp: -page, PageDown: page, Home: -Infinity, End: Infinity };
    const move = new Map(Object.entries(moves)).get(event.key);
    if (event.target instanceof HTMLTableRowElement && ["Enter", " "].includes(event.key)) event.target.click();
    else if (move) {
      current = clamp(current + move, 0, shown.length - 1);
      if (!wraps)
        scroller.scrollTop = clamp(scroller.scrollTop, (current + 1 - page) * ROW_HEIGHT, current * ROW_HEIGHT);
      draw();
      if (wraps) document.activeElement?.scrollIntoView({ block: "nearest" });
    } else return;
    event.preventDefault();
  }

  /** @type {(row: Row, index: number) => HTMLElement} */
  function drawRow(row, index) {
    const cells = columns.map((column) => {
      const text = cellText(column, row);
      return html("td", { class: column.format && "number", title: text }, column.render ? column.render(row) : text);
    });
    const click = () => key(row) && select(key(row));
    const focusin = () => {
      current = index;
    };
    const style = mark(key(row)) || (mark(owner?.(row)) && "related");
    return html(
      "tr",
      { class: style, "data-key": key(row), tabindex: index === current ? 0 : -1, click, focusin },
      cells,
    );
  }

  function reveal() {
    const own = closestIndex(shown.map(key));
    const top = (own < 0 && owner ? closestIndex(shown.map(owner)) : own) * ROW_HEIGHT;
    const hidden = top < scroller.scrollTop || top > scroller.scrollTop + scroller.clientHeight - 2 * ROW_HEIGHT;
    if (top >= 0 && !body.contains(document.activeElement)) {
      current = top / ROW_HEIGHT;
      if (hidden && !wraps) scroller.scrollTop = top - ROW_HEIGHT;
    }
    draw();
  }

  arrange();
  follow(element, reveal);
  onResize(element, reveal);
  return element;
}

/**
 * @template Row
 * @param {string | null | undefined} text A column's slug, after a minus if it descends.
 * @param {Column<Row>[]} columns
 */
function orderNamed(text, columns) {
  const column = columns.find(({ title }) => slug(title) === text?.replace(/^-/, ""));
  return column ? { column, sign: text?.startsWith("-") ? -1 : 1 } : null;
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
