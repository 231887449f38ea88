// What the board's host does around each partition. These times are estimates, and lie outside the latency.

import { sum } from "../lists.js";

/** @import { HostTime, Summary } from "../details.js" */
/** @import { Model } from "./model.js" */
/** @typedef {Summary["exchange"]} Exchange */
/**
 * @typedef {object} HostStep
 * @property {string} key
 * @property {string} name
 * @property {boolean} onCpu It is a CPU partition.
 * @property {number | null} microseconds Null in older dumps.
 * @property {{ label: string, microseconds: number }[]} parts
 */

/** @type {Exchange[]} */
export const EXCHANGES = ["float", "quantized", "native", "zero-copy"];

/** @type {[field: keyof HostTime, label: string, side: number][]} */
const WORK = [
  ["calls_ms", "Calls", 0],
  ["input_quantize_ms", "Quantizing", 0],
  ["input_reorder_ms", "Reordering", 0],
  ["input_copy_ms", "Copying", 0],
  ["cpu_subgraphs_ms", "Operators", 1],
  ["output_copy_ms", "Copying", 1],
  ["output_reorder_ms", "Reordering", 1],
  ["output_dequantize_ms", "Dequantizing", 1],
];

/**
 * The exchange that the compile was judged by.
 * @param {Model} model
 */
export const judgedExchange = (model) => model.details.summary.exchange;

/**
 * Side 0 is the work before a partition, and side 1 that after it. In a CPU partition, side 1 is its own.
 * @type {(model: Model, partition: number, side: number, exchange: Exchange) => HostStep}
 */
export function hostStep(model, partition, side, exchange) {
  const { kind, host_times } = model.details.partitions[partition];
  const [onCpu, time] = [kind === "cpu" && side === 1, host_times?.[exchange]];
  const parts = WORK.filter(([, , own]) => own === side)
    .map(([field, label]) => ({ label, microseconds: 1000 * (time?.[field] ?? 0) }))
    .filter(({ microseconds }) => microseconds > 0);
  return {
    key: `host:${partition}:${side}`,
    name: onCpu ? `CPU partition ${partition}` : `Host, ${side ? "after" : "before"} partition ${partition}`,
    onCpu,
    microseconds: time ? sum(parts.map((part) => part.microseconds)) : null,
    parts,
  };
}
