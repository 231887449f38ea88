import { html, replace } from "../dom.js";
import { factList } from "./controls.js";

/** @import { Description } from "../model/describe.js" */

const MOST_FACTS = 7;
const GAP = 14;
const tooltip = html("div", { class: "tooltip", role: "tooltip", hidden: true });
document.body.append(tooltip);

/** @type {(event: MouseEvent, description: Description) => void} */
export function showTooltip({ clientX, clientY }, { kind, name, facts }) {
  const shown = facts.filter(([, value]) => value).slice(0, MOST_FACTS);
  replace(tooltip, html("small", {}, kind), html("strong", {}, name), factList(shown));
  tooltip.hidden = false;
  /** @type {(pointer: number, size: number, room: number) => string} */
  const beside = (pointer, size, room) =>
    `${Math.max(0, pointer + GAP + size > room ? pointer - GAP - size : pointer + GAP)}px`;
  tooltip.style.left = beside(clientX, tooltip.offsetWidth, innerWidth);
  tooltip.style.top = beside(clientY, tooltip.offsetHeight, innerHeight);
}

export function hideTooltip() {
  tooltip.hidden = true;
}
