// Which buffers lie in a memory while a layer runs.

/** @import { Layer, Model } from "./model.js" */
/**
 * @typedef {object} Occupant
 * @property {number} buffer
 * @property {number} role What it is to the layer.
 * @property {boolean} resident It is an IFM that another layer left there.
 * @property {boolean} held The layer does not touch it, but it is live.
 */

/**
 * @param {Model} model
 * @param {Layer} layer
 * @param {(buffer: number) => boolean} inMemory
 * @param {number[]} holdable The buffers that count whenever they are live.
 * @returns {Occupant[]}
 */
export function occupants(model, { partition, index, mapping, mapped }, inMemory, holdable) {
  const { buffers, uses } = mapping;
  const used = (model.rows[partition].uses().get(index) ?? [])
    .filter((row) => inMemory(uses.buffer[row]))
    .map((row) => ({
      buffer: uses.buffer[row],
      role: uses.role[row],
      resident: uses.resident[row] === 1,
      held: false,
    }));
  const touched = new Set(used.map(({ buffer }) => buffer));
  const held = holdable
    .filter(
      (buffer) => buffers.start_cycles[buffer] < mapped.end_cycles && buffers.end_cycles[buffer] > mapped.start_cycles,
    )
    .filter((buffer) => !touched.has(buffer))
    .map((buffer) => ({ buffer, role: buffers.role[buffer], resident: false, held: true }));
  return [...held, ...used];
}
