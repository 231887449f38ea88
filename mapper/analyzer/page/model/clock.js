// details.json times things from the start of their round. The page shows them on one clock: the NPU's simulated
// time since the batch began, which ends at the latency and stands still while the host works.

import { lazy, range, sum } from "../lists.js";

/** @import { Mapping, RoundTimeline } from "../details.js" */
/** @import { Model } from "./model.js" */
/**
 * @typedef {object} Round A round, which stands for its repeats too.
 * @property {number} partition
 * @property {Mapping} mapping
 * @property {number} index Indexes the mapping's timeline.
 * @property {RoundTimeline} timeline
 * @property {number} number How many rounds run before it.
 * @property {number} start
 */
/**
 * @typedef {object} UnitTimes Of the first round.
 * @property {number} unit Whose they are: unit 0 stands in for one whose times the dump lacks.
 * @property {number[]} layerStart
 * @property {number[]} layerEnd
 * @property {number[]} bufferStart
 * @property {number[]} bufferEnd
 */

/** @type {WeakMap<Mapping, (() => UnitTimes)[]>} */
const timesOfUnits = new WeakMap();

/** @type {(model: Model, partition: number) => Round[]} */
export function roundsOf(model, partition) {
  const { mapping } = model.npu(partition);
  return mapping.timeline.map((timeline, index) => {
    const before = mapping.timeline.slice(0, index);
    const start = mapping.start_cycles + sum(before.map((each) => each.repeats * each.cycles));
    return { partition, mapping, index, timeline, number: sum(before.map((each) => each.repeats)), start };
  });
}

/**
 * Setting a partition's switches, before its rounds, and clearing them afterwards.
 * @type {(model: Model, partition: number) => { start: number, cycles: number }[]}
 */
export function routing(model, partition) {
  const { start_cycles, cycles, routing_cycles } = model.npu(partition).mapping;
  const start = sum(model.npuNumbers.filter((each) => each < partition).map((each) => model.npu(each).mapping.cycles));
  const setting = start_cycles - start;
  const clearing = routing_cycles - setting;
  return [
    { start, cycles: setting },
    { start: start + cycles - clearing, cycles: clearing },
  ];
}

/** @type {(mapping: Mapping, unit: number) => UnitTimes} */
export function unitTimes(mapping, unit) {
  const all =
    timesOfUnits.get(mapping) ??
    range(1 + mapping.unit_times.length).map((each) => lazy(() => onTheClock(mapping, each)));
  timesOfUnits.set(mapping, all);
  return (all[unit] ?? all[0])();
}

/** @type {(mapping: Mapping, unit: number) => UnitTimes} */
function onTheClock({ layers, buffers, unit_times, start_cycles }, unit) {
  const own = unit_times[unit - 1];
  /** @param {number[]} times */
  const shifted = (times) => times.map((cycles) => start_cycles + cycles);
  return {
    unit,
    layerStart: shifted(own?.layer_start_cycles ?? layers.map((layer) => layer.start_cycles)),
    layerEnd: shifted(own?.layer_end_cycles ?? layers.map((layer) => layer.end_cycles)),
    bufferStart: shifted(own?.buffer_start_cycles ?? buffers.start_cycles),
    bufferEnd: shifted(own?.buffer_end_cycles ?? buffers.end_cycles),
  };
}

/** @type {WeakMap<Round["timeline"], { start: number, end: number }[]>} */
const spansOfLayers = new WeakMap();

/**
 * For each layer, from its first kernel call in any unit to its last. Where spans are merged, the first round's come
 * from the units' own times, and a later round has none.
 * @param {Round} round
 */
export function layerSpans({ mapping, timeline, index, start }) {
  const known = spansOfLayers.get(timeline);
  if (known) return known;
  const spans = index && timeline.resolution_cycles ? [] : mapping.layers.map(() => ({ start: Infinity, end: 0 }));
  /** @type {(layer: number, from: number, to: number) => void} */
  function cover(layer, from, to) {
    spans[layer] = { start: Math.min(spans[layer].start, from), end: Math.max(spans[layer].end, to) };
  }
  if (!timeline.resolution_cycles) {
    for (const { spans: calls } of timeline.lanes.filter(({ kind }) => kind === "kernel")) {
      for (const [row, from] of calls.start_cycles.entries()) {
        cover(mapping.kernels.layer[calls.item[row]], start + from, start + from + calls.cycles[row]);
      }
    }
  } else {
    for (const { layerStart, layerEnd } of range(timeline.units).map((unit) => unitTimes(mapping, unit))) {
      for (const layer of spans.keys()) cover(layer, layerStart[layer], layerEnd[layer]);
    }
  }
  spansOfLayers.set(timeline, spans);
  return spans;
}
