// CSV in which text stays text when a spreadsheet opens it.

import { html } from "./dom.js";
import { slug } from "./format.js";

/** @typedef {string | number | null} Cell */

const FORMULA = /^[\s\p{Cc}]*[=+\-@\uff1d\uff0b\uff0d\uff20]|^[\t\r\n]/u;
const BYTE_ORDER_MARK = "\ufeff";

/**
 * @param {string} name
 * @param {Cell[][]} rows
 */
export function downloadCsv(name, rows) {
  const text = rows.map((row) => `${row.map(cell).join(",")}\r\n`).join("");
  // Without the mark, Excel does not take the file for UTF-8.
  const url = URL.createObjectURL(new Blob([BYTE_ORDER_MARK, text], { type: "text/csv" }));
  html("a", { href: url, download: `${slug(name)}.csv` }).click();
  setTimeout(() => URL.revokeObjectURL(url), 60_000);
}

/** @param {Cell} value */
function cell(value) {
  if (typeof value !== "string") return value ?? "";
  const text = value.replaceAll("\0", "\\x00");
  return `"${FORMULA.test(text) ? "'" : ""}${text.replaceAll('"', '""')}"`;
}
