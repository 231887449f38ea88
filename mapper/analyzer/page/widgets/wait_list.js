// What a layer waited for, in a sentence and a list.

import { html } from "../dom.js";
import { distinct, sum } from "../lists.js";
import { laneName, portName } from "../model/phrases.js";
import { roundCount } from "../model/units.js";
import { hasWaits, waitsOf } from "../model/waits.js";
import { cause } from "../palette.js";
import { clippedName, foldedList, note, selectable, stackedBar } from "./controls.js";

/** @import { Child } from "../dom.js" */
/** @import { Layer, Model } from "../model/model.js" */
/** @import { Wait } from "../model/waits.js" */

export const NO_WAITS = "This dump is too old to hold the critical path and the waits. Compile the model again.";

/** @type {(model: Model, layer: Layer) => Child[]} */
export function waitList(model, layer) {
  if (!hasWaits(model)) return [note(NO_WAITS)];
  const { after, working, waits } = waitsOf(model, layer);
  const waiting = sum(waits.map(({ cycles }) => cycles));
  const rounds = roundCount(layer.mapping);
  const start = after
    ? ["It waited for a call of ", selectable(after.key, "inline", after.layer.name), " to end. From then"]
    : ["From the start"];
  const sentence = html(
    "p",
    { class: "waited" },
    start,
    ` it worked for ${model.time(working)}${waiting ? ` and waited for ${model.time(waiting)}` : ", without waiting"}`,
    rounds > 1 ? `, over ${rounds} rounds.` : ".",
  );
  /** @param {Wait} wait */
  function item(wait) {
    const { key, what, where } = inWords(wait, layer);
    const bar = stackedBar(
      [{ ...cause(wait.kind === "routes" ? "control" : wait.kind), value: wait.cycles }],
      waits[0].cycles,
    );
    const time = html("span", { class: "number" }, model.time(wait.cycles));
    return selectable(key, "wait", html("b", {}, what), time, clippedName(where), bar);
  }
  return [sentence, foldedList(waits, item)];
}

/** @type {(wait: Wait, waiter: Layer) => { key: string, what: string, where: string }} */
function inWords({ kind, layer, port, lanes }, waiter) {
  if (kind === "control") return { key: layer.key, what: "Controllers", where: "descriptors, pushes and tokens" };
  if (kind === "routes") {
    const key = `routes:${layer.partition}:${layer.index ? 1 : 0}`;
    return { key, what: "Routes", where: "setting or clearing the switches" };
  }
  if (kind === "streams") return { key: layer.key, what: "Stream stalls", where: "inside its own calls" };
  if (port === null) return { key: layer.key, what: "Another layer's calls", where: layer.name };
  const own = layer.mapped.ports[port];
  const channels = kind === "ddr" ? `, on ${distinct(lanes.map(laneName)).sort().join(", ")}` : "";
  return {
    key: `port:${layer.partition}:${layer.index}:${port}`,
    what: `${portName(own)}${layer === waiter ? "" : " of another layer"}`,
    where: (layer === waiter ? layer.mapping.tensors[own.tensor] : layer.name) + channels,
  };
}
