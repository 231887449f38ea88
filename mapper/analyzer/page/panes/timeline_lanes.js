// The timeline's rows. The axis holds each distinct round of each NPU partition once.

import { fixed } from "../format.js";
import { groupBy, lazy, smallest, sum } from "../lists.js";
import { CAUSES, role } from "../palette.js";

/** @import { Lane, Mapping, RoundTimeline } from "../details.js" */
/** @import { Model } from "../model/model.js" */
/** @import { Bar, Row, Segment, Strip } from "../widgets/strip.js" */
/** @typedef {{ partition: number, mapping: Mapping, round: RoundTimeline, startCycles: number, segment: Segment }} Stretch */

const KINDS = ["kernel", "read", "write", "move"];
const [COMPUTE, START_UP, STALL] = CAUSES;
const LAYER_COLOR = "#8f9bef";
const MOST_LAYER_ROWS = 5;

/** @type {(model: Model, kinds: string[]) => Strip} */
export function timelineStrip(model, kinds) {
  const all = stretches(model);
  const lanes = all.flatMap((stretch) =>
    stretch.round.lanes.filter((lane) => kinds.includes(lane.kind)).map((lane) => ({ stretch, lane })),
  );
  lanes.sort(
    ({ lane: a }, { lane: b }) =>
      KINDS.indexOf(a.kind) - KINDS.indexOf(b.kind) ||
      a.column - b.column ||
      (a.memory_tile ?? 0) - (b.memory_tile ?? 0) ||
      (a.channel ?? 0) - (b.channel ?? 0),
  );
  /** @type {Row[]} */
  const rows = [...groupBy(lanes, ({ lane }) => laneName(lane))].map(([label, own]) => ({
    label,
    key: laneKey(model, own[0].lane),
    bars: lazy(() => own.flatMap(({ stretch, lane }) => laneBars(model, stretch, lane))),
  }));

  const segments = all.map(({ segment }) => segment);
  return {
    axis: "time",
    segments,
    rows: [...layerRows(model, all), ...rows],
    rowHeight: rows.length > 24 ? 15 : 20,
    labelWidth: 130,
  };
}

/** @type {(model: Model) => Stretch[]} */
function stretches(model) {
  const whole =
    sum(model.npuNumbers.flatMap((number) => model.npu(number).mapping.timeline.map((round) => round.cycles))) || 1;
  let drawn = 0;
  return model.npuNumbers.flatMap((partition) => {
    const { mapping } = model.npu(partition);
    let [elapsed, rounds] = [mapping.start_cycles, 0];
    return mapping.timeline.map((round) => {
      const which =
        round.repeats > 1 ? `, round ${rounds + 1} of ${round.repeats} alike` : rounds ? ", last round" : "";
      const segment = {
        label: `Partition ${partition}${which} (simulated)`,
        start: drawn / whole,
        end: (drawn + round.cycles) / whole,
        from: model.microseconds(elapsed),
        to: model.microseconds(elapsed + round.cycles),
      };
      const stretch = { partition, mapping, round, startCycles: elapsed, segment };
      drawn += round.cycles;
      elapsed += round.cycles * round.repeats;
      rounds += round.repeats;
      return stretch;
    });
  });
}

/** @param {Lane} lane */
function laneName({ kind, column, memory_tile, channel }) {
  if (kind === "kernel") return `Column ${column}`;
  return kind === "move" ? `L2 ${column}, tile ${memory_tile}:${channel}` : `DDR ${kind} ${column}:${channel}`;
}

/** @type {(model: Model, lane: Lane) => string} */
function laneKey(model, { kind, column, channel }) {
  const index = model.details.profile.channels.findIndex(
    (each) => each.direction === kind && each.column === column && each.channel === channel,
  );
  return index < 0 ? `column:${column}` : `channel:${index}`;
}

/** @type {(stretch: Stretch, cycles: number) => number} */
const shareOfAxis = ({ segment, round }, cycles) =>
  segment.start + (cycles / (round.cycles || 1)) * (segment.end - segment.start);

/** @type {(model: Model, stretch: Stretch, lane: Lane) => Bar[]} */
function laneBars(model, stretch, { kind, spans }) {
  const { partition, mapping, startCycles } = stretch;
  const { kernels, transfers, layers, tensors } = mapping;
  return spans.item.map((item, span) => {
    const [start, cycles, count] = [spans.start_cycles[span], spans.cycles[span], spans.count[span]];
    const layer = (kind === "kernel" ? kernels : transfers).layer[item];
    /** @type {Bar} */
    const bar = {
      start: shareOfAxis(stretch, start),
      end: shareOfAxis(stretch, start + cycles),
      color: COMPUTE.color,
      label: layers[layer].name,
      key: `${kind === "kernel" ? "kernel" : "transfer"}:${partition}:${item}`,
      owner: `layer:${partition}:${layer}`,
      facts: () => [
        ["Runs", `${model.time(cycles)} from ${model.time(startCycles + start)}, simulated`],
        ["Merged", count > 1 && `${fixed(count)} spans, of which this is the longest`],
      ],
    };
    if (kind !== "kernel") {
      const port = layers[layer].ports[transfers.port[item]];
      bar.color = role(port.role).color;
      bar.label = tensors[port.tensor];
    } else if (count === 1 && cycles > 0) {
      const [setup, vector] = [kernels.setup_cycles[item] / cycles, kernels.vector_cycles[item] / cycles];
      bar.parts = [
        { color: START_UP.color, share: setup },
        { color: COMPUTE.color, share: vector },
        { color: STALL.color, share: 1 - setup - vector },
      ];
      bar.color = bar.parts.reduce((most, part) => (part.share > most.share ? part : most)).color;
    }
    return bar;
  });
}

/**
 * Layers that overlap in time go on different rows. details.json times a layer in the first round only.
 * @type {(model: Model, all: Stretch[]) => Row[]}
 */
function layerRows(model, all) {
  const bars = all
    .filter(({ round, mapping }) => round === mapping.timeline[0])
    .flatMap((stretch) =>
      (model.layersByPartition.get(stretch.partition) ?? []).map(({ key, name, mapped }) => ({
        start: shareOfAxis(stretch, mapped.start_cycles),
        end: shareOfAxis(stretch, mapped.end_cycles),
        color: LAYER_COLOR,
        label: name,
        key,
      })),
    );
  /** @type {Bar[][]} */
  const rows = [];
  for (const bar of bars.sort((a, b) => a.start - b.start)) {
    const ends = rows.map((row) => row[row.length - 1].end);
    const free = ends.findIndex((end) => end <= bar.start);
    if (free < 0 && rows.length < MOST_LAYER_ROWS) rows.push([bar]);
    else rows[free < 0 ? ends.indexOf(smallest(ends)) : free].push(bar);
  }
  return rows.map((row, index) => ({ label: index ? "" : "Layers", bars: () => row }));
}
