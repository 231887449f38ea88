// The three modes of the Mapped Graph's table.

import { bytes, fixed, metric, shape, significant } from "../format.js";
import { distinct, sum } from "../lists.js";
import { totalBytes } from "../model/model.js";
import { parallelism, portChannels, ROUTES, splitOf, stageParameters, tilingOf } from "../model/phrases.js";
import { role } from "../palette.js";
import { dataTable, nameColumn } from "../widgets/table.js";
import { efficiency, kernelName, latency, layerName } from "./layer_columns.js";

/** @import { Child } from "../dom.js" */
/** @import { Context } from "../frame.js" */
/** @import { Layer, Model } from "../model/model.js" */
/** @typedef {(context: Context, layers: Layer[], tools: Child[]) => HTMLElement} Mode */

/** @type {Mode} */
export function blockTable(context, layers, tools) {
  return dataTable({
    context,
    name: "Blocks",
    rows: layers,
    key: (layer) => layer.key,
    tools,
    columns: [
      layerName,
      latency(context.model),
      { title: "Operations", value: (layer) => layer.profile.operations, format: metric },
      { title: "L3 bytes", value: (layer) => totalBytes(layer.profile.l3_bytes), format: bytes, width: 90 },
      { title: "Ops / L3 byte", value: (layer) => layer.profile.operations_per_l3_byte, format: significant },
      { title: "Ops / cycle", value: (layer) => layer.profile.operations_per_cycle, format: significant },
      { title: "Roofline", value: (layer) => layer.profile.roofline_operations_per_cycle, format: significant },
      efficiency,
      { title: "Bound", value: (layer) => layer.profile.bound },
      { title: "Columns", value: (layer) => layer.profile.columns, format: fixed },
      { title: "Split", value: splitOf, width: 170 },
      { title: "Parallelism", value: parallelism, width: 220 },
      kernelName,
    ],
  });
}

/** @type {Mode} */
export function operatorTable(context, layers, tools) {
  const rows = layers.flatMap((layer) =>
    (layer.optimized?.stages ?? []).map((stage, index) => ({ layer, stage, index })),
  );
  return dataTable({
    context,
    name: "Operators",
    rows,
    key: ({ layer }) => layer.key,
    tools,
    columns: [
      nameColumn("Layer", ({ layer }) => layer.name),
      { title: "Stage", value: ({ index }) => index + 1, format: fixed },
      { title: "Type", value: ({ stage }) => stage.kind, width: 100 },
      { title: "Function", value: ({ stage }) => stage.function, width: 120 },
      { title: "Arithmetic", value: ({ stage }) => stage.arithmetic },
      { title: "Result", value: ({ stage }) => stage.result },
      { title: "Parameters", value: ({ stage }) => stageParameters(stage), width: 400 },
    ],
  });
}

/** @type {Mode} */
export function portTable(context, layers, tools) {
  return dataTable({
    context,
    name: "Ports",
    rows: layers.flatMap((layer) => [...dmaPorts(context.model, layer), kernelParameters(layer)]),
    key: (row) => row.key,
    owner: (row) => row.layer.key,
    tools,
    columns: [
      nameColumn("Layer", (row) => row.layer.name),
      { title: "Port", value: (row) => row.port, width: 130 },
      { title: "Carries", value: (row) => row.carries, width: 116 },
      { title: "Bytes a unit and round", value: (row) => row.size, format: bytes },
      { title: "Moved a batch", value: (row) => row.moved, format: bytes },
      { title: "Buffers", value: (row) => row.buffers, width: 190 },
      { title: "Tiling", value: (row) => row.tiling, width: 320 },
      { title: "Repetition", value: (row) => row.repetition, format: fixed },
      { title: "Channels in unit 0", value: (row) => row.channels, width: 190 },
      { title: "Tensor or parameters", value: (row) => row.subject, width: 320 },
    ],
  });
}

/**
 * @param {Model} model
 * @param {Layer} layer
 */
function dmaPorts(model, layer) {
  const { vectors, tensors } = layer.mapping;
  /** @param {number[]} indexes */
  const shapes = (indexes = []) =>
    distinct(indexes)
      .map((index) => shape(vectors[index]))
      .join(", ");
  return layer.mapped.ports.map((port, index) => {
    const end = port.source ?? port.target;
    return {
      layer,
      key: `port:${layer.partition}:${layer.index}:${index}`,
      port: `DMA ${ROUTES[port.route]}`,
      carries: role(port.role).label + (port.shared ? ", shared" : ""),
      size: /** @type {number | null} */ (port.size_bytes),
      moved: port.batch_bytes,
      buffers: shapes(end?.dims),
      tiling: shapes(end?.tile),
      repetition: sum(end?.repetition ?? []),
      channels: port.source_channels.length ? portChannels(model, port).join(" → ") : "",
      subject: tensors[port.tensor],
    };
  });
}

/** @type {(layer: Layer) => ReturnType<typeof dmaPorts>[number]} */
function kernelParameters(layer) {
  const { kernel, tiling, calls } = layer.mapped;
  return {
    layer,
    key: layer.key,
    port: "Kernel parameters",
    carries: kernel,
    size: null,
    moved: null,
    buffers: tiling ? `${bytes(tiling.l1_bytes)} of L1` : "",
    tiling: tiling ? tilingOf(tiling) : "",
    repetition: calls,
    channels: "",
    subject: (layer.optimized?.stages ?? []).map(stageParameters).filter(Boolean).join("; "),
  };
}
