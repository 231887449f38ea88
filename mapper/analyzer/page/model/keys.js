// A key is a kind and the indexes that find it in details.json, such as `layer:0:17`.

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
  const [first, second, third] = indexes;
  if (indexes.length === 1) {
    if (kind === "column") return details.profile.columns.some((each) => each.column === first);
    const lists = {
      node: details.nodes,
      input: details.inputs,
      output: details.outputs,
      partition: details.partitions,
      channel: details.profile.channels,
      finding: details.profile.findings,
    };
    return holds(lists, kind, first);
  }
  const partition = details.partitions[first];
  if (partition?.kind !== "npu") return false;
  const { mapping } = partition;
  if (indexes.length === 3) return kind === "port" && third < (mapping.layers[second]?.ports.length ?? 0);
  const lists = {
    lowered: partition.lowered.layers,
    optimized: partition.optimized.layers,
    view: partition.optimized.views,
    layer: mapping.layers,
    kernel: mapping.kernels.layer,
    transfer: mapping.transfers.layer,
    buffer: mapping.buffers.bank,
  };
  return indexes.length === 2 && holds(lists, kind, second);
}

/** @type {(lists: Record<string, unknown[]>, kind: string, index: number) => boolean} */
const holds = (lists, kind, index) => Object.hasOwn(lists, kind) && index < lists[kind].length;
