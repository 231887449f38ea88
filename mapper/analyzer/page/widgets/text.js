import { tail } from "../format.js";
import { FONT } from "../palette.js";

const ruler = /** @type {CanvasRenderingContext2D} */ (document.createElement("canvas").getContext("2d"));
const MOST_LETTERS = 200;

/**
 * As much of the text as fits in `width` pixels.
 * @param {string} text
 * @param {number} width
 * @param {string} style Such as `600 12px`.
 * @param {"start" | "end"} keep
 */
export function fitText(text, width, style, keep) {
  ruler.font = `${style} ${FONT}`;
  const letters = [...text];
  let count = Math.min(letters.length, MOST_LETTERS);
  while (count > 2) {
    const cut = keep === "end" ? tail(text, count) : `${letters.slice(0, count - 1).join("")}…`;
    const shown = count === letters.length ? text : cut;
    const measured = ruler.measureText(shown).width;
    if (measured <= width) return shown;
    count = Math.min(count - 1, Math.ceil((count * width) / measured));
  }
  return letters.length <= 2 && ruler.measureText(text).width <= width ? text : "";
}
