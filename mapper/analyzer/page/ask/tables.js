// Draws the tables of any answer. A field's name gives its heading and its unit.

import { html } from "../dom.js";
import { bytes, capitalized, fixed, significant, words } from "../format.js";
import { card } from "../widgets/controls.js";
import { dataTable } from "../widgets/table.js";
import { link, linked, plainText } from "./text.js";

/** @import { Cell } from "../csv.js" */
/** @import { Shown } from "../frame.js" */
/** @import { Column } from "../widgets/table.js" */
/** @import { Answer } from "./answers.js" */
/** @typedef {Record<string, any>} Row */

const LETTER_WIDTH = 6.6;
const WIDEST_NAME = 260;
const WIDEST_TEXT = 420;
/** @type {[ending: RegExp, unit: string, format: (value: number) => string][]} */
const UNITS = [
  [/_us$/, " (sim. µs)", (value) => fixed(value, 2)],
  [/_ms$/, " (ms)", significant],
  [/(^|_)mb_s$/, " MB/s", fixed],
  [/_percent$/, " %", (value) => fixed(value, 1)],
  [/(?<=bytes)$/, "", bytes],
  [/$/, "", significant],
];

/** @type {(shown: Shown, answer: Answer) => HTMLElement[]} */
export function tables(shown, answer) {
  return Object.entries(answer).flatMap(([field, value]) => {
    /** @type {Row[]} */
    const rows = (Array.isArray(value) ? value : value?.rows) ?? [];
    if (typeof rows[0] !== "object") return [];
    const name = capitalized(words(field));
    const fields = [...new Set(rows.flatMap(Object.keys))].filter((each) => rows.some((row) => row[each] != null));
    /** @param {Row} row */
    const key = (row) => (row[fields[0]]?.digest === shown.model.digest ? row[fields[0]].key : null);
    const columns = fields.map((each) => column(shown, each, rows));
    const part = value.total > rows.length ? `${fixed(rows.length)} of ${fixed(value.total)} rows` : "";
    return [card(name, part, dataTable({ name, rows, key, columns }))];
  });
}

/** @type {(shown: Shown, field: string, rows: Row[]) => Column<Row>} */
function column(shown, field, rows) {
  const sample = rows.find((row) => row[field] != null)?.[field];
  /** @param {Row} row */
  const value = (row) => cell(row[field]);
  if (typeof sample === "number") {
    const [ending, unit, format] = UNITS.find(([each]) => each.test(field)) ?? UNITS[0];
    return { title: capitalized(words(field.replace(ending, "")) + unit).trim(), value, format };
  }
  const title = capitalized(words(field));
  const letters = rows.reduce((most, row) => Math.max(most, String(value(row)).length), title.length + 2);
  const width = Math.min(sample.name === undefined ? WIDEST_TEXT : WIDEST_NAME, 18 + LETTER_WIDTH * letters);
  if (sample.parts) return { title, value, width, render: (row) => html("span", {}, linked(shown, row[field])) };
  if (sample.name === undefined) return { title, value, width };
  return {
    title,
    value,
    width,
    render: (row) => row[field] && html("span", { class: "name" }, link(shown, row[field])),
  };
}

/** @type {(value: any) => Cell} */
function cell(value) {
  if (typeof value === "boolean") return value ? "yes" : "no";
  if (typeof value !== "object" || value === null) return value ?? null;
  return value.parts ? plainText(value) : (value.name ?? JSON.stringify(value));
}
