import { html, replace } from "../dom.js";
import { percent } from "../format.js";
import { layerSpans, roundsOf } from "../model/clock.js";
import { hasWaits } from "../model/waits.js";
import { causeParts, mainCause } from "../model/why.js";
import { ACCENT, CAUSES, INK, ROLES } from "../palette.js";
import { follow, selectedLayer } from "../selection.js";
import { card, chosen, clippedName, legend, note, stackedBar, switcher } from "../widgets/controls.js";
import { stripView } from "../widgets/strip.js";
import { dataTable } from "../widgets/table.js";
import { NO_WAITS, waitList } from "../widgets/wait_list.js";
import { endToEnd } from "./end_to_end.js";
import { heatMap } from "./heat_map.js";
import { efficiency, kernelName, latency, layerName, timeColumn } from "./layer_columns.js";
import { roofline } from "./roofline.js";
import { timelineStrip } from "./timeline_lanes.js";

/** @import { Context, Pane } from "../frame.js" */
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

const RULES = [
  { label: "On the critical path", color: INK, line: true },
  { label: "Waited for", color: ACCENT, line: true },
];

/** @type {Pane} */
export function timelinePane(context) {
  const { model, setting } = context;
  const lanes = html("section", { class: "card flush timeline", "aria-label": "Lanes" });
  const merged = model.npuNumbers.some((number) =>
    model.npu(number).mapping.timeline.some((round) => round.resolution_cycles),
  );
  function showLanes() {
    const strip = timelineStrip(model, chosen(setting("lanes"), LANES).split(","), setting("view"));
    const tools = [
      switcher("Lanes", setting("lanes"), LANES, showLanes),
      strip.segments.some(({ from, to }) => from === to) && note("The host's breaks are not to scale."),
      merged && note("Spans close together are merged."),
    ];
    lanes.style.setProperty("--rows", `${strip.rows.length * strip.rowHeight}px`);
    replace(lanes, stripView(model, strip, tools, legend([...CAUSES, ...ROLES, ...(hasWaits(model) ? RULES : [])])));
  }
  showLanes();
  return html(
    "div",
    { class: "sheet" },
    endToEnd(model),
    lanes,
    waitsCard(model),
    card("Layers", "each cycle of the latency is charged to one layer and one cause", layerTable(context)),
    html(
      "div",
      { class: "pair" },
      card(
        "Roofline",
        "a layer's size shows its latency; those that never touch DDR stand at the right",
        roofline(context),
      ),
      heatMap(context),
    ),
  );
}

/** @param {Model} model */
function waitsCard(model) {
  const body = html("div", { class: "waits" });
  function update() {
    const layer = selectedLayer();
    const invitation = note(hasWaits(model) ? "Select a layer." : NO_WAITS);
    replace(body, layer ? [html("b", {}, clippedName(layer.name)), ...waitList(model, layer)] : invitation);
  }
  update();
  follow(body, update);
  return card("What it waited for", "along the chain that ends the selected layer", body);
}

/** @param {Context} context */
function layerTable(context) {
  const { model } = context;
  const slowest = model.slowestLayers[0].profile.latency_cycles;
  /** @param {Layer} layer */
  const start = (layer) => layerSpans(roundsOf(model, layer.partition)[0])[layer.index].start;
  return dataTable({
    context,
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
