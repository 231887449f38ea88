// Keeps a zoom and a position in the URL.

import { parameters } from "../location.js";

/** @import { Setting } from "../location.js" */

/** Browsers refuse a page that rewrites its URL for every turn of the wheel. */
const PAUSE_MS = 250;
const DIGITS = 9;

const selected = () => parameters().get("select");

/** What was selected when each view was kept. Those that came with the URL go with its selection. */
const keptUnder = { views: /** @type {Map<string, string | null>} */ (new Map()), others: selected() };
let arrivals = 0;

/** Call it when the page is built anew from its URL. */
export function trustKeptViews() {
  keptUnder.views.clear();
  keptUnder.others = selected();
  arrivals++;
}

/**
 * @param {Setting} setting
 * @param {number} count How many numbers a view has.
 * @param {Element} element A view is dropped if this has left the page by the time it would be written.
 */
export function keptView(setting, count, element) {
  let [timer, written] = [0, -Infinity];
  const arrival = arrivals;
  return {
    /** Null if the URL holds none. A view is `current` unless the selection has changed since it was kept. */
    read() {
      const numbers = (setting.get() ?? "").split("_").map(Number);
      if (numbers.length !== count || !numbers.every(Number.isFinite)) return null;
      const { views, others } = keptUnder;
      return { numbers, current: (views.has(setting.name) ? views.get(setting.name) : others) === selected() };
    },

    /** @param {number[] | null} numbers */
    keep(numbers) {
      function write() {
        if (!element.isConnected || arrival !== arrivals || element.closest(".pane[aria-busy]")) return;
        written = performance.now();
        keptUnder.views.set(setting.name, selected());
        setting.set(numbers?.map((each) => Number(each.toPrecision(DIGITS))).join("_") ?? null, { newStep: false });
      }
      clearTimeout(timer);
      if (performance.now() - written > PAUSE_MS) write();
      else timer = setTimeout(write, PAUSE_MS);
    },
  };
}
