// Which buffers lie in a memory while a layer runs.

/** @import { UnitTimes } from "./clock.js" */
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
 * @param {UnitTimes} times
 * @returns {Occupant[]}
 */
export function occupants(model, { partition, index, mapping }, inMemory, holdable, times) {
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
      (buffer) =>
        times.bufferStart[buffer] < times.layerEnd[index] && times.bufferEnd[buffer] > times.layerStart[index],
    )
    .filter((buffer) => !touched.has(buffer))
    .map((buffer) => ({ buffer, role: buffers.role[buffer], resident: false, held: true }));
  return [...held, ...used];
}
