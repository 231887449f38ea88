// The critical path, and what each layer waited for. Both are chains of steps in which each waited for the one before.

import { distinct, groupBy, sum } from "../lists.js";
import { roundsOf, routing } from "./clock.js";
import { inUnit, servesAllUnits } from "./units.js";

/** @import { Lane, Waits } from "../details.js" */
/** @import { Round } from "./clock.js" */
/** @import { Layer, Model } from "./model.js" */
/**
 * @typedef {object} Link A kernel call, a transfer, or a controller's work between two of those.
 * @property {string} key
 * @property {"kernel" | "ddr" | "moves" | "control"} kind
 * @property {Layer} layer That which it works for, or holds up.
 * @property {Lane | null} lane
 * @property {number} item
 * @property {number} start
 * @property {number} cycles
 */
/**
 * @typedef {object} Wait All of a layer's waiting for one thing, in all rounds.
 * @property {Link["kind"] | "streams" | "routes"} kind
 * @property {Layer} layer
 * @property {number | null} port
 * @property {Lane[]} lanes
 * @property {number} cycles
 */

/** @param {Model} model */
export const hasWaits = (model) => model.npuNumbers.every((each) => roundsOf(model, each)[0]?.timeline.waits);

/** @type {(round: Round, lane: Lane, item: number, unit: number | undefined) => string} */
export function runKey({ partition, mapping, index }, { kind }, item, unit) {
  if (kind === "kernel") return inUnit(`kernel:${partition}:${item}`, mapping, unit, index);
  return inUnit(`transfer:${partition}:${item}`, mapping, servesAllUnits(mapping, item) ? 0 : unit, index);
}

/** @type {(model: Model, round: Round, waits: Waits, row: number) => Link} */
function step(model, round, { steps }, row) {
  const [lane, item] = [round.timeline.lanes[steps.lane[row]], steps.item[row]];
  const { kernels, transfers } = round.mapping;
  return {
    key: runKey(round, lane, item, steps.unit[row]),
    kind: lane.kind === "kernel" ? "kernel" : lane.kind === "move" ? "moves" : "ddr",
    layer: model.layer(round.partition, (lane.kind === "kernel" ? kernels : transfers).layer[item]),
    lane,
    item,
    start: round.start + steps.start_cycles[row],
    cycles: steps.cycles[row],
  };
}

/**
 * The controller's work before a row of the steps. One row past the last stands for the round's end.
 * @type {(model: Model, round: Round, waits: Waits, row: number) => { link: Link, after: Link | null, before: Link | null }}
 */
export function controlBefore(model, round, waits, row) {
  const atEnd = row === waits.steps.item.length;
  const cause = atEnd ? waits.last : waits.steps.waited_for[row];
  const after = cause === row || cause === null ? null : step(model, round, waits, cause);
  const before = atEnd ? null : step(model, round, waits, row);
  const start = after ? after.start + after.cycles : round.start;
  const cycles = (before?.start ?? round.start + round.timeline.cycles) - start;
  const layer = (before ?? after)?.layer ?? model.layer(round.partition, 0);
  const key = `control:${round.partition}:${round.index}:${row}`;
  return { link: { key, kind: "control", layer, lane: null, item: row, start, cycles }, after, before };
}

/**
 * From the round's start to a row of the steps, and on to the round's end if that row sets it.
 * @type {(model: Model, round: Round, waits: Waits, last: number | null) => Link[]}
 */
function chain(model, round, waits, last) {
  const links = last === waits.last ? [controlBefore(model, round, waits, waits.steps.item.length).link] : [];
  for (let row = last; row !== null; ) {
    const { link, before, after } = controlBefore(model, round, waits, row);
    links.push(/** @type {Link} */ (before), link);
    row = after && waits.steps.waited_for[row];
  }
  return links.reverse().filter((link) => link.kind !== "control" || link.cycles > 0);
}

/**
 * It fills the round. Older dumps have none.
 * @type {(model: Model, round: Round) => Link[]}
 */
export function criticalPath(model, round) {
  const { waits } = round.timeline;
  return waits ? chain(model, round, waits, waits.last) : [];
}

/**
 * The chain that ends the layer, back to the call of another layer that it came `after`.
 * @type {(model: Model, round: Round, layer: Layer) => { after: Link | null, links: Link[] }}
 */
export function chainOfLayer(model, round, layer) {
  const { waits } = round.timeline;
  const links = waits ? chain(model, round, waits, waits.layer_ends[layer.index]) : [];
  const first = links.findIndex((link) => link.kind === "kernel" && link.layer === layer);
  const cause = links.slice(0, first).findLastIndex((link) => link.kind === "kernel");
  return { after: links[cause] ?? null, links: links.slice(cause + 1) };
}

/**
 * Over all rounds: how long the layer's chain has it `working`, and what it waits for, the longest first.
 * @type {(model: Model, layer: Layer) => { after: Link | null, working: number, waits: Wait[] }}
 */
export function waitsOf(model, layer) {
  const { kernels, transfers } = layer.mapping;
  const chains = roundsOf(model, layer.partition).map((round) => ({ round, ...chainOfLayer(model, round, layer) }));
  let working = 0;
  const parts = chains.flatMap(({ round: { timeline }, links }) =>
    links.map(({ kind, layer: owner, lane, item, cycles }) => {
      const own = kind === "kernel" && owner === layer;
      const work = own ? kernels.setup_cycles[item] + kernels.vector_cycles[item] : 0;
      working += timeline.repeats * work;
      return {
        kind: own ? /** @type {const} */ ("streams") : kind,
        layer: kind === "control" ? layer : owner,
        port: kind === "ddr" || kind === "moves" ? transfers.port[item] : null,
        lane,
        cycles: timeline.repeats * (cycles - work),
      };
    }),
  );
  /** @type {Wait[]} */
  const waits = [...groupBy(parts, (part) => `${part.kind} ${part.layer.key} ${part.port}`).values()].map((own) => ({
    ...own[0],
    lanes: distinct(own.flatMap(({ lane }) => lane ?? [])),
    cycles: sum(own.map(({ cycles }) => cycles)),
  }));
  // As in the profile, a partition's first layer pays for setting the switches, and its last for clearing them.
  const [setting, clearing] = routing(model, layer.partition).map(({ cycles }) => cycles);
  const routes = (layer.index === 0 ? setting : 0) + (layer.index === layer.mapping.layers.length - 1 ? clearing : 0);
  waits.push({ kind: "routes", layer, port: null, lanes: [], cycles: routes });
  return {
    after: chains[0]?.after ?? null,
    working,
    waits: waits.filter(({ cycles }) => cycles > 0).sort((a, b) => b.cycles - a.cycles),
  };
}
