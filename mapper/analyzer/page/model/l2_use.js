// How much of L2 is live over a partition's first round.

import { range, sum } from "../lists.js";
import { unitTimes } from "./clock.js";
import { unitsAtWork } from "./units.js";

/** @import { Layer, Model } from "./model.js" */
/**
 * Some columns of one unit.
 * @typedef {{ partition: number, firstColumn: number, columns: number }} Place `firstColumn` is the device's.
 */
/** @typedef {{ start: number, end: number, byRole: number[], bytes: number }} Level */

/** @type {(place: Place, cycles: number) => string} */
export const momentKey = ({ partition, firstColumn, columns }, cycles) =>
  `moment:${partition}:${firstColumn}:${columns}:${cycles}`;

/** @param {number[]} indexes Those of a moment's key. */
export const parseMoment = ([partition, firstColumn, columns, cycles]) => ({
  place: { partition, firstColumn, columns },
  cycles,
});

/**
 * The buffers that lie in the place at some time, each with the bytes of its copies there.
 * @type {(model: Model, place: Place) => { buffer: number, bytes: number, start: number, end: number }[]}
 */
function tenants(model, { partition, firstColumn, columns }) {
  const { mapping } = model.npu(partition);
  const { buffers, vectors } = mapping;
  const { unit, column: first } = model.unitColumn(mapping, firstColumn);
  const { bufferStart, bufferEnd } = unitTimes(mapping, unit);
  const copies = vectors.map((own) => own.filter((column) => column >= first && column < first + columns).length);
  return [...buffers.columns.keys()]
    .filter((buffer) => copies[buffers.columns[buffer]] > 0)
    .map((buffer) => ({
      buffer,
      bytes: copies[buffers.columns[buffer]] * buffers.size_bytes[buffer],
      start: bufferStart[buffer],
      end: bufferEnd[buffer],
    }));
}

/**
 * The largest first.
 * @type {(model: Model, place: Place, cycles: number) => { buffer: number, bytes: number }[]}
 */
export const liveAt = (model, place, cycles) =>
  tenants(model, place)
    .filter(({ start, end }) => start <= cycles && cycles < end)
    .sort((a, b) => b.bytes - a.bytes);

/**
 * The layers that run in the place at that time, or else the one that starts there next.
 * @type {(model: Model, place: Place, cycles: number) => Layer[]}
 */
export function layersAt(model, { partition, firstColumn, columns }, cycles) {
  const { mapping } = model.npu(partition);
  const { unit, column: first } = model.unitColumn(mapping, firstColumn);
  const { layerStart, layerEnd } = unitTimes(mapping, unit);
  const unfinished = (model.layersByPartition.get(partition) ?? [])
    .filter(
      ({ index, mapped }) =>
        layerEnd[index] > cycles && mapped.columns.some((at) => at >= first && at < first + columns),
    )
    .sort((a, b) => layerStart[a.index] - layerStart[b.index]);
  return unfinished.filter(({ index }, rank) => rank === 0 || layerStart[index] <= cycles);
}

/**
 * A level for each stretch of time in which no buffer comes or goes.
 * @type {(model: Model, place: Place) => Level[]}
 */
export function levels(model, place) {
  const { role } = model.npu(place.partition).mapping.buffers;
  const changes = tenants(model, place)
    .flatMap(({ buffer, bytes, start, end }) => [
      { at: start, role: role[buffer], bytes },
      { at: end, role: role[buffer], bytes: -bytes },
    ])
    .sort((a, b) => a.at - b.at);
  const byRole = [0, 0, 0, 0];
  return changes.flatMap((change, index) => {
    byRole[change.role] += change.bytes;
    const end = changes[index + 1]?.at ?? change.at;
    return end > change.at ? [{ start: change.at, end, byRole: [...byRole], bytes: sum(byRole) }] : [];
  });
}

/**
 * The key of the first moment at which one of the places holds the most.
 * @type {(model: Model, places: Place[]) => string | null}
 */
export function fullestMoment(model, places) {
  let fullest = { key: /** @type {string | null} */ (null), bytes: 0 };
  for (const place of places) {
    for (const { start, bytes } of levels(model, place)) {
      if (bytes > fullest.bytes) fullest = { key: momentKey(place, start), bytes };
    }
  }
  return fullest.key;
}

/** @type {(model: Model) => Place[]} */
export function everyColumn(model) {
  return model.npuNumbers.flatMap((partition) => {
    const { mapping } = model.npu(partition);
    const timed = Math.min(unitsAtWork(mapping), 1 + mapping.unit_times.length);
    return range(timed * mapping.unit_columns).map((column) => ({
      partition,
      firstColumn: model.deviceColumn(mapping, 0, column),
      columns: 1,
    }));
  });
}
