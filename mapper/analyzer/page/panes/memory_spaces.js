// The address spaces that the Memory Map can show, each laid along one axis.

import { bytes } from "../format.js";
import { groupBy, range, sum } from "../lists.js";
import { unitsAtWork } from "../model/units.js";

/** @import { Mapping, Region } from "../details.js" */
/** @import { Place } from "../model/l2_use.js" */
/** @import { Model } from "../model/model.js" */
/** @import { Choice } from "../widgets/controls.js" */
/** @import { Segment } from "../widgets/strip.js" */
/**
 * @typedef {object} Space
 * @property {Segment[]} segments
 * @property {(buffer: number) => Segment[]} segmentsOf Those that hold a copy of the buffer.
 * @property {(buffer: number) => boolean} comesAndGoes Its space is reused, so its lifetime matters.
 */

const REGION_NAMES = { weights: "Weights", input: "IFM", output: "OFM", scratch: "Spills" };
const REGION_WIDTHS = { weights: 3, input: 1, output: 1, scratch: 4 };

/** @type {(model: Model, mapping: Mapping) => Choice[]} */
export function l2Choices(model, mapping) {
  /** @type {Choice[]} */
  const columns = model
    .columnsInAllUnits(mapping, range(mapping.unit_columns))
    .map((column) => [`column:${column}`, `Column ${column}`]);
  /** @type {Choice[]} */
  const units = range(unitsAtWork(mapping)).map((unit) => {
    const first = model.deviceColumn(mapping, unit, 0);
    return [`unit:${unit}`, `Unit ${unit}: columns ${first}–${first + mapping.unit_columns - 1}`];
  });
  return [...columns, ...(mapping.unit_columns > 1 ? units : [])];
}

/**
 * @param {Model} model
 * @param {number} partition
 * @param {string} choice One of `l2Choices`.
 * @returns {Place}
 */
export function placeChosen(model, partition, choice) {
  const { mapping } = model.npu(partition);
  const number = Number(choice.split(":")[1]);
  if (choice.startsWith("column")) return { partition, firstColumn: number, columns: 1 };
  return { partition, firstColumn: model.deviceColumn(mapping, number, 0), columns: mapping.unit_columns };
}

/** @type {(model: Model, place: Place) => Space} */
export function l2Space(model, place) {
  const { device, first_column } = model.details.target;
  const { buffers, vectors, unit_columns } = model.npu(place.partition).mapping;
  const columns = range(place.columns).map((column) => place.firstColumn + column);
  const count = columns.length * device.memory_rows;
  const tiles = new Map(
    columns.map((column, position) => [
      (column - first_column) % unit_columns,
      range(device.memory_rows).map((tile) => {
        const index = position * device.memory_rows + tile;
        const label = `Column ${column}, tile ${tile}`;
        return { label, start: index / count, end: (index + 1) / count, from: 0, to: device.memory_tile_bytes };
      }),
    ]),
  );
  return {
    segments: [...tiles.values()].flat(),
    segmentsOf: (buffer) =>
      vectors[buffers.columns[buffer]].flatMap((column) => tiles.get(column)?.[buffers.bank[buffer]] ?? []),
    comesAndGoes: () => true,
  };
}

/**
 * Each kind of region has a scale of its own, or the weights would leave no room for the rest.
 * @type {(mapping: Mapping) => Space}
 */
export function l3Space({ regions, buffers }) {
  const kinds = groupBy(regions, (region) => region.kind);
  const whole = sum([...kinds.keys()].map((kind) => REGION_WIDTHS[kind]));
  /** @type {Map<Region, Segment>} */
  const segments = new Map();
  let start = 0;
  for (const [kind, own] of kinds) {
    const scale = REGION_WIDTHS[kind] / whole / sum(own.map((region) => region.size_bytes));
    for (const region of own) {
      const end = start + region.size_bytes * scale;
      segments.set(region, {
        label: `${REGION_NAMES[kind]} ${bytes(region.size_bytes)}`,
        start,
        end,
        from: 0,
        to: region.size_bytes,
      });
      start = end;
    }
  }
  return {
    segments: [...segments.values()],
    segmentsOf: (buffer) =>
      buffers.in_ddr[buffer] ? [/** @type {Segment} */ (segments.get(regions[buffers.bank[buffer]]))] : [],
    comesAndGoes: (buffer) => regions[buffers.bank[buffer]].kind === "scratch",
  };
}
