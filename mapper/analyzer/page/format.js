// Numbers as text. As on the command line, KB and MB count 1,024 and 1,024².

import { runs } from "./lists.js";

const FIXED = [0, 1, 2, 3].map(
  (digits) => new Intl.NumberFormat("en-US", { minimumFractionDigits: digits, maximumFractionDigits: digits }),
);
const SIGNIFICANT = new Intl.NumberFormat("en-US", { maximumSignificantDigits: 4 });

/** @param {number} value */
export const fixed = (value, digits = 0) => FIXED[digits].format(value);

/** @param {number} value */
export const significant = (value) => (Math.abs(value) >= 1000 ? fixed(value) : SIGNIFICANT.format(value));

/** @param {number} share */
export const percent = (share) => `${fixed(100 * share, share > 0 && share < 0.0995 ? 1 : 0)}%`;

/** @type {(count: number, noun: string) => string} */
export const counted = (count, noun) => `${fixed(count)} ${noun}${count === 1 ? "" : "s"}`;

/** @param {number} size */
export function bytes(size) {
  if (size < 1024) return `${fixed(size)} B`;
  const power = Math.min(3, Math.floor(Math.log2(size) / 10));
  return `${fixed(size / 1024 ** power, 1)} ${["KB", "MB", "GB"][power - 1]}`;
}

/** @param {number} size */
export const exactBytes = (size) => (size < 1024 ? bytes(size) : `${bytes(size)} (${fixed(size)} B)`);

/** @param {number} offset */
export const address = (offset) => `0x${offset.toString(16).padStart(5, "0")}`;

/** @param {number} microseconds */
export function duration(microseconds) {
  return Math.abs(microseconds) >= 1000
    ? `${significant(microseconds / 1000)} ms`
    : `${fixed(microseconds, microseconds > 0 && microseconds < 1 ? 2 : 1)} µs`;
}

/** @param {number} count */
export function metric(count) {
  const power = Math.min(4, Math.max(0, Math.floor(Math.log10(count) / 3)));
  return power ? `${fixed(count / 1000 ** power, 1)} ${"kMGT"[power - 1]}` : fixed(count);
}

/** @param {readonly number[] | null | undefined} dimensions */
export const shape = (dimensions) => (dimensions ? dimensions.join("×") || "scalar" : "depends on the data");

/** @param {readonly number[]} sorted */
export function ranges(sorted) {
  return runs(sorted)
    .map(([first, last]) => (first === last ? `${first}` : `${first}–${last}`))
    .join(", ");
}

/** @param {string} name Such as `load_balancing`. */
export const words = (name) => name.replaceAll("_", " ").replace(/\b(cpu|ddr)\b/g, (short) => short.toUpperCase());

/**
 * A title as part of a file's or a parameter's name.
 * @param {string} title
 */
export const slug = (title) => (title.toLowerCase().match(/[a-z0-9]+/g) ?? []).join("_");

/** @param {string} text */
export const capitalized = (text) => text.charAt(0).toUpperCase() + text.slice(1);

/**
 * Keeps the end of a long name, where layers differ.
 * @type {(name: string, letters: number) => string}
 */
export function tail(name, letters) {
  const all = [...name];
  return all.length <= letters ? name : `…${all.slice(all.length - letters + 1).join("")}`;
}
