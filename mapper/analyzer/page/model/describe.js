// The properties of anything that can be selected, for the panel and for tooltips.

import {
  address,
  bytes,
  capitalized,
  counted,
  duration,
  exactBytes,
  fixed,
  metric,
  percent,
  ranges,
  shape,
  significant,
  words,
} from "../format.js";
import { CHANNEL_STATES, PHASES, ROLES } from "../palette.js";
import { parseKey } from "./keys.js";
import { totalBytes } from "./model.js";
import {
  boxOf,
  channelName,
  parallelism,
  placeOf,
  portName,
  ROUTES,
  splitOf,
  stageParameters,
  tensorType,
  tilingOf,
} from "./phrases.js";

/** @import { GraphLayer, HostValue, Mapping, StageGraph } from "../details.js" */
/** @import { Model } from "./model.js" */
/** @typedef {[label: string, value: string | null | false]} Fact A fact without a value is not shown. */
/** @typedef {{ kind: string, name: string, facts: Fact[] }} Description */
/** @typedef {(model: Model, ...indexes: number[]) => Description} Describer */

/** @type {(model: Model, key: string) => Description} */
export function describe(model, key) {
  const { kind, indexes } = parseKey(key);
  return DESCRIBERS[kind](model, ...indexes);
}

/** @type {Describer} */
function node(model, index) {
  const each = model.details.nodes[index];
  return {
    kind: "ONNX node",
    name: each.name,
    facts: [
      ["Operator", each.op_type],
      ["Runs on", each.partition === null ? "nothing: it was folded away" : placeOf(each)],
      ["Reason", each.cpu_reason],
      ["Partition", each.partition !== null && `${each.partition}`],
      ["Shape", each.output_shapes.map(shape).join(", ")],
      ["MACs", each.macs > 0 && metric(each.macs)],
      ["Inputs", each.inputs.join("\n")],
      ["Outputs", each.outputs.join("\n")],
    ],
  };
}

/** @type {(kind: string, value: HostValue) => Description} */
function hostValue(kind, value) {
  return {
    kind,
    name: value.name,
    facts: [
      ["Shape", shape(value.shape)],
      ["Type", value.dtype],
    ],
  };
}

/** @type {(kind: string, graph: StageGraph, layer: GraphLayer) => Description} */
function graphLayer(kind, graph, layer) {
  const output = graph.tensors[layer.output];
  /** @type {Fact[]} */
  const stages = layer.stages.map((stage, index) => [
    index ? "Fused" : "Function",
    [stage.function, stageParameters(stage)].filter(Boolean).join(": "),
  ]);
  return {
    kind,
    name: layer.name,
    facts: [
      ...stages,
      ["Inputs", layer.inputs.map((input) => tensorType(graph.tensors[input])).join("\n")],
      ["Output", tensorType(output)],
      [
        "Quantization",
        output.dtype.includes("int") && `scale ${significant(output.scale)}, zero point ${output.zero_point}`,
      ],
      ["MACs", layer.macs > 0 && `${metric(layer.macs)} a sample`],
    ],
  };
}

/** @type {Describer} */
function view(model, partition, index) {
  const { views, tensors } = model.npu(partition).optimized;
  const { tensor, sources } = views[index];
  return {
    kind: "View",
    name: tensors[tensor].name,
    facts: [
      ["Cost", "none: addressing does this Concat or Slice"],
      ["Shape", tensorType(tensors[tensor])],
      ["Parts of", sources.map((source) => tensors[source].name).join("\n")],
    ],
  };
}

/** @type {Describer} */
function layer(model, partition, index) {
  const each = model.layer(partition, index);
  const { mapping, mapped, profile } = each;
  const intensity = profile.operations_per_l3_byte;
  return {
    kind: "Mapped layer",
    name: each.name,
    facts: [
      ["Kernel", mapped.kernel],
      ["Latency", `${model.time(profile.latency_cycles)}, simulated`],
      ["Active for", model.time(profile.active_cycles)],
      ["Columns", ranges(model.columnsInAllUnits(mapping, mapped.columns))],
      ["Parallelism", parallelism(each)],
      ["Split", splitOf(each)],
      ["Kernel calls", `${fixed(mapped.calls)} on its busiest column`],
      ["Chain", mapped.chain !== null && `${mapped.chain}`],
      ["L1 tiling", mapped.tiling && `${tilingOf(mapped.tiling)}; ${bytes(mapped.tiling.l1_bytes)}`],
      ["Operations", metric(profile.operations)],
      ["L3 traffic", bytes(totalBytes(profile.l3_bytes))],
      ["Ops / L3 byte", intensity !== null && significant(intensity)],
      [
        "Roofline",
        `${percent(profile.efficiency)} reached; ${profile.bound === "balanced" ? "balanced" : `${profile.bound} bound`}`,
      ],
    ],
  };
}

/** @type {Describer} */
function port(model, partition, layerIndex, index) {
  const { mapping, mapped, name } = model.layer(partition, layerIndex);
  const each = mapped.ports[index];
  return {
    kind: "Port",
    name: portName(each),
    facts: [
      ["Layer", name],
      ["Tensor", mapping.tensors[each.tensor]],
      ["Size", `${exactBytes(each.size_bytes)} a unit and round`],
      ["Shared", each.shared && `one stream serves all ${mapping.units} units`],
      ["From channels", ranges(each.source_channels)],
      ["To channels", ranges(each.target_channels)],
    ],
  };
}

/** @type {Describer} */
function kernel(model, partition, index) {
  const { kernels, vectors, layers } = model.npu(partition).mapping;
  const [pixel_cores, channel_cores, pixels, channels, depth] = vectors[kernels.tiling[index]];
  const owner = layers[kernels.layer[index]];
  return {
    kind: "Kernel call",
    name: owner.name,
    facts: [
      ["Kernel", owner.kernel],
      ["Unit's column", `${kernels.column[index]}`],
      ["Computes", boxOf(vectors[kernels.origin[index]], vectors[kernels.extent[index]]).join(", ")],
      ["L1 tiling", tilingOf({ pixel_cores, channel_cores, pixels, channels, depth })],
      ["Overhead", counted(kernels.setup_cycles[index], "cycle")],
      ["Compute", counted(kernels.vector_cycles[index], "cycle")],
    ],
  };
}

/** @type {Describer} */
function transfer(model, partition, index) {
  const { mapping } = model.npu(partition);
  const { transfers } = mapping;
  const owner = mapping.layers[transfers.layer[index]];
  const { tensor, route, role } = owner.ports[transfers.port[index]];
  return {
    kind: `Transfer ${ROUTES[route]}`,
    name: mapping.tensors[tensor],
    facts: [
      ["Layer", owner.name],
      ["Type", ROLES.find((each) => each.id === role)?.label ?? null],
      ["Size", exactBytes(transfers.size_bytes[index])],
      ["From", bankOf(mapping, transfers.source[index])],
      ["To", bankOf(mapping, transfers.target[index])],
    ],
  };
}

/** @type {(mapping: Mapping, buffer: number) => string} */
export function bankOf({ buffers, regions, vectors }, buffer) {
  const bank = buffers.bank[buffer];
  if (buffers.in_ddr[buffer]) return `L3 region ${bank} (${regions[bank].kind})`;
  return `memory tile ${bank} of the unit's column ${ranges(vectors[buffers.columns[buffer]])}`;
}

/** @type {Describer} */
function buffer(model, partition, index) {
  const { mapping } = model.npu(partition);
  const { buffers } = mapping;
  const phase = buffers.phase[index];
  return {
    kind: buffers.in_ddr[index] ? "L3 buffer" : "L2 buffer",
    name: mapping.tensors[buffers.tensor[index]],
    facts: [
      ["Type", ROLES[buffers.role[index]].label + (phase ? `, ${PHASES[phase]}` : "")],
      ["Offset", `${address(buffers.offset_bytes[index])} (${fixed(buffers.offset_bytes[index])})`],
      ["Size", exactBytes(buffers.size_bytes[index])],
      ["In", bankOf(mapping, index)],
      ["Dimensions", shape(mapping.vectors[buffers.dims[index]])],
      ["Live", `${model.time(buffers.start_cycles[index])} to ${model.time(buffers.end_cycles[index])}, simulated`],
    ],
  };
}

/** @type {Describer} */
function partition(model, number) {
  const each = model.details.partitions[number];
  const mapping = each.kind === "npu" ? each.mapping : null;
  return {
    kind: "Partition",
    name: `${each.kind.toUpperCase()} partition ${number}`,
    facts: [
      ["Latency", mapping ? `${model.time(mapping.cycles)}, simulated` : "not simulated"],
      ["Layout", mapping && `${counted(mapping.units, "unit")} of ${counted(mapping.unit_columns, "column")}`],
      ["MACs", `${metric(each.macs)} a sample`],
      ["Inputs", each.inputs.join("\n")],
      ["Outputs", each.outputs.join("\n")],
    ],
  };
}

/** @type {Describer} */
function channel(model, index) {
  const each = model.details.profile.channels[index];
  /** @type {Fact[]} */
  const states = CHANNEL_STATES.map(({ id, label }) => [label, timeAndShare(model, each[id])]);
  return {
    kind: "DDR channel",
    name: channelName(each),
    facts: [
      ["Moves", `${bytes(each.bytes)} for ${counted(each.layers, "layer")}`],
      ["Throughput", `${fixed(each.mean_mb_s)} MB/s, simulated; ${each.grade}`],
      ...states,
      ["Idle", timeAndShare(model, each.idle_cycles)],
    ],
  };
}

/** @type {Describer} */
function column(model, number) {
  const [each] = model.details.profile.columns.filter((profile) => profile.column === number);
  return {
    kind: "Column",
    name: `Column ${number}`,
    facts: [
      ["Compute", `${timeAndShare(model, each.vector_cycles)}, simulated`],
      ["Overhead", timeAndShare(model, each.setup_cycles)],
      ["Stream stalls", timeAndShare(model, each.stream_stall_cycles)],
      ["Lock stalls", timeAndShare(model, each.lock_stall_cycles)],
      ["Idle", timeAndShare(model, each.idle_cycles)],
      ["L2 read", bytes(each.l2_read_bytes)],
      ["L2 written", bytes(each.l2_write_bytes)],
    ],
  };
}

/** @type {Describer} */
function finding(model, index) {
  const each = model.details.profile.findings[index];
  const basis = each.limit === "host" ? "estimated" : "simulated";
  return {
    kind: "Finding",
    name: capitalized(words(each.kind)),
    facts: [
      ["At stake", each.stake_ms !== null && `${duration(each.stake_ms * 1000)}, ${basis}`],
      ["Limit", each.limit],
      ["What", each.message],
      ["Advice", each.advice],
    ],
  };
}

/** @type {(model: Model, cycles: number) => string} */
const timeAndShare = (model, cycles) => `${model.time(cycles)} (${percent(model.shareOfLatency(cycles))})`;

/** @type {(stage: "lowered" | "optimized", kind: string) => Describer} */
const layerOfStage = (stage, kind) => (model, number, index) => {
  const graph = model.npu(number)[stage];
  return graphLayer(kind, graph, graph.layers[index]);
};

/** @type {Record<string, Describer>} */
const DESCRIBERS = {
  input: (model, index) => hostValue("Model input", model.details.inputs[index]),
  output: (model, index) => hostValue("Model output", model.details.outputs[index]),
  lowered: layerOfStage("lowered", "Primitive"),
  optimized: layerOfStage("optimized", "Optimized layer"),
  node,
  view,
  layer,
  port,
  kernel,
  transfer,
  buffer,
  partition,
  channel,
  column,
  finding,
};
