// How the records of details.json are put into words.

import { counted, duration, shape } from "../format.js";
import { role } from "../palette.js";

/** @import { ChannelProfile, GraphLayer, GraphStage, GraphTensor, L1Tile, OnnxNode, Port, Summary } from "../details.js" */
/** @import { Layer } from "./model.js" */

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
  const data = mapping.units * mapped.split.samples;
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

/**
 * A box of an output, in samples, rows, width and channels.
 * @type {(origin: number[], extent: number[]) => string[]}
 */
export function boxOf(origin, extent) {
  return ["samples", "rows", "width", "channels"].map((axis, index) => {
    const [first, count] = [origin[index], extent[index]];
    return count === 1 ? `${axis.replace(/s$/, "")} ${first}` : `${axis} ${first}–${first + count - 1}`;
  });
}
