import { html } from "../dom.js";
import {
  bytes,
  capitalized,
  counted,
  duration,
  fixed,
  metric,
  percent,
  ranges,
  significant,
  words,
} from "../format.js";
import { groupBy, sum } from "../lists.js";
import { totalBytes } from "../model/model.js";
import { rangeOf } from "../model/phrases.js";
import { causeParts } from "../model/why.js";
import { CAUSES, ROLES } from "../palette.js";
import {
  card,
  clippedName,
  factList,
  figure,
  legend,
  message,
  selectable,
  stackedBar,
  withCode,
} from "../widgets/controls.js";
import { dataTable } from "../widgets/table.js";
import { endToEnd } from "./end_to_end.js";

/** @import { L3Bytes, Summary } from "../details.js" */
/** @import { Context, Pane } from "../frame.js" */
/** @import { Model } from "../model/model.js" */

const SLOWEST_LAYERS = 10;

/** @type {Pane} */
export function summaryPane(context) {
  const { model } = context;
  const { summary } = model.details;
  const onNpu = model.layers.length > 0;
  return html(
    "div",
    { class: "sheet" },
    html("div", { class: "figures" }, figures(summary)),
    rangeLine("Latency range", summary),
    summary.notices.map((notice) => html("p", { class: "notice" }, notice)),
    summary.host && endToEnd(model),
    html("div", { class: "pair" }, onNpu && slowestLayers(model), findings(model)),
    onNpu &&
      html(
        "div",
        { class: "trio" },
        bytesByRole("L3 footprint", "held in DDR for a batch", summary.l3_bytes),
        bytesByRole("L3 transfers", "read and written for a batch", summary.l3_traffic_bytes),
        array(model),
      ),
    html("div", { class: "pair" }, partitions(context), operators(context)),
  );
}

/** @param {Summary} summary */
export const cpuRemark = ({ cpu_subgraphs }) =>
  cpu_subgraphs ? `, without ${counted(cpu_subgraphs, "CPU partition")}` : "";

/** @type {(label: string, summary: Summary) => HTMLElement | null} */
export function rangeLine(label, summary) {
  const text = rangeOf(summary);
  return text === null ? null : html("p", { class: "range" }, html("b", {}, `${label}: `), text);
}

/** @param {Summary} summary */
function figures(summary) {
  const { samples_per_s: rate, bound_ratio: ratio, data_parallel_ms: baseline, macs_npu, macs_total } = summary;
  const { first_inference_ms, decoding } = summary;
  return [
    figure(
      "Latency",
      duration(summary.latency_ms * 1000),
      `a batch of ${summary.batch} on the NPU, simulated${cpuRemark(summary)}`,
    ),
    figure("Rate", rate === null ? "–" : significant(rate), "samples/s on the NPU, simulated"),
    figure(
      "Distance to the bound",
      ratio === null ? "–" : `${fixed(ratio, 2)}×`,
      `the bound is ${duration(summary.lower_bound_ms * 1000)}`,
    ),
    figure(
      "AMD's rule",
      baseline === null ? "–" : duration(baseline * 1000),
      baseline === null ? "cannot place this model" : "data_parallel, simulated",
    ),
    figure("NPU partitions", `${summary.npu_subgraphs}`, `and ${summary.cpu_subgraphs} on the CPU`),
    figure(
      "GMACs on the NPU",
      significant(macs_npu / 1e9),
      summary.uncounted_nodes.length
        ? `a sample; those of ${counted(summary.uncounted_nodes.length, "CPU node")} cannot be counted`
        : macs_total
          ? `a sample, ${percent(macs_npu / macs_total)} of all`
          : "the model has none",
    ),
    first_inference_ms !== null &&
      figure(
        "First inference",
        duration(first_inference_ms * 1000),
        `simulated; it loads ${bytes(summary.resident_bytes)} of weights that stay in L2`,
      ),
    decoding &&
      figure(
        "Decoding",
        significant(1000 / decoding.token_ms),
        `tokens/s end to end, at a context of ${decoding.context}`,
      ),
  ];
}

/** @param {Model} model */
function slowestLayers(model) {
  const layers = model.slowestLayers.slice(0, SLOWEST_LAYERS);
  const totals = CAUSES.map((cause) => ({
    ...cause,
    value: sum(model.layers.map((layer) => layer.profile.critical[cause.id])),
  }));
  const rows = layers.map((layer) =>
    selectable(
      layer.key,
      "ranked",
      clippedName(layer.name),
      stackedBar(causeParts(layer), layers[0].profile.latency_cycles),
      html("span", { class: "number" }, model.time(layer.profile.latency_cycles)),
    ),
  );
  return card(
    "Slowest layers",
    "time on the critical path, by cause",
    rows,
    html("h3", {}, `All ${counted(model.layers.length, "layer")}`),
    stackedBar(totals),
    legend(totals.map((part) => ({ ...part, label: `${part.label} ${percent(model.shareOfLatency(part.value))}` }))),
  );
}

/** @param {Model} model */
function findings(model) {
  const items = model.details.profile.findings.map(({ kind, limit, stake_ms, message: text, advice }, index) =>
    selectable(
      `finding:${index}`,
      "finding",
      html(
        "span",
        { class: "heading" },
        html("b", {}, capitalized(words(kind))),
        html("span", { class: "tag" }, limit === "ddr" ? "DDR" : limit),
        stake_ms !== null &&
          html("b", { class: "number" }, `${limit === "host" ? "about " : ""}${duration(stake_ms * 1000)}`),
      ),
      html("span", {}, text),
      html("span", { class: "note" }, withCode(advice)),
    ),
  );
  return card(
    "Findings",
    `${items.length}, the largest stake first`,
    html("div", { class: "findings" }, items.length ? items : message("None.")),
  );
}

/** @type {(title: string, subtitle: string, sizes: L3Bytes) => HTMLElement} */
function bytesByRole(title, subtitle, sizes) {
  const parts = [ROLES[2], ROLES[0], ROLES[1], ROLES[3]].map((role) => ({ ...role, value: sizes[role.id] }));
  const rows = parts.map((part) => html("div", { class: "amount" }, legend([part]), bytes(part.value)));
  return card(title, subtitle, html("strong", { class: "large" }, bytes(totalBytes(sizes))), stackedBar(parts), rows);
}

/** @param {Model} model */
function array({ details: { summary, target } }) {
  const { control } = summary;
  const promoted = summary.promoted?.length || summary.mixed?.bf16_layers.length || 0;
  return card(
    "Array",
    `${target.device.name} at ${fixed(target.device.clock_mhz)} MHz`,
    factList([
      ["Columns", `${ranges(summary.columns)} (${summary.columns.length} of ${target.columns})`],
      ["Share of peak", summary.peak_share !== null && `${percent(summary.peak_share)} of the IP's MAC rate`],
      ["L2 at most", `${bytes(summary.l2_peak_bytes)} of a column's ${bytes(summary.l2_column_bytes)}`],
      [
        "Transfers",
        control !== null && `${fixed(control.transfers)}, ${counted(control.route_changes, "route change")}`,
      ],
      ["Descriptor writes", control !== null && fixed(control.descriptor_writes)],
      ["Busiest controller", control !== null && `${percent(control.busy_share ?? 0)} busy`],
      ["Worst output", typeof summary.sqnr_db === "number" && `${summary.sqnr_db.toFixed(1)} dB on calibration data`],
      ["Promoted layers", promoted > 0 && `${promoted}`],
      ["Calibration", summary.calibration],
      ["Timing model", summary.timing_model],
    ]),
  );
}

/** @param {Context} context */
function partitions(context) {
  const { model } = context;
  const nodes = groupBy(model.details.nodes, (node) => node.partition);
  const rows = model.details.partitions.map((partition, number) => ({ ...partition, number }));
  const table = dataTable({
    context,
    name: "Partitions",
    rows,
    key: (row) => `partition:${row.number}`,
    columns: [
      { title: "Partition", value: (row) => row.number },
      { title: "Runs on", value: (row) => row.kind.toUpperCase() },
      { title: "Nodes", value: (row) => nodes.get(row.number)?.length ?? 0, format: fixed },
      { title: "MACs", value: (row) => row.macs, format: metric },
      {
        title: "Simulated µs",
        value: (row) => (row.kind === "npu" ? model.microseconds(row.mapping.cycles) : null),
        format: (value) => fixed(value, 1),
      },
    ],
  });
  return card("Partitions", "in the order in which they run", table);
}

/** @param {Context} context */
function operators(context) {
  const { model } = context;
  const onNpu = model.npuNumbers
    .flatMap((number) => model.npu(number).optimized.layers.flatMap((layer) => layer.stages))
    .map((stage) => ({ name: stage.function, type: stage.arithmetic === "integer" ? "int8" : "bf16" }));
  const onCpu = model.details.nodes
    .filter((node) => node.cpu_reason !== null)
    .map((node) => ({ name: node.op_type, type: "CPU" }));
  const rows = [...groupBy([...onNpu, ...onCpu], (each) => each.name)].sort(([, a], [, b]) => b.length - a.length);
  /** @type {(title: string, type: string) => import("../widgets/table.js").Column<(typeof rows)[number]>} */
  const count = (title, type) => ({
    title,
    value: ([, all]) => all.filter((each) => each.type === type).length || null,
    format: fixed,
  });
  const table = dataTable({
    context,
    name: "Operators",
    rows,
    key: () => null,
    columns: [
      { title: "Operator", value: ([name]) => name, width: 140 },
      count("INT8", "int8"),
      count("BF16", "bf16"),
      count("On the CPU", "CPU"),
    ],
  });
  return card("Operators by data type", "after fusion, by their arithmetic", table);
}
