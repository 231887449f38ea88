// The properties of what has a place on the clock: it belongs to one unit, one round or the host.

import { address, bytes, counted, duration, exactBytes, fixed, percent, ranges, shape } from "../format.js";
import { range, sum } from "../lists.js";
import { PHASES, ROLES, role } from "../palette.js";
import { roundsOf, routing, unitTimes } from "./clock.js";
import { EXCHANGES, hostStep, judgedExchange } from "./host.js";
import { liveAt, parseMoment } from "./l2_use.js";
import { boxOf, laneName, ROUTES, samplesOf, tilingOf } from "./phrases.js";
import { firstSample, roundCount, servesAllUnits, unitsAtWork, unitsMeant } from "./units.js";
import { controlBefore } from "./waits.js";

/** @import { Lane, Mapping, Waits } from "../details.js" */
/** @import { Round } from "./clock.js" */
/** @import { Describer, Fact } from "./describe.js" */
/** @import { Model } from "./model.js" */
/** @import { Link } from "./waits.js" */

const MOST_STREAMS = 4;

/** @type {(model: Model, start: number, cycles: number) => string} */
export const interval = (model, start, cycles) => `${model.time(cycles)} from ${model.time(start)}, simulated`;

/** @type {(model: Model, mapping: Mapping, units: number[], columns: number[]) => string} */
const deviceColumns = (model, mapping, units, columns) =>
  ranges(units.flatMap((unit) => columns.map((column) => model.deviceColumn(mapping, unit, column))));

/** @type {(mapping: Mapping, units: number[]) => Fact} */
const unitFact = (mapping, units) => [
  "Unit",
  unitsAtWork(mapping) > 1 && (units.length > 1 ? `each of ${ranges(units)}` : `${units[0]}`),
];

/** @type {(round: Round) => Fact} */
function roundFact({ mapping, timeline: { repeats }, number }) {
  const later = repeats > 1 ? `, and alike up to ${number + repeats}` : "";
  return ["Round", roundCount(mapping) > 1 && `${number + 1} of ${roundCount(mapping)}${later}`];
}

/**
 * Where an instruction ran in some lanes. It may be missing from a lane whose spans are merged.
 * @type {(round: Round, item: number, wanted: (lane: Lane, span: number) => boolean) => { lane: Lane, start: number, cycles: number }[]}
 */
function runsOf({ timeline, start }, item, wanted) {
  return timeline.lanes.flatMap((lane) => {
    const { item: items, count, start_cycles, cycles } = lane.spans;
    const found = [];
    for (let span = items.indexOf(item); span >= 0; span = items.indexOf(item, span + 1)) {
      if (count[span] === 1 && wanted(lane, span))
        found.push({ lane, start: start + start_cycles[span], cycles: cycles[span] });
    }
    return found;
  });
}

/** @type {Describer} */
function kernel(model, partition, index, unit, roundIndex = 0) {
  const round = roundsOf(model, partition)[roundIndex];
  const { mapping } = round;
  const { kernels, vectors, layers } = mapping;
  const [pixel_cores, channel_cores, pixels, channels, depth] = vectors[kernels.tiling[index]];
  const owner = layers[kernels.layer[index]];
  const units = unitsMeant(mapping, unit);
  const [origin, extent] = [vectors[kernels.origin[index]], vectors[kernels.extent[index]]];
  const samples = units.flatMap((each) =>
    range(extent[0]).map((sample) => firstSample(mapping, each, round.number) + origin[0] + sample),
  );
  const column = model.deviceColumn(mapping, units[0], kernels.column[index]);
  const [run] =
    units.length > 1 ? [] : runsOf(round, index, (lane) => lane.kind === "kernel" && lane.column === column);
  const [setup, vector] = [kernels.setup_cycles[index], kernels.vector_cycles[index]];
  return {
    kind: "Kernel call",
    name: owner.name,
    facts: [
      ["Kernel", owner.kernel],
      unitFact(mapping, units),
      ["Column", deviceColumns(model, mapping, units, [kernels.column[index]])],
      ["Computes", [samplesOf(samples), ...boxOf(origin, extent)].join(", ")],
      roundFact(round),
      ["Runs", run ? interval(model, run.start, run.cycles) : null],
      ["Overhead", counted(setup, "cycle")],
      ["Compute", counted(vector, "cycle")],
      ["Stream stalls", run ? counted(run.cycles - setup - vector, "cycle") : null],
      ["L1 tiling", tilingOf({ pixel_cores, channel_cores, pixels, channels, depth })],
    ],
  };
}

/** @type {Describer} */
function transfer(model, partition, index, unit, roundIndex = 0) {
  const round = roundsOf(model, partition)[roundIndex];
  const { mapping } = round;
  const { transfers } = mapping;
  const owner = mapping.layers[transfers.layer[index]];
  const port = owner.ports[transfers.port[index]];
  const shared = servesAllUnits(mapping, index);
  const units = shared ? range(round.timeline.units) : unitsMeant(mapping, unit);
  /** @type {(lane: Lane, span: number) => boolean} */
  const isOwn = (lane, span) =>
    lane.kind !== "kernel" && (shared || model.unitOfSpan(mapping, lane, span) === units[0]);
  const runs = shared || units.length === 1 ? runsOf(round, index, isOwn) : [];
  const lines = runs.map(({ lane, start, cycles }) => `${interval(model, start, cycles)}, on ${laneName(lane)}`);
  return {
    kind: `Transfer ${ROUTES[port.route]}`,
    name: mapping.tensors[port.tensor],
    facts: [
      ["Layer", owner.name],
      ["Type", role(port.role).label],
      [
        "Size",
        exactBytes(transfers.size_bytes[index]) + (runs.length > 1 ? `, in each of ${runs.length} streams` : ""),
      ],
      ["Runs", [...lines.slice(0, MOST_STREAMS), ...(lines.length > MOST_STREAMS ? ["…"] : [])].join("\n")],
      ["From", bankOf(model, mapping, transfers.source[index], units)],
      ["To", bankOf(model, mapping, transfers.target[index], units)],
      unitFact(mapping, units),
      roundFact(round),
    ],
  };
}

/** @type {(model: Model, mapping: Mapping, buffer: number, units: number[]) => string} */
export function bankOf(model, mapping, buffer, units) {
  const { buffers, regions, vectors } = mapping;
  const bank = buffers.bank[buffer];
  if (buffers.in_ddr[buffer]) return `L3 region ${bank} (${regions[bank].kind})`;
  const columns = vectors[buffers.columns[buffer]];
  const noun = units.length * columns.length > 1 ? "columns" : "column";
  return `memory tile ${bank} of ${noun} ${deviceColumns(model, mapping, units, columns)}`;
}

/**
 * What to say after times of the first round that are not plainly those of the units meant.
 * @type {(mapping: Mapping, units: number[]) => string}
 */
export function whoseTimes(mapping, units) {
  const { unit } = unitTimes(mapping, units[0]);
  const standsIn = units.length > 1 || unit !== units[0];
  return [standsIn && `in unit ${unit}`, roundCount(mapping) > 1 && "in the first round"].filter(Boolean).join(" ");
}

/** @type {Describer} */
function buffer(model, partition, index, unit) {
  const { mapping } = model.npu(partition);
  const { buffers } = mapping;
  const phase = buffers.phase[index];
  const units = unitsMeant(mapping, unit);
  const { bufferStart, bufferEnd } = unitTimes(mapping, units[0]);
  const live = `${model.time(bufferStart[index])} to ${model.time(bufferEnd[index])} ${whoseTimes(mapping, units)}`;
  return {
    kind: buffers.in_ddr[index] ? "L3 buffer" : "L2 buffer",
    name: mapping.tensors[buffers.tensor[index]],
    facts: [
      ["Type", ROLES[buffers.role[index]].label + (phase ? `, ${PHASES[phase]}` : "")],
      ["Offset", `${address(buffers.offset_bytes[index])} (${fixed(buffers.offset_bytes[index])})`],
      ["Size", exactBytes(buffers.size_bytes[index])],
      ["In", bankOf(model, mapping, index, units)],
      ["Dimensions", shape(mapping.vectors[buffers.dims[index]])],
      ["Live", `${live.trim()}, simulated`],
      unitFact(mapping, units),
    ],
  };
}

/** @type {Describer} */
function moment(model, ...indexes) {
  const { place, cycles } = parseMoment(indexes);
  const { mapping } = model.npu(place.partition);
  const live = liveAt(model, place, cycles);
  /** @param {typeof live} some */
  const size = (some) => sum(some.map((each) => each.bytes));
  const room = place.columns * model.details.summary.l2_column_bytes;
  const columns = ranges(range(place.columns).map((column) => place.firstColumn + column));
  const whose = whoseTimes(mapping, [model.unitColumn(mapping, place.firstColumn).unit]);
  /** @type {Fact[]} */
  const byRole = ROLES.map(({ label }, index) => {
    const own = live.filter((each) => mapping.buffers.role[each.buffer] === index);
    return [label, own.length > 0 && `${bytes(size(own))} in ${counted(own.length, "buffer")}`];
  });
  return {
    kind: "L2 at a moment",
    name: `${place.columns > 1 ? "Columns" : "Column"} ${columns} at ${model.time(cycles)}`,
    facts: [
      ["Live", `${exactBytes(size(live))}, ${percent(size(live) / room)} of ${bytes(room)}`],
      ...byRole,
      ["Time", `${`${model.time(cycles)} ${whose}`.trim()}, simulated`],
    ],
  };
}

/** @type {Describer} */
function control(model, partition, roundIndex, row) {
  const round = roundsOf(model, partition)[roundIndex];
  const { link, after, before } = controlBefore(model, round, /** @type {Waits} */ (round.timeline.waits), row);
  /** @param {Link} each */
  const named = ({ kind, layer, lane }) =>
    `a ${kind === "kernel" ? "call" : "transfer"} of ${layer.name}${lane ? `, on ${laneName(lane)}` : ""}`;
  return {
    kind: "Waiting for a controller",
    name: link.layer.name,
    facts: [
      ["Runs", interval(model, link.start, link.cycles)],
      ["After", after ? named(after) : "the round's start"],
      ["Before", before ? named(before) : "the round's end"],
      roundFact(round),
    ],
  };
}

/** @type {Describer} */
function routes(model, partition, side) {
  const { start, cycles } = routing(model, partition)[side];
  return {
    kind: "Control",
    name: `${side ? "Clearing" : "Setting"} partition ${partition}'s switches`,
    facts: [["Runs", interval(model, start, cycles)]],
  };
}

/** @type {Describer} */
function host(model, partition, side) {
  const judged = judgedExchange(model);
  const { name, onCpu, microseconds, parts } = hostStep(model, partition, side, judged);
  const kind = onCpu ? "On the host's CPU" : "On the host";
  if (microseconds === null) return { kind, name, facts: [["Time", "not in this dump. Compile the model again."]] };
  const others = EXCHANGES.filter((each) => each !== judged).map(
    (each) => `${each}: ${duration(hostStep(model, partition, side, each).microseconds ?? 0)}`,
  );
  /** @type {Fact[]} */
  const byPart = parts.map((part) => [part.label, duration(part.microseconds)]);
  return {
    kind,
    name,
    facts: [
      ["Time", `${duration(microseconds)}, estimated, with ${judged} exchange`],
      ...byPart,
      ["Other exchanges", !onCpu && others.join("\n")],
    ],
  };
}

export const TIMED = { kernel, transfer, buffer, moment, control, routes, host };
