// How the records of details.json are put into words.

import { counted, duration, ranges, shape } from "../format.js";
import { role } from "../palette.js";
import { roundCount, unitsAtWork } from "./units.js";

/** @import { ChannelProfile, GraphLayer, GraphStage, GraphTensor, L1Tile, Lane, Mapping, OnnxNode, Port, Summary } from "../details.js" */
/** @import { Layer, Model } from "./model.js" */

export const ROUTES = {
  ddr_to_l2: "L3 → L2",
  l2_to_ddr: "L2 → L3",
  l2_to_l2: "L2 → L2",
  l2_to_l1: "L2 → L1",
  l1_to_l2: "L1 → L2",
};

/** @param {Pick<ChannelProfile, "direction" | "column" | "channel">} channel */
export const channelName = ({ direction, column, channel }) => `${direction} ${column}:${channel}`;

/**
 * Null for a file of format 1, and for a model with nothing on the NPU.
 * @param {Summary} summary
 */
export function rangeOf({ latency_range_ms: ends, latency_range_reason: reason, profile, extrapolated }) {
  if (!ends?.[1]) return null;
  const device = extrapolated ? ", on an extrapolated device" : "";
  return `${ends.map((end) => duration(end * 1000)).join(" to ")}, estimated, with the profile ${profile}${device}. ${reason}`;
}

/** @param {OnnxNode} node */
export function placeOf(node) {
  if (node.partition === null) return "folded";
  return node.failsafe ? "CPU (failsafe)" : node.cpu_reason === null ? "NPU" : "CPU";
}

/** @param {GraphLayer} layer */
export const functions = (layer) => layer.stages.map((stage) => stage.function).join(" + ");

/** @param {GraphStage} stage */
export function stageParameters(stage) {
  return Object.entries(stage.parameters)
    .map(([name, value]) => `${name} ${value}`)
    .join(", ");
}

/** @param {GraphTensor} tensor */
export const tensorType = (tensor) => `${shape(tensor.shape)} ${tensor.dtype}`;

/** @param {Layer} layer */
export function splitOf({ mapped }) {
  const cuts = Object.entries(mapped.split).filter(([, parts]) => parts > 1);
  return cuts.map(([axis, parts]) => `${axis} ÷${parts}`).join(", ") || "whole";
}

/**
 * Samples on different columns are data parallel. One sample on several is tensor parallel.
 * @param {Layer} layer
 */
export function parallelism({ mapping, mapped }) {
  const data = unitsAtWork(mapping) * mapped.split.samples;
  const tensor = Math.ceil(mapped.columns.length / Math.max(1, mapped.split.samples));
  const ways = [data > 1 && `data parallel ×${data}`, tensor > 1 && `tensor parallel ×${tensor}`];
  return ways.filter(Boolean).join(", ") || "one column";
}

/** @param {Omit<L1Tile, "l1_bytes">} tile */
export function tilingOf({ pixel_cores, channel_cores, pixels, channels, depth }) {
  return `${pixel_cores}×${channel_cores} cores, each ${counted(pixels, "pixel")} × ${counted(channels, "channel")} × depth ${depth}`;
}

/** @param {Port} port */
export const portName = (port) => `${role(port.role).label} ${ROUTES[port.route]}`;

/** @param {Lane} lane */
export function laneName({ kind, column, memory_tile, channel }) {
  if (kind === "kernel") return `Column ${column}`;
  return kind === "move" ? `L2 ${column}, tile ${memory_tile}:${channel}` : `DDR ${kind} ${column}:${channel}`;
}

/**
 * The channels at a port's two ends, in unit 0. Those to DDR are named as everywhere else.
 * @type {(model: Model, port: Port) => string[]}
 */
export function portChannels({ details: { profile } }, { route, source_channels, target_channels }) {
  /** @type {(direction: string, indexes: number[]) => string} */
  function inDdr(direction, indexes) {
    const own = profile.channels.filter((each) => each.direction === direction);
    return indexes.flatMap((index) => (own[index] ? channelName(own[index]) : [])).join(", ");
  }
  return [
    route === "ddr_to_l2" ? inDdr("read", source_channels) : ranges(source_channels),
    route === "l2_to_ddr" ? inDdr("write", target_channels) : ranges(target_channels),
  ];
}

/**
 * What a figure of the mapping counts, where that is less than the batch.
 * @param {Mapping} mapping
 */
export function perUnit(mapping) {
  const nouns = [unitsAtWork(mapping) > 1 && "unit", roundCount(mapping) > 1 && "round"].filter(Boolean);
  return nouns.length ? ` a ${nouns.join(" and ")}` : "";
}

/** @param {number[]} sorted */
export const samplesOf = (sorted) => `${sorted.length > 1 ? "samples" : "sample"} ${ranges(sorted)}`;

/**
 * The rows, width and channels of a box that also has samples.
 * @type {(origin: number[], extent: number[]) => string[]}
 */
export function boxOf(origin, extent) {
  return ["rows", "width", "channels"].map((axis, index) => {
    const [first, count] = [origin[index + 1], extent[index + 1]];
    return count === 1 ? `${axis.replace(/s$/, "")} ${first}` : `${axis} ${first}–${first + count - 1}`;
  });
}
