// The properties of anything that can be selected, for the panel and for tooltips.

import {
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
import { sum } from "../lists.js";
import { CHANNEL_STATES, ROLES } from "../palette.js";
import { layerSpans, roundsOf, routing } from "./clock.js";
import { interval, TIMED } from "./describe_timed.js";
import { hostStep, judgedExchange } from "./host.js";
import { parseKey } from "./keys.js";
import { isResident, totalBytes, weightPorts } from "./model.js";
import {
  channelName,
  parallelism,
  perUnit,
  placeOf,
  portChannels,
  portName,
  splitOf,
  stageParameters,
  tensorType,
  tilingOf,
} from "./phrases.js";
import { roundCount, unitsAtWork } from "./units.js";

/** @import { GraphLayer, HostValue, StageGraph } from "../details.js" */
/** @import { Model } from "./model.js" */
/** @typedef {[label: string, value: string | null | false]} Fact A fact without a value is not shown. */
/** @typedef {{ kind: string, name: string, facts: Fact[] }} Description */
/** @typedef {(model: Model, ...indexes: number[]) => Description} Describer */

const RESIDENT = "weights stay in L2, so only the first inference fetches all of these";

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
      ["MACs", each.macs > 0 && `${metric(each.macs)} a sample`],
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
  const { start, end } = layerSpans(roundsOf(model, partition)[0])[index];
  const rounds = roundCount(mapping);
  const traffic = ROLES.filter(({ id }) => profile.l3_bytes[id]).map(
    ({ id, label }) => `${label} ${bytes(profile.l3_bytes[id])}`,
  );
  return {
    kind: "Mapped layer",
    name: each.name,
    facts: [
      ["Kernel", mapped.kernel],
      ["Latency", `${model.time(profile.latency_cycles)}, simulated`],
      ["Active for", model.time(profile.active_cycles) + (rounds > 1 ? ` in ${rounds} rounds` : "")],
      [rounds > 1 ? "First round" : "Calls run", interval(model, start, end - start)],
      ["Columns", ranges(model.columnsInAllUnits(mapping, mapped.columns))],
      ["Parallelism", parallelism(each)],
      ["Split", splitOf(each)],
      ["Kernel calls", `${fixed(mapped.calls)} on its busiest column${rounds > 1 ? ", a round" : ""}`],
      ["Chain", mapped.chain !== null && `${mapped.chain}`],
      ["L1 tiling", mapped.tiling && `${tilingOf(mapped.tiling)}; ${bytes(mapped.tiling.l1_bytes)}`],
      ["Operations", `${metric(profile.operations)} a batch`],
      ["L3 traffic", [`${bytes(totalBytes(profile.l3_bytes))} a batch`, ...traffic].join("\n")],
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
  const [from, to] = portChannels(model, each).map(
    (text) => text && text + (unitsAtWork(mapping) > 1 ? ", in unit 0" : ""),
  );
  return {
    kind: "Port",
    name: portName(each),
    facts: [
      ["Layer", name],
      ["Tensor", mapping.tensors[each.tensor]],
      ["Size", exactBytes(each.size_bytes) + perUnit(mapping)],
      ["Moved", each.batch_bytes !== null && `${exactBytes(each.batch_bytes)} a batch`],
      ["Resident", isResident(each) && RESIDENT],
      ["Shared", each.shared && `one stream serves all ${unitsAtWork(mapping)} units`],
      ["From channels", from],
      ["To channels", to],
    ],
  };
}

/** @type {Describer} */
function weights(model, partition, index) {
  const { mapping, mapped, name, profile } = model.layer(partition, index);
  const ports = weightPorts(mapped).map((port) => mapped.ports[port]);
  return {
    kind: "Weight stream",
    name,
    facts: [
      ["Size", exactBytes(sum(ports.map((each) => each.size_bytes)))],
      ["Of", ports.map((each) => `${mapping.tensors[each.tensor]}: ${bytes(each.size_bytes)}`).join("\n")],
      ["Shared", ports.every((each) => each.shared) && `one stream serves all ${unitsAtWork(mapping)} units`],
      ["Moved", `${exactBytes(profile.l3_bytes.weights)} a batch`],
      ["Resident", ports.some(isResident) && RESIDENT],
    ],
  };
}

/** @type {Describer} */
function partition(model, number) {
  const each = model.details.partitions[number];
  const mapping = each.kind === "npu" ? each.mapping : null;
  const onHost = [0, 1].map((side) => hostStep(model, number, side, judgedExchange(model)));
  return {
    kind: "Partition",
    name: `${each.kind.toUpperCase()} partition ${number}`,
    facts: [
      ["Latency", mapping ? `${model.time(mapping.cycles)}, simulated` : "not simulated"],
      ["Starts at", mapping && model.time(routing(model, number)[0].start)],
      [
        "On the host",
        Boolean(each.host_times) && `${duration(sum(onHost.map((step) => step.microseconds ?? 0)))}, estimated`,
      ],
      ["Layout", mapping && `${counted(unitsAtWork(mapping), "unit")} of ${counted(mapping.unit_columns, "column")}`],
      ["Rounds", mapping && fixed(roundCount(mapping))],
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
      ["On the critical path", each.critical_cycles !== null && timeAndShare(model, each.critical_cycles)],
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
function core(model, number, row) {
  const { columns, core_cycles } = model.details.profile;
  const cycles = core_cycles[columns.findIndex((each) => each.column === number)];
  return {
    kind: "Core",
    name: `Column ${number}, core ${row}`,
    facts: [
      ["Compute", `${timeAndShare(model, cycles[row])}, simulated`],
      ["Busiest core", timeAndShare(model, cycles[0])],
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
  weights,
  ...TIMED,
  partition,
  channel,
  column,
  core,
  finding,
};
