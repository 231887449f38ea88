// A row of tabs, and the pane that they choose.

import { askPane } from "./ask/pane.js";
import { errorMessage, html, replace } from "./dom.js";
import { remember, setting, without } from "./location.js";
import { comparePane } from "./panes/compare.js";
import { ddrPane } from "./panes/ddr.js";
import { mappedPane } from "./panes/mapped.js";
import { memoryPane } from "./panes/memory.js";
import { partitioningPane } from "./panes/partitioning.js";
import { optimizedPane, originalPane } from "./panes/stages.js";
import { summaryPane } from "./panes/summary.js";
import { timelinePane } from "./panes/timeline.js";
import { message, switcher } from "./widgets/controls.js";
import { hideTooltip } from "./widgets/tooltip.js";

/** @import { Setting } from "./location.js" */
/** @import { Model } from "./model/model.js" */
/** @import { Entry } from "./resources.js" */
/** @import { Choice } from "./widgets/controls.js" */
/** @typedef {{ model: Model, entry: Entry, entries: Entry[] }} Shown */
/** @typedef {Shown & { setting: (name: string) => Setting, rebuild: () => void, reset: () => void }} Context */
/** @typedef {(context: Context) => HTMLElement | Promise<HTMLElement>} Pane */

/** @type {{ id: string, title: string, create: Pane, needsNpu?: boolean }[]} */
const PANES = [
  { id: "summary", title: "Summary", create: summaryPane },
  { id: "partitioning", title: "Partitioning", create: partitioningPane },
  { id: "original", title: "Original Graph", create: originalPane, needsNpu: true },
  { id: "optimized", title: "Optimized Graph", create: optimizedPane },
  { id: "mapped", title: "Mapped Graph", create: mappedPane, needsNpu: true },
  { id: "memory", title: "Memory Map", create: memoryPane, needsNpu: true },
  { id: "timeline", title: "Timeline", create: timelinePane, needsNpu: true },
  { id: "ddr", title: "DDR", create: ddrPane, needsNpu: true },
  { id: "compare", title: "Compare", create: comparePane, needsNpu: true },
  { id: "ask", title: "Ask", create: askPane },
];

/**
 * @param {string} side The URL's parameter that names the pane.
 * @param {Shown} shown
 */
export function frame(side, shown) {
  const current = setting(side);
  const body = html("div", { class: "pane", role: "region" });
  let builds = 0;

  /** @param {(typeof PANES)[number]} pane */
  async function create({ id, create, needsNpu }) {
    if (needsNpu && !shown.model.layers.length)
      return message("No layer of this model runs on the NPU. Partitioning says why.");
    const prefix = side === "pane" ? id : `${side}.${id}`;
    function reset() {
      remember(without((name) => name.startsWith(`${prefix}.`)));
      rebuild();
    }
    return create({ ...shown, setting: (name) => setting(`${prefix}.${name}`), rebuild, reset });
  }

  async function rebuild() {
    const number = ++builds;
    const pane = PANES.find(({ id }) => id === current.get()) ?? PANES[0];
    hideTooltip();
    body.setAttribute("aria-busy", "true");
    const content = await create(pane).catch(errorMessage);
    if (number !== builds) return;
    replace(body, content);
    body.setAttribute("aria-label", pane.title);
    body.removeAttribute("aria-busy");
  }

  rebuild();
  const choices = PANES.map(({ id, title }) => /** @type {Choice} */ ([id, title]));
  return html("div", { class: "frame" }, html("nav", {}, switcher("Panes", current, choices, rebuild)), body);
}
