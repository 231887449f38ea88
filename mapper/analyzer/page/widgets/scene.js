// The boxes and arrows of a graph, as SVG.

import { svg } from "../dom.js";
import { fitText } from "./text.js";

/**
 * @typedef {object} Shape
 * @property {number} x
 * @property {number} y
 * @property {number} width
 * @property {number} height
 * @property {string} tone Its classes in graph.css.
 * @property {string} [title]
 * @property {string[]} [lines] Smaller text under the title.
 * @property {string} [badge] Text at the title's right.
 * @property {string} [key] What a click selects.
 * @property {string} [name] Makes it a result of searches, with this text.
 * @property {"title" | "line"} [named] Which text is a name, whose end is kept if it is too long.
 * @property {{ color: string, share: number }[]} [meter] A thin bar along its lower edge.
 * @property {() => void} [action] What a click does besides.
 */
/** @typedef {{ path: string, top: number, bottom: number, tone: string, keys: string[] }} Link */
/** @typedef {{ shapes: Shape[], links: Link[], ruler?: Shape[] }} Scene `ruler` stays at the top edge. */

const PADDING = 9;
const LINE_HEIGHT = 15;
const BADGE_LETTER_WIDTH = 6.4;

/** @param {Shape} shape */
export function drawShape(shape) {
  const { x, y, width, height } = shape;
  const group = svg("g", { transform: `translate(${x} ${y})`, "data-key": shape.key });
  group.append(svg("rect", { width, height, rx: Math.min(5, height / 5) }));
  let left = 5;
  for (const { color, share } of shape.meter ?? []) {
    group.append(svg("path", { class: "meter", d: `M${left} ${height - 4}h${share * (width - 10)}`, stroke: color }));
    left += share * (width - 10);
  }
  return group;
}

/** @param {Shape} shape */
export function drawText({ width, height, tone, title = "", lines = [], badge, named }) {
  if (tone.includes("chip")) {
    const text = fitText(title, width - 4, "11px", "start");
    return [svg("text", { class: "centred", x: width / 2, y: height / 2 + 4 }, text)];
  }
  const room = width - 2 * PADDING;
  const badgeWidth = badge && room > 150 ? badge.length * BADGE_LETTER_WIDTH + PADDING : 0;
  const fitted = fitText(title, room - badgeWidth, "600 12px", named === "title" ? "end" : "start");
  return [
    svg("text", { class: "title", x: PADDING, y: 17 }, fitted),
    ...(badgeWidth ? [svg("text", { class: "badge", x: width - PADDING, y: 17 }, badge)] : []),
    ...lines.map((line, index) =>
      svg(
        "text",
        { x: PADDING, y: 17 + (index + 1) * LINE_HEIGHT },
        fitText(line, named === "title" ? room - 18 : room, "11px", named === "line" ? "end" : "start"),
      ),
    ),
  ];
}

/** @param {Link} link */
export const drawLink = (link) => svg("path", { d: link.path });

export function arrowheads() {
  const size = { viewBox: "0 0 8 8", markerWidth: 7, markerHeight: 7, markerUnits: "userSpaceOnUse" };
  const heads = ["plain", "related", "weights"].map((tone) =>
    svg(
      "marker",
      { id: `arrow-${tone}`, class: tone, refX: 8, refY: 4, orient: "auto", ...size },
      svg("path", { d: "M0 0L8 4L0 8z" }),
    ),
  );
  return svg("defs", {}, heads);
}
