// A mapping describes one unit in one round. These say what the other units and rounds make of it.

import { range, sum } from "../lists.js";

/** @import { Mapping } from "../details.js" */

/**
 * A layout may have more units than the batch has samples for.
 * @param {Mapping} mapping
 */
export const unitsAtWork = (mapping) => mapping.timeline[0]?.units ?? 0;

/** @param {Mapping} mapping */
export const roundCount = (mapping) => sum(mapping.timeline.map((round) => round.repeats));

/**
 * The first sample that a unit takes in a round.
 * @type {(mapping: Mapping, unit: number, round: number) => number}
 */
export const firstSample = ({ units, unit_samples }, unit, round) => (round * units + unit) * unit_samples;

/**
 * The rounds in which a unit has work.
 * @type {(mapping: Mapping, unit: number) => number}
 */
export const roundsOfUnit = (mapping, unit) =>
  sum(mapping.timeline.map((round) => (unit < round.units ? round.repeats : 0)));

/**
 * The key of one unit's copy of a kernel call, a transfer or a buffer. Without a unit, a key means every copy.
 * @param {string} key
 * @param {Mapping} mapping
 * @param {number | undefined} unit
 * @param {number} round Indexes the mapping's timeline.
 */
export function inUnit(key, mapping, unit, round = 0) {
  if (unit === undefined || unitsAtWork(mapping) === 1) return key;
  return round ? `${key}:${unit}:${round}` : `${key}:${unit}`;
}

/**
 * The units that a key's last indexes mean.
 * @type {(mapping: Mapping, unit: number | undefined) => number[]}
 */
export const unitsMeant = (mapping, unit) => (unit === undefined ? range(unitsAtWork(mapping)) : [unit]);

/**
 * A transfer from a region of weights is no one unit's.
 * @type {(mapping: Mapping, transfer: number) => boolean}
 */
export function servesAllUnits({ transfers, buffers, regions }, transfer) {
  const source = transfers.source[transfer];
  return buffers.in_ddr[source] === 1 && regions[buffers.bank[source]].kind === "weights";
}
