// Why a layer takes the time that it does.

import { bytes, counted, metric, percent } from "../format.js";
import { CAUSES, ROLES } from "../palette.js";
import { roundCount } from "./units.js";

/** @import { Layer, Model } from "./model.js" */

/** @param {Layer} layer */
export const causeParts = ({ profile }) => CAUSES.map((cause) => ({ ...cause, value: profile.critical[cause.id] }));

/** @param {Layer} layer */
export const mainCause = (layer) => causeParts(layer).reduce((most, part) => (part.value > most.value ? part : most));

/** @type {(model: Model, layer: Layer) => string} */
export function explain(model, layer) {
  const { profile, mapped } = layer;
  if (profile.latency_cycles === 0) return "It runs wholly behind other layers, and adds nothing to the latency.";
  const cause = mainCause(layer);
  const traffic = ROLES.filter(({ id }) => profile.l3_bytes[id]).map(
    ({ id, label }) => `${bytes(profile.l3_bytes[id])} of ${id.endsWith("fm") ? label : label.toLowerCase()}`,
  );
  const { name, layer_overhead_cycles, spill_passes, spill_transfers_per_mb } = model.details.target.device.profile;
  const starting = `starting the layer, which a column does whenever it turns to it: ${counted(mapped.calls, "call")} on the busiest${roundCount(layer.mapping) > 1 ? ", a round" : ""}`;
  const spilling = `the trips through DDR that the profile ${name} adds for its output${layer_overhead_cycles ? ", and to starting the layer" : ""}`;
  const reasons = {
    compute: `computing: ${metric(profile.operations)} operations on ${counted(profile.columns, "column")}`,
    overhead: spill_passes || spill_transfers_per_mb ? spilling : starting,
    streams: "stalls: its cores use operands faster than the streams between L2 and L1 can carry them",
    moves: `waiting for halos and re-layout: it copies ${bytes(profile.l2_move_bytes)} within L2`,
    ddr: `waiting for DDR: it moves ${traffic.join(" and ")}`,
    control: "control: waiting for controllers to write descriptors, react to tokens and set routes",
  };
  return `${percent(cause.value / profile.latency_cycles)} of its time goes to ${reasons[cause.id]}.`;
}
