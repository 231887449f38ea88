// The one selection that all panes share. Everything that can be selected has a key: see model/keys.js.

import { parameters, remember } from "./location.js";
import { counterparts } from "./model/counterparts.js";
import { exists } from "./model/keys.js";

/** @import { How } from "./location.js" */
/** @import { Model } from "./model/model.js" */

/** `related` holds `key`, then its counterparts, the closest first. */
export const selection = { key: /** @type {string | null} */ (null), related: /** @type {Set<string>} */ (new Set()) };

/** @type {Model | null} */
let shown = null;

/** @type {WeakMap<Element, () => void>} */
const followers = new WeakMap();

/** @type {(key: string | null, how?: How) => void} */
export function select(key, how) {
  remember({ select: key }, how);
  showSelection(shown, key);
}

export const restoreSelection = () => showSelection(shown, parameters().get("select"));

/**
 * A key that the model lacks, as in an old link, selects nothing.
 * @param {Model | null} model
 * @param {string | null} key
 */
export function showSelection(model, key) {
  shown = model;
  selection.key = model && key && exists(model, key) ? key : null;
  selection.related = model && selection.key ? counterparts(model, selection.key) : new Set();
  for (const element of document.querySelectorAll("[data-follows]")) {
    if (element.isConnected) followers.get(element)?.();
  }
}

/**
 * Calls `update` on each new selection for as long as the element is in the page.
 * @param {Element} element
 * @param {() => void} update
 */
export function follow(element, update) {
  element.setAttribute("data-follows", "");
  followers.set(element, update);
}

/** The mapped layer that the selection is, or belongs to. Null if there is none, or several. */
export function selectedLayer() {
  const layers = shown?.layersAmong(selection.related) ?? [];
  return layers.length === 1 ? layers[0] : null;
}

/**
 * The class that shows how something relates to the selection.
 * @param {string | null | undefined} key
 */
export function mark(key) {
  if (!key) return "";
  return key === selection.key ? "selected" : selection.related.has(key) ? "related" : "";
}

/**
 * The position of the item that is closest to the selection, or -1.
 * @param {readonly (string | null | undefined)[]} keys
 */
export function closestIndex(keys) {
  const present = new Set(keys);
  for (const key of selection.related) if (present.has(key)) return keys.indexOf(key);
  return -1;
}
