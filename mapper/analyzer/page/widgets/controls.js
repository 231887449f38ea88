// Small parts that panes are built from.

import { html, replace } from "../dom.js";
import { clamp, sum } from "../lists.js";
import { follow, mark, select } from "../selection.js";

/** @import { Child } from "../dom.js" */
/** @import { Setting } from "../location.js" */
/** @import { Fact } from "../model/describe.js" */
/** @typedef {[value: string, label: string]} Choice */

const FIRST_ITEMS = 8;
const DIVIDER_STEP_PERCENT = 10;

/** @type {(label: string, click: () => void, title?: string) => HTMLButtonElement} */
export const button = (label, click, title) =>
  html("button", { type: "button", click, title, "aria-label": title }, label);

/**
 * The setting's value if it is among the choices, and otherwise the first of those.
 * @type {(setting: Setting, choices: Choice[]) => string}
 */
export const chosen = (setting, choices) => (choices.find(([value]) => value === setting.get()) ?? choices[0])[0];

/** @type {(label: string, setting: Setting, choices: Choice[], changed: () => void) => HTMLElement} */
export function switcher(label, setting, choices, changed) {
  const buttons = choices.map(([value, text]) =>
    button(text, () => {
      setting.set(value);
      press();
      changed();
    }),
  );
  function press() {
    for (const [index, each] of buttons.entries()) {
      each.setAttribute("aria-pressed", String(choices[index][0] === chosen(setting, choices)));
    }
  }
  press();
  return html("span", { class: "switcher", role: "group", "aria-label": label }, buttons);
}

/** @type {(label: string, setting: Setting, choices: Choice[], changed: () => void) => HTMLSelectElement} */
export function dropdown(label, setting, choices, changed) {
  const current = chosen(setting, choices);
  const options = choices.map(([value, text]) => html("option", { value, selected: value === current }, text));
  const element = html("select", { "aria-label": label, title: label }, options);
  element.addEventListener("change", () => {
    setting.set(element.value);
    changed();
  });
  return element;
}

/**
 * A search box whose text the URL keeps.
 * @type {(label: string, setting: Setting | undefined, changed: () => void) => HTMLInputElement}
 */
export function searchBox(label, setting, changed) {
  const element = html("input", { type: "search", placeholder: label, "aria-label": label, value: setting?.get() });
  element.addEventListener("input", () => {
    setting?.set(element.value || null, { newStep: false });
    changed();
  });
  return element;
}

/** @param {(Child | Child[])[]} children */
export const toolbar = (...children) => html("div", { class: "toolbar" }, ...children);

export const spacer = () => html("span", { class: "spacer" });

/** @param {string} text */
export const note = (text) => html("span", { class: "note" }, text);

/**
 * Sets what stands between backticks as code.
 * @param {string} text
 */
export const withCode = (text) =>
  text.split(/`([^`]+)`/).map((part, index) => (index % 2 ? html("code", {}, part) : part));

/** @param {string} text */
export const message = (text) => html("p", { class: "message" }, text);

/** @type {(title: string, subtitle: string, ...children: (Child | Child[])[]) => HTMLElement} */
export function card(title, subtitle, ...children) {
  const heading = html("header", {}, html("h2", {}, title), note(subtitle));
  return html("section", { class: "card", "aria-label": title }, heading, ...children);
}

/** @type {(label: string, value: string, remark: string, tone?: string) => HTMLElement} */
export function figure(label, value, remark, tone = "") {
  const attributes = { class: `card figure ${tone}`, role: "group", "aria-label": label };
  return html("div", attributes, html("h2", {}, label), html("strong", {}, value), note(remark));
}

/** @param {readonly { label: string, color: string, hatched?: boolean, line?: boolean }[]} entries */
export function legend(entries) {
  const items = entries.map(({ label, color, hatched, line }) =>
    html(
      "span",
      {},
      html("i", { class: hatched ? "hatched" : line && "line", style: `background-color: ${color}` }),
      label,
    ),
  );
  return html("span", { class: "legend" }, items);
}

/**
 * @param {{ label: string, color: string, value: number }[]} parts
 * @param {number} whole The value that fills the width.
 */
export function stackedBar(parts, whole = sum(parts.map((part) => part.value))) {
  const pieces = parts
    .filter((part) => part.value > 0)
    .map(({ label, color, value }) =>
      html("i", { title: label, style: `width: ${(100 * value) / whole}%; background: ${color}` }),
    );
  return html("span", { class: "stacked" }, pieces);
}

/** @param {Fact[]} facts */
export function factList(facts) {
  const pairs = facts.flatMap(([label, value]) => (value ? [html("dt", {}, label), html("dd", {}, value)] : []));
  return html("dl", { class: "facts" }, pairs);
}

/**
 * A button that selects `key`, and shows when it is selected.
 * @type {(key: string, style: string, ...children: (Child | Child[])[]) => HTMLElement}
 */
export function selectable(key, style, ...children) {
  const element = html("button", { type: "button", "data-key": key, click: () => select(key) }, ...children);
  const update = () => element.setAttribute("class", `selectable ${style} ${mark(key)}`);
  update();
  follow(element, update);
  return element;
}

/**
 * The first items, and a button for the rest.
 * @template Item
 * @param {Item[]} items
 * @param {(item: Item) => HTMLElement} draw
 */
export function foldedList(items, draw) {
  const more =
    items.length > FIRST_ITEMS && button(`Show all ${items.length}`, () => replace(element, items.map(draw)));
  const element = html("div", { class: "list" }, items.slice(0, FIRST_ITEMS).map(draw), more);
  return element;
}

/**
 * Keeps the end of a name that does not fit.
 * @param {string} text
 */
export const clippedName = (text) => html("span", { class: "name", title: text }, html("bdi", {}, text));

/**
 * Two areas, one above the other, with a divider that the pointer or the arrow keys move.
 * @type {(upper: HTMLElement, lower: HTMLElement) => HTMLElement}
 */
export function split(upper, lower) {
  const about = { role: "separator", tabindex: 0, "aria-label": "Resize the table", title: "Drag to resize" };
  const divider = html("div", { class: "divider", ...about });
  const element = html("div", { class: "split" }, upper, divider, lower);
  /** @type {(y: number, morePercent?: number) => void} */
  function moveTo(y, morePercent = 0) {
    const { bottom, height } = element.getBoundingClientRect();
    element.style.setProperty("--lower", `${clamp((100 * (bottom - y)) / height + morePercent, 0, 85)}%`);
  }
  divider.addEventListener("pointerdown", (event) => divider.setPointerCapture(event.pointerId));
  divider.addEventListener(
    "pointermove",
    (event) => divider.hasPointerCapture(event.pointerId) && moveTo(event.clientY),
  );
  divider.addEventListener("keydown", (event) => {
    const up = Number(event.key === "ArrowUp") - Number(event.key === "ArrowDown");
    if (up) moveTo(divider.getBoundingClientRect().bottom, up * DIVIDER_STEP_PERCENT);
  });
  return element;
}
