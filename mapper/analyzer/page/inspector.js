// The properties panel: what is selected, why it takes its time, and its counterparts.

import { loadAdvice } from "./ask/answers.js";
import { html, replace } from "./dom.js";
import { counted, percent, ranges, shape } from "./format.js";
import { describe } from "./model/describe.js";
import { parseKey } from "./model/keys.js";
import { weightPorts } from "./model/model.js";
import { portName } from "./model/phrases.js";
import { causeParts, explain } from "./model/why.js";
import { follow, select, selection } from "./selection.js";
import {
  button,
  clippedName,
  factList,
  foldedList,
  legend,
  note,
  selectable,
  stackedBar,
  withCode,
} from "./widgets/controls.js";
import { waitList } from "./widgets/wait_list.js";

/** @import { Child } from "./dom.js" */
/** @import { Layer, Model } from "./model/model.js" */

const COUNTERPART_HEADINGS = {
  layer: "Mapped layers",
  node: "ONNX nodes",
  lowered: "Primitives",
  optimized: "Optimized layers",
  view: "Views",
};

/** @param {Model} model */
export function inspector(model) {
  const element = html("aside", { class: "inspector", "aria-label": "Properties" });
  function update() {
    replace(element, selection.key ? properties(model, selection.key) : invitation(model));
    element.classList.toggle("empty", !selection.key);
    element.scrollTop = 0;
  }
  update();
  follow(element, update);
  return element;
}

/** @param {Model} model */
function invitation({ slowestLayers: [slowest] }) {
  return [
    html("header", {}, html("small", {}, "Properties"), html("h2", {}, "Nothing is selected")),
    section(
      "",
      html(
        "p",
        {},
        "Select a node, a layer, a buffer or a channel. Its properties appear here, and every pane marks its counterparts.",
      ),
      slowest &&
        html(
          "button",
          { type: "button", class: "primary", click: () => select(slowest.key) },
          "Select the slowest layer",
        ),
    ),
  ];
}

/** @type {(model: Model, key: string) => Child[]} */
function properties(model, key) {
  const description = describe(model, key);
  const { kind, indexes } = parseKey(key);
  const layers = model.layersAmong(selection.related);
  const clear = button("×", () => select(null), "Clear the selection");
  return [
    html("header", {}, clear, html("small", {}, description.kind), html("h2", {}, description.name)),
    kind === "layer" && why(model, layers[0]),
    section("", factList(description.facts)),
    ...(kind === "port" ? patterns(model, model.layer(indexes[0], indexes[1]), indexes[2]) : []),
    kind !== "layer" && layers.length === 1 && why(model, layers[0]),
    kind === "layer" && section("What it waited for", ...waitList(model, layers[0])),
    kind === "layer" && ports(layers[0]),
    kind === "weights" && ports(layers[0], weightPorts(layers[0].mapped)),
    ...Object.entries(COUNTERPART_HEADINGS).map(([stage, heading]) => {
      const keys = [...selection.related].filter((each) => each !== key && each.startsWith(`${stage}:`));
      return (
        keys.length > 0 &&
        section(
          heading,
          foldedList(keys, (each) => link(each, describe(model, each).name)),
        )
      );
    }),
  ];
}

/** @type {(model: Model, layer: Layer) => HTMLElement} */
function why(model, layer) {
  const cycles = layer.profile.latency_cycles;
  const parts = causeParts(layer).filter((part) => part.value > 0);
  const advice = html("p", { class: "advice" });
  loadAdvice(model, layer.key).then(
    (text) => replace(advice, withCode(text)),
    (error) => replace(advice, error.message),
  );
  const rank = `${percent(model.shareOfLatency(cycles))} of the latency, no. ${model.slowestLayers.indexOf(layer) + 1} of ${model.layers.length}`;
  return section(
    "Where the layer's time goes",
    html("p", {}, html("strong", { class: "large" }, model.time(cycles)), " ", note(rank)),
    stackedBar(parts),
    legend(parts.map((part) => ({ ...part, label: `${part.label} ${model.time(part.value)}` }))),
    html("p", { class: "why" }, explain(model, layer)),
    advice,
  );
}

/** @type {(layer: Layer, shown?: number[]) => HTMLElement} */
function ports({ partition, index, mapped, mapping }, shown = [...mapped.ports.keys()]) {
  /** @param {number} port */
  const item = (port) =>
    selectable(
      `port:${partition}:${index}:${port}`,
      "item",
      html("b", {}, portName(mapped.ports[port])),
      clippedName(mapping.tensors[mapped.ports[port].tensor]),
    );
  return section("Ports", foldedList(shown, item));
}

/** @type {(model: Model, layer: Layer, index: number) => Child[]} */
function patterns(model, { mapped, mapping }, index) {
  const { vectors } = mapping;
  const port = mapped.ports[index];
  const levels = port.route.replace("ddr", "l3").toUpperCase().split("_TO_");
  return [port.source, port.target].map((end, side) => {
    if (!end) return null;
    /** @param {number} row */
    const item = (row) =>
      factList([
        ["Buffer", shape(vectors[end.dims[row]])],
        ["Tile", shape(vectors[end.tile[row]])],
        ["Offset", vectors[end.offset[row]].join(", ")],
        [
          "Repetition",
          `${end.repetition[row]}${end.repetition[row] > 1 ? `, stepping ${vectors[end.stride[row]].join(", ")}` : ""}`,
        ],
        ["Columns", ranges(model.columnsInAllUnits(mapping, vectors[end.columns[row]]))],
      ]);
    const heading = `${side ? "Writes" : "Reads"} ${levels[side]}: ${counted(end.dims.length, "access pattern")}`;
    return section(heading, note("In samples, rows, width and bytes."), foldedList([...end.dims.keys()], item));
  });
}

/** @type {(key: string, name: string) => HTMLElement} */
const link = (key, name) => selectable(key, "item", clippedName(name));

/** @type {(heading: string, ...children: Child[]) => HTMLElement} */
const section = (heading, ...children) => html("section", {}, heading && html("h3", {}, heading), children);
