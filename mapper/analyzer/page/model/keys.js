// A key is a kind and the indexes that find it in details.json, such as `layer:0:17`.

import { weightPorts } from "./model.js";
import { unitsAtWork } from "./units.js";

/** @import { NpuPartition } from "../details.js" */
/** @import { Model } from "./model.js" */

/** @param {string} key */
export function parseKey(key) {
  const [kind, ...indexes] = key.split(":");
  return { kind, indexes: indexes.map(Number) };
}

/** @type {(model: Model, key: string) => boolean} */
export function exists(model, key) {
  if (!/^[a-z]+(:(0|[1-9]\d*))+$/.test(key)) return false;
  const { kind, indexes } = parseKey(key);
  const { details } = model;
  const [first, ...rest] = indexes;
  const partition = details.partitions[first];
  const column = details.profile.columns.findIndex((each) => each.column === first);
  const lists = new Map([
    ["node", details.nodes.length],
    ["input", details.inputs.length],
    ["output", details.outputs.length],
    ["partition", details.partitions.length],
    ["channel", details.profile.channels.length],
    ["finding", details.profile.findings.length],
  ]);
  if (lists.has(kind)) return within(indexes, [lists.get(kind)]);
  if (kind === "column") return column >= 0 && rest.length === 0;
  if (kind === "core") return within(rest, [details.profile.core_cycles[column]?.length]);
  if (kind === "host") return within(indexes, [details.partitions.length, 2]);
  return partition?.kind === "npu" && existsInPartition(model, partition, kind, rest);
}

/** @type {(model: Model, partition: NpuPartition, kind: string, indexes: number[]) => boolean} */
function existsInPartition(model, { lowered, optimized, mapping }, kind, indexes) {
  const [first, second, third = 0] = indexes;
  const { layers, timeline } = mapping;
  /** A copy's key may go on to name its unit, and then its round. */
  const copyOf = (/** @type {unknown[]} */ rows, /** @type {number[]} */ ...rounds) =>
    indexes.length > 0 && within(indexes, [rows.length, timeline[third]?.units, ...rounds].slice(0, indexes.length));
  switch (kind) {
    case "lowered":
      return within(indexes, [lowered.layers.length]);
    case "optimized":
      return within(indexes, [optimized.layers.length]);
    case "view":
      return within(indexes, [optimized.views.length]);
    case "layer":
      return within(indexes, [layers.length]);
    case "weights":
      return within(indexes, [layers.length]) && weightPorts(layers[first]).length > 0;
    case "port":
      return within(indexes, [layers.length, layers[first]?.ports.length]);
    case "kernel":
      return copyOf(mapping.kernels.layer, timeline.length);
    case "transfer":
      return copyOf(mapping.transfers.layer, timeline.length);
    case "buffer":
      return copyOf(mapping.buffers.bank);
    case "routes":
      return within(indexes, [2]);
    case "control":
      return within(indexes, [timeline.length, (timeline[first]?.waits?.steps.item.length ?? -1) + 1]);
    case "moment": {
      const { unit, column } = model.unitColumn(mapping, first);
      const inUnit = unit >= 0 && unit < unitsAtWork(mapping) && second > 0 && column + second <= mapping.unit_columns;
      const since = third - mapping.start_cycles;
      return indexes.length === 3 && inUnit && since >= 0 && since <= timeline[0].cycles;
    }
    default:
      return false;
  }
}

/** @type {(indexes: number[], counts: (number | undefined)[]) => boolean} */
const within = (indexes, counts) =>
  indexes.length === counts.length && indexes.every((index, place) => index < (counts[place] ?? 0));
