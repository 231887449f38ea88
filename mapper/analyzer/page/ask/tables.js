// Draws the tables of any answer. A field's name gives its heading and its unit.

import { html } from "../dom.js";
import { bytes, capitalized, fixed, significant, words } from "../format.js";
import { distinct } from "../lists.js";
import { card, withCode } from "../widgets/controls.js";
import { dataTable } from "../widgets/table.js";
import { link, linked, plainText } from "./text.js";

/** @import { Cell } from "../csv.js" */
/** @import { Context, Shown } from "../frame.js" */
/** @import { Setting } from "../location.js" */
/** @import { Column } from "../widgets/table.js" */
/** @import { Answer } from "./answers.js" */
/** @typedef {Record<string, any>} Row */

const LETTER_WIDTH = 6.6;
const WIDEST_NAME = 230;
const WIDEST_TEXT = 330;
/** @type {[ending: RegExp, unit: string, format: (value: number) => string][]} */
const UNITS = [
  [/_us$/, " (sim. µs)", (value) => fixed(value, 2)],
  [/_ms$/, " (ms)", significant],
  [/(^|_)mb_s$/, " MB/s", (value) => fixed(value, 1)],
  [/_percent$/, " %", (value) => fixed(value, 1)],
  [/(?<=bytes)$/, "", bytes],
];
/** @type {Record<string, string>} */
const SPELLINGS = { onnx: "ONNX", macs: "MACs" };

/**
 * @param {Context} context
 * @param {Answer} answer
 * @param {(name: string) => Setting} setting Keeps the tables' search and order.
 */
export function tables(context, answer, setting) {
  return Object.entries(answer).flatMap(([field, value]) => {
    /** @type {Row[]} */
    const rows = (Array.isArray(value) ? value : value?.rows) ?? [];
    if (typeof rows[0] !== "object") return [];
    const name = capitalized(words(field));
    const fields = distinct(rows.flatMap(Object.keys)).filter((each) => rows.some((row) => row[each] != null));
    /** @param {Row} row */
    const key = (row) => (row[fields[0]]?.digest === context.model.digest ? row[fields[0]].key : null);
    const columns = fields.map((each) => column(context, each, rows));
    const wraps = columns.some(({ width }) => width === WIDEST_TEXT);
    const table = dataTable({ context: { ...context, setting }, name, rows, key, columns, wraps });
    table.addEventListener("focusin", offerLinks);
    return [card(name, value.total > rows.length ? `${fixed(rows.length)} of ${fixed(value.total)} rows` : "", table)];
  });
}

/**
 * Tab stops only at the links of the row that has the focus.
 * @this {HTMLElement}
 */
function offerLinks() {
  const row = document.activeElement?.closest("tr");
  for (const each of this.querySelectorAll("a")) each.tabIndex = row?.contains(each) ? 0 : -1;
}

/** @type {(style: string, parts: (string | HTMLElement)[]) => HTMLElement} */
function withQuietLinks(style, parts) {
  for (const part of parts) if (typeof part !== "string") part.tabIndex = -1;
  return html("span", { class: style }, parts);
}

/** @type {(shown: Shown, field: string, rows: Row[]) => Column<Row>} */
function column(shown, field, rows) {
  const sample = rows.find((row) => row[field] != null)?.[field];
  /** @param {Row} row */
  const value = (row) => cell(row[field]);
  const [ending, unit, format] = UNITS.find(([each]) => each.test(field)) ?? [/$/, "", significant];
  const title = capitalized(
    words(field.replace(ending, "")).replace(/^onnx|^macs/, (word) => SPELLINGS[word]) + unit,
  ).trim();
  if (typeof sample === "number") return { title, value, format };
  const letters = rows.reduce((most, row) => Math.max(most, String(value(row)).length), title.length + 2);
  const width = Math.min(sample.name === undefined ? WIDEST_TEXT : WIDEST_NAME, 18 + LETTER_WIDTH * letters);
  if (sample.parts) return { title, value, width, render: (row) => withQuietLinks("", linked(shown, row[field])) };
  if (field === "advice") return { title, value, width, render: (row) => html("span", {}, withCode(row[field])) };
  if (sample.name === undefined) return { title, value, width };
  return { title, value, width, render: (row) => row[field] && withQuietLinks("name", [link(shown, row[field])]) };
}

/** @type {(value: any) => Cell} */
function cell(value) {
  if (typeof value === "boolean") return value ? "yes" : "no";
  if (typeof value !== "object" || value === null) return value ?? null;
  if (Array.isArray(value)) return value.join(", ");
  if (value.parts) return plainText(value);
  return (
    value.name ??
    Object.entries(value)
      .map(([field, each]) => `${words(field)} ${cell(each)}`)
      .join(", ")
  );
}
