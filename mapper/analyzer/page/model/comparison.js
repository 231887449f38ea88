// What changed for each layer between two compiles.

import { bytes } from "../format.js";
import { totalBytes } from "./model.js";
import { splitOf } from "./phrases.js";

/** @import { Layer, Model } from "./model.js" */
/**
 * Times are in microseconds, since the two clocks may differ.
 * @typedef {object} Change
 * @property {string} name
 * @property {string | null} key
 * @property {number | null} own
 * @property {number | null} other
 * @property {number} difference Own less other. Over all layers it adds up to that of the latencies.
 * @property {string} what
 */

/** @type {[string, (layer: Layer) => string | number][]} */
const ASPECTS = [
  ["kernel", ({ mapped }) => mapped.kernel],
  ["columns", ({ profile }) => profile.columns],
  ["units", ({ mapping }) => mapping.units],
  ["split", splitOf],
  ["calls", ({ mapped }) => mapped.calls],
  ["chained", ({ mapped }) => (mapped.chain === null ? "no" : "yes")],
  ["spills", ({ profile }) => bytes(profile.l3_bytes.spill)],
  ["L3", ({ profile }) => bytes(totalBytes(profile.l3_bytes))],
  ["limit", ({ profile }) => profile.limit ?? "hidden"],
];

/**
 * Layers correspond by name. Where several share one, they pair off in order.
 * @type {(model: Model, other: Model) => Change[]}
 */
export function changes(model, other) {
  const [own, theirs] = [byName(model), byName(other)];
  return [...new Map([...own, ...theirs])].map(([id, { name }]) => {
    const [after, before] = [own.get(id), theirs.get(id)];
    const ownTime = after ? model.microseconds(after.profile.latency_cycles) : null;
    const otherTime = before ? other.microseconds(before.profile.latency_cycles) : null;
    const what = after && before ? differences(before, after) : `only in ${after ? "this" : "the other"} dump`;
    return {
      name,
      key: after?.key ?? null,
      own: ownTime,
      other: otherTime,
      difference: (ownTime ?? 0) - (otherTime ?? 0),
      what,
    };
  });
}

/** @param {Model} model */
function byName(model) {
  /** @type {Map<string, number>} */
  const seen = new Map();
  return new Map(
    model.layers.map((layer) => {
      seen.set(layer.name, (seen.get(layer.name) ?? 0) + 1);
      return [`${seen.get(layer.name)} ${layer.name}`, layer];
    }),
  );
}

/** @type {(before: Layer, after: Layer) => string} */
function differences(before, after) {
  return ASPECTS.filter(([, of]) => of(before) !== of(after))
    .map(([label, of]) => `${label} ${of(before)} → ${of(after)}`)
    .join("; ");
}
