// The timeline's axis. It holds each distinct round once, the routes around them, and a break wherever the host works.

import { sum } from "../lists.js";
import { roundsOf, routing } from "../model/clock.js";
import { hostStep, judgedExchange } from "../model/host.js";
import { roundCount } from "../model/units.js";

/** @import { Round } from "../model/clock.js" */
/** @import { HostStep } from "../model/host.js" */
/** @import { Model } from "../model/model.js" */
/** @import { Segment } from "../widgets/strip.js" */
/**
 * @typedef {object} Stretch A part of the axis, which has one of `round`, `routes` and `host`.
 * @property {Segment} segment
 * @property {number} start
 * @property {number} cycles
 * @property {Round} [round]
 * @property {string} [routes] Their key.
 * @property {HostStep} [host]
 */

/** The host may take far longer than the NPU, so its breaks are not to scale. */
const BREAK_SHARE = 0.04;
const ALL_BREAKS_SHARE = 0.25;

/** @type {(model: Model) => Stretch[]} */
export function stretches(model) {
  const parts = model.details.partitions.flatMap((_, partition) => partsOf(model, partition));
  const breaks = parts.filter(({ host }) => host).length;
  const breakShare = Math.min(BREAK_SHARE, ALL_BREAKS_SHARE / breaks);
  const scale = (1 - breaks * breakShare) / (sum(parts.map(({ cycles }) => cycles)) || 1);
  let drawn = 0;
  return parts.map(({ label, ...part }) => {
    const start = drawn;
    drawn += part.host ? breakShare : part.cycles * scale;
    const [from, to] = [part.start, part.start + part.cycles].map((cycles) => model.microseconds(cycles));
    return { ...part, segment: { label, start, end: drawn, from, to } };
  });
}

/** @type {(stretch: Stretch, cycles: number) => number} */
export const shareOfAxis = ({ segment, start, cycles: length }, cycles) =>
  segment.start + ((cycles - start) / (length || 1)) * (segment.end - segment.start);

/** @type {(model: Model, partition: number) => (Omit<Stretch, "segment"> & { label: string })[]} */
function partsOf(model, partition) {
  /** @param {number} side */
  function onHost(side) {
    const host = hostStep(model, partition, side, judgedExchange(model));
    const label = host.onCpu ? "CPU" : "Host";
    return host.onCpu || host.microseconds ? [{ label, start: 0, cycles: 0, host }] : [];
  }
  if (!model.npuNumbers.includes(partition)) return [...onHost(0), ...onHost(1)];
  const [setting, clearing] = routing(model, partition).map((time, side) =>
    time.cycles ? [{ ...time, label: "Routes", routes: `routes:${partition}:${side}` }] : [],
  );
  const rounds = roundsOf(model, partition).map((round) => ({
    label: `Partition ${partition}${whichRound(round)} (simulated)`,
    start: round.start,
    cycles: round.timeline.cycles,
    round,
  }));
  return [...onHost(0), ...setting, ...rounds, ...clearing, ...onHost(1)];
}

/** @param {Round} round */
function whichRound({ mapping, timeline: { repeats }, number }) {
  if (roundCount(mapping) === 1) return "";
  return `, round ${number + 1} of ${roundCount(mapping)}${repeats > 1 ? `, and ${repeats - 1} more alike` : ""}`;
}
