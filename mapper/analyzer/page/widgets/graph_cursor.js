// Where the keyboard goes next among a graph's boxes.

/** @import { Shape } from "./scene.js" */

/**
 * Across, it goes through every box in the order of reading. Down, it goes to the nearest box of the next row.
 * @param {Shape[]} shapes
 * @param {Shape} from
 * @param {number} right
 * @param {number} down
 */
export function neighbour(shapes, from, right, down) {
  const stops = shapes.filter(isStop).sort((a, b) => a.y - b.y || a.x - b.x);
  if (right) return stops[stops.indexOf(from) + right] ?? from;
  const beyond = down > 0 ? stops.find(({ y }) => y > from.y) : stops.findLast(({ y }) => y < from.y);
  /** @param {Shape} shape */
  const distance = (shape) => Math.abs(shape.x + shape.width / 2 - from.x - from.width / 2);
  return stops.filter(({ y }) => y === beyond?.y).sort((a, b) => distance(a) - distance(b))[0] ?? from;
}

/**
 * An opener is no stop of its own: Enter on its layer presses it.
 * @param {Shape} shape
 */
export const isStop = ({ key, action }) => Boolean(key) !== Boolean(action);
