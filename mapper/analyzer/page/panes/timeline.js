import { html, replace } from "../dom.js";
import { percent } from "../format.js";
import { causeParts, mainCause } from "../model/why.js";
import { CAUSES, ROLES } from "../palette.js";
import { card, chosen, legend, note, stackedBar, switcher } from "../widgets/controls.js";
import { stripView } from "../widgets/strip.js";
import { dataTable } from "../widgets/table.js";
import { efficiency, kernelName, latency, layerName, timeColumn } from "./layer_columns.js";
import { heatMap, roofline } from "./timeline_charts.js";
import { timelineStrip } from "./timeline_lanes.js";

/** @import { Pane } from "../frame.js" */
/** @import { Layer, Model } from "../model/model.js" */
/** @import { Choice } from "../widgets/controls.js" */

/** @type {Choice[]} */
const LANES = [
  ["kernel,read,write", "Kernels and DDR"],
  ["kernel", "Kernels"],
  ["read,write", "DDR"],
  ["move", "L2 moves"],
  ["kernel,read,write,move", "All"],
];

/** @type {Pane} */
export function timelinePane({ model, setting }) {
  const lanes = html("section", { class: "card flush timeline", "aria-label": "Lanes" });
  const merged = model.npuNumbers.some((number) =>
    model.npu(number).mapping.timeline.some((round) => round.resolution_cycles),
  );
  function showLanes() {
    const strip = timelineStrip(model, chosen(setting("lanes"), LANES).split(","));
    const tools = [
      switcher("Lanes", setting("lanes"), LANES, showLanes),
      merged && note("Spans close together are merged."),
    ];
    lanes.style.setProperty("--rows", `${strip.rows.length * strip.rowHeight}px`);
    replace(lanes, stripView(model, strip, tools, legend([...CAUSES.slice(0, 3), ...ROLES])));
  }
  showLanes();
  return html(
    "div",
    { class: "sheet" },
    lanes,
    card("Layers", "each cycle of the latency is charged to one layer and one cause", layerTable(model)),
    html(
      "div",
      { class: "pair" },
      card(
        "Roofline",
        "a layer's size shows its latency; those that never touch DDR stand at the right",
        roofline(model),
      ),
      card("Column heat map", "shares of the latency", heatMap(model)),
    ),
  );
}

/** @param {Model} model */
function layerTable(model) {
  const slowest = model.slowestLayers[0].profile.latency_cycles;
  /** @param {Layer} layer */
  const start = (layer) => layer.mapping.start_cycles + layer.mapped.start_cycles;
  return dataTable({
    name: "Layers",
    rows: model.layers,
    key: (layer) => layer.key,
    columns: [
      layerName,
      kernelName,
      latency(model),
      { title: "Share", value: (layer) => model.shareOfLatency(layer.profile.latency_cycles), format: percent },
      {
        title: "Mostly",
        value: (layer) => (layer.profile.latency_cycles ? mainCause(layer).label : "hidden"),
        render: (layer) => stackedBar(causeParts(layer), slowest),
        width: 150,
      },
      { title: "Limit", value: (layer) => layer.profile.limit },
      timeColumn(model, "Start", start),
      timeColumn(model, "Active", (layer) => layer.profile.active_cycles),
      efficiency,
      ...CAUSES.map(({ id, label }) =>
        timeColumn(model, label, (/** @type {Layer} */ layer) => layer.profile.critical[id]),
      ),
    ],
  });
}
