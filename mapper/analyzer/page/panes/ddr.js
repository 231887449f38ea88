import { loadAnswer } from "../ask/answers.js";
import { lead } from "../ask/text.js";
import { html } from "../dom.js";
import { bytes, counted, fixed, percent, words } from "../format.js";
import { sum } from "../lists.js";
import { channelName } from "../model/phrases.js";
import { CHANNEL_STATES } from "../palette.js";
import { follow, selection } from "../selection.js";
import { card, chosen, figure, message, note, switcher, toolbar } from "../widgets/controls.js";
import { dataTable, nameColumn } from "../widgets/table.js";
import { correlationMap, statesByChannel, statesByOperator, throughputByLayer } from "./ddr_charts.js";
import { timeColumn } from "./layer_columns.js";

/** @import { ChannelProfile } from "../details.js" */
/** @import { Context, Pane } from "../frame.js" */
/** @import { Layer, Model } from "../model/model.js" */
/** @import { Choice } from "../widgets/controls.js" */
/** @typedef {ChannelProfile & { key: string, index: number }} Channel */
/** @typedef {{ layer: Layer, channel: Channel, bytes: number, mb_s: number, running_cycles: number, starvation_cycles: number, backpressure_cycles: number }} Use */

/** @type {Choice[]} */
const DIRECTIONS = [
  ["read", "Reads"],
  ["write", "Writes"],
];
const FAULTS = {
  read: "On a read, starvation is DDR's fault and backpressure the array's.",
  write: "On a write, starvation is the array's fault and backpressure DDR's.",
};

/** @type {Pane} */
export async function ddrPane(context) {
  const { model, setting, rebuild } = context;
  const all = model.details.profile.channels.map((channel, index) => ({ ...channel, index, key: `channel:${index}` }));
  const selected = all.find(({ key }) => key === selection.key);
  if (selected && !setting("direction").get()) setting("direction").set(selected.direction, { newStep: false });
  const direction = chosen(setting("direction"), DIRECTIONS) === "read" ? "read" : "write";
  const channels = all.filter((channel) => channel.direction === direction);
  const uses = usesOf(model, all).filter((use) => use.channel.direction === direction);
  const pairs = model.details.profile.correlations.filter((pair) => all[pair.first].direction === direction);
  /** @param {string} chart */
  const zoom = (chart) => setting(`${chart}_${direction}`);
  const element = html(
    "div",
    { class: "sheet" },
    lead(context, await loadAnswer(model, "ddr_limit")),
    toolbar(switcher("Direction", setting("direction"), DIRECTIONS, rebuild), note(FAULTS[direction])),
    html("div", { class: "figures" }, figures(model, direction, channels)),
    html(
      "div",
      { class: "pair" },
      card(
        "By column:channel",
        "the rest of the latency is idle",
        statesByChannel(model, zoom("by_channel"), channels),
      ),
      card(
        "By operator",
        "the layers that keep the channels longest, summed over channels",
        statesByOperator(model, zoom("by_operator"), uses),
      ),
    ),
    html(
      "div",
      { class: "pair uneven" },
      card(
        "Throughput by layer",
        "the mean of its channels, with the lowest and the highest",
        throughputByLayer(model, zoom("throughput"), uses),
      ),
      card(
        "Correlation",
        "Pearson's r of throughput over layers",
        pairs.length
          ? correlationMap(zoom("correlation"), channels, pairs)
          : message("No two channels vary over three or more shared layers."),
      ),
    ),
    card(
      "Statistics",
      `simulated throughput over the layers that use each channel; the verdict on both directions is ${words(model.details.profile.verdict)}`,
      statistics(context, channels),
    ),
    card("By layer and channel", "", useTable(context, uses)),
  );
  follow(element, () => {
    const wanted = all.find(({ key }) => key === selection.key)?.direction ?? direction;
    if (wanted === direction) return;
    setting("direction").set(wanted, { newStep: false });
    rebuild();
  });
  return element;
}

/** @type {(model: Model, channels: Channel[]) => Use[]} */
function usesOf(model, channels) {
  const table = model.details.profile.layer_channels;
  return table.layer.map((layer, row) => ({
    layer: model.layers[layer],
    channel: channels[table.channel[row]],
    bytes: table.bytes[row],
    mb_s: table.mb_s[row],
    running_cycles: table.running_cycles[row],
    starvation_cycles: table.starvation_cycles[row],
    backpressure_cycles: table.backpressure_cycles[row],
  }));
}

/** @type {(model: Model, direction: string, channels: Channel[]) => (HTMLElement | undefined)[]} */
function figures(model, direction, channels) {
  const { directions } = model.details.profile;
  const own = directions.find((each) => each.direction === direction);
  const waiting = sum(model.layers.map((layer) => layer.profile.critical.ddr));
  const busy = channels.filter((channel) => channel.bytes > 0);
  return [
    figure(
      "Waiting for DDR",
      percent(model.shareOfLatency(waiting)),
      `of the latency: ${model.time(waiting)}, simulated`,
    ),
    figure(
      direction === "read" ? "Read" : "Written",
      bytes(sum(channels.map((channel) => channel.bytes))),
      `on ${busy.length} of ${counted(channels.length, "channel")}`,
    ),
    own && figure("Imbalance", percent(own.imbalance_percent / 100), "the slowest busy channel below the fastest"),
    own &&
      figure(
        `Layers with slow ${direction}s`,
        `${own.all_low_layers + own.complementary_layers} of ${own.layers}`,
        `${own.all_low_layers} on all channels, ${own.complementary_layers} on some; the verdict is ${words(own.verdict)}`,
      ),
  ];
}

/** @type {(context: Context, channels: Channel[]) => HTMLElement} */
function statistics(context, channels) {
  const { model } = context;
  return dataTable({
    context,
    name: "Channels",
    rows: channels,
    key: (channel) => channel.key,
    columns: [
      { title: "Channel", value: channelName, width: 96 },
      { title: "Bytes", value: (channel) => channel.bytes, format: bytes, width: 86 },
      { title: "Layers", value: (channel) => channel.layers, format: fixed },
      { title: "Low layers", value: (channel) => channel.low_layers, format: fixed },
      { title: "Mean MB/s", value: (channel) => channel.mean_mb_s, format: fixed },
      { title: "Min MB/s", value: (channel) => channel.min_mb_s, format: fixed },
      { title: "Max MB/s", value: (channel) => channel.max_mb_s, format: fixed },
      { title: "Deviation MB/s", value: (channel) => channel.deviation_mb_s, format: fixed },
      {
        title: "Variation",
        value: (channel) => `${fixed(channel.variation_percent, 1)}% ${channel.variation}`,
        width: 120,
      },
      {
        title: "Grade",
        value: (channel) => channel.grade,
        render: ({ grade }) => html("span", { class: `tag ${grade}` }, grade),
        width: 90,
      },
      ...CHANNEL_STATES.map(({ id, label }) =>
        timeColumn(model, label, (/** @type {Channel} */ channel) => channel[id]),
      ),
    ],
  });
}

/** @type {(context: Context, uses: Use[]) => HTMLElement} */
function useTable(context, uses) {
  const { model } = context;
  return dataTable({
    context,
    name: "DDR by layer",
    rows: uses,
    key: (use) => use.layer.key,
    columns: [
      nameColumn("Layer", (use) => use.layer.name),
      { title: "Operator", value: (use) => use.layer.profile.operator, width: 130 },
      { title: "Channel", value: (use) => channelName(use.channel), width: 96 },
      { title: "Bytes", value: (use) => use.bytes, format: bytes, width: 86 },
      { title: "MB/s", value: (use) => use.mb_s, format: fixed },
      ...CHANNEL_STATES.map(({ id, label }) => timeColumn(model, label, (/** @type {Use} */ use) => use[id])),
    ],
  });
}
