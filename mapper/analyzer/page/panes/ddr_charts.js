// The charts of the DDR pane.

import { fixed, tail } from "../format.js";
import { groupBy, largest, smallest, sum } from "../lists.js";
import { channelName } from "../model/phrases.js";
import { ACCENT, BAD, CHANNEL_STATES, INK, MUTED } from "../palette.js";
import { selection } from "../selection.js";
import { axisTitle, chart, fading, hoverText, plain } from "../widgets/chart.js";

/** @import { Correlation } from "../details.js" */
/** @import { Setting } from "../location.js" */
/** @import { Model } from "../model/model.js" */
/** @import { Channel, Use } from "./ddr.js" */
/** @typedef {{ key: string, name: string, cycles: number[] }} Stack Its cycles are in the order of CHANNEL_STATES. */

const HEIGHT = 300;
const MOST_OPERATORS = 12;
const LOW_SHARE_OF_PEAK = 0.2;

/** @param {Channel} channel */
const shortName = ({ column, channel }) => `${column}:${channel}`;

/** @type {(model: Model, stacks: Stack[], orientation: "h" | "v") => object[]} */
function stateTraces(model, stacks, orientation) {
  const keys = stacks.map(({ key }) => key);
  return CHANNEL_STATES.map(({ label, color }, state) => ({
    type: "bar",
    orientation,
    name: label,
    [orientation === "h" ? "y" : "x"]: [...stacks.keys()],
    [orientation === "h" ? "x" : "y"]: stacks.map(({ cycles }) => model.microseconds(cycles[state])),
    customdata: keys,
    hovertext: stacks.map(({ name, cycles }) => hoverText(name, `${label}: ${model.time(cycles[state])}, simulated`)),
    hoverinfo: "text",
    marker: { color, opacity: fading(keys) },
  }));
}

/** @type {(model: Model, zoom: Setting, channels: Channel[]) => HTMLElement} */
export function statesByChannel(model, zoom, channels) {
  const stacks = channels.map((each) => ({
    key: each.key,
    name: channelName(each),
    cycles: CHANNEL_STATES.map(({ id }) => each[id]),
  }));
  return chart(zoom, HEIGHT, () => ({
    traces: stateTraces(model, stacks, "v"),
    xaxis: {
      ...axisTitle("Column:channel"),
      tickvals: [...channels.keys()],
      ticktext: channels.map(shortName),
      showgrid: false,
      zeroline: false,
    },
    yaxis: axisTitle("Simulated µs"),
    layout: { barmode: "stack" },
  }));
}

/** @type {(model: Model, zoom: Setting, uses: Use[]) => HTMLElement} */
export function statesByOperator(model, zoom, uses) {
  const all = [...groupBy(uses, (use) => use.layer)]
    .map(([{ key, name }, own]) => ({
      key,
      name,
      cycles: CHANNEL_STATES.map(({ id }) => sum(own.map((use) => use[id]))),
    }))
    .sort((a, b) => sum(b.cycles) - sum(a.cycles));
  return chart(zoom, HEIGHT, () => {
    const selected = all.find(({ key }) => selection.related.has(key));
    const stacks = all.filter((stack, rank) => rank < MOST_OPERATORS || stack === selected);
    return {
      traces: stateTraces(model, stacks, "h"),
      xaxis: axisTitle("Simulated µs"),
      yaxis: {
        tickvals: [...stacks.keys()],
        ticktext: stacks.map(({ name }) => plain(tail(name, 32))),
        showgrid: false,
        range: [Math.max(stacks.length, 5) - 0.5, -0.5],
        zeroline: false,
      },
      layout: { barmode: "stack" },
    };
  });
}

/** @type {(model: Model, zoom: Setting, uses: Use[]) => HTMLElement} */
export function throughputByLayer(model, zoom, uses) {
  const peak = model.details.profile.channel_peak_mb_s;
  const points = [...groupBy(uses, (use) => use.layer)].map(([layer, own]) => {
    const rates = own.map((use) => use.mb_s);
    return { layer, mean: sum(rates) / rates.length, low: smallest(rates), high: largest(rates) };
  });
  const keys = points.map(({ layer }) => layer.key);
  /** @type {(y: number, color: string, text: string) => object} */
  const rule = (y, color, text) => ({
    ...{ type: "line", xref: "paper", x0: 0, x1: 1, y0: y, y1: y, layer: "below" },
    line: { color, width: 1, dash: "dash" },
    label: { text, textposition: "end", font: { color, size: 10 } },
  });
  return chart(zoom, HEIGHT, () => {
    const opacity = fading(keys, 0.9);
    const means = {
      name: "All its channels",
      mode: "markers",
      x: points.map(({ layer }) => layer.position + 1),
      y: points.map(({ mean }) => mean),
      error_y: {
        array: points.map(({ high, mean }) => high - mean),
        arrayminus: points.map(({ low, mean }) => mean - low),
        color: "#b4bbe9",
        thickness: 1,
        width: 0,
      },
      customdata: keys,
      hovertext: points.map(({ layer, mean, low, high }) =>
        hoverText(layer.name, `${fixed(mean)} MB/s, from ${fixed(low)} to ${fixed(high)}`),
      ),
      hoverinfo: "text",
      marker: { color: ACCENT, opacity, size: opacity.map((each) => (each === 1 ? 9 : 6)), line: { width: 0 } },
    };
    const own = uses.filter((use) => use.channel.key === selection.key);
    const selected = own.slice(0, 1).map(({ channel }) => ({
      name: channelName(channel),
      mode: "lines",
      x: own.map(({ layer }) => layer.position + 1),
      y: own.map((use) => use.mb_s),
      line: { color: INK, width: 1.5 },
      hoverinfo: "skip",
    }));
    return {
      traces: [means, ...selected],
      xaxis: { ...axisTitle("Layer"), range: [0, model.layers.length + 1], zeroline: false },
      yaxis: { ...axisTitle("Simulated MB/s"), range: [0, peak * 1.1] },
      layout: { shapes: [rule(peak, MUTED, "a channel's peak"), rule(peak * LOW_SHARE_OF_PEAK, BAD, "low")] },
    };
  });
}

/** @type {(zoom: Setting, channels: Channel[], pairs: Correlation[]) => HTMLElement} */
export function correlationMap(zoom, channels, pairs) {
  const byChannels = new Map(
    pairs.flatMap((pair) => [
      [`${pair.first} ${pair.second}`, pair],
      [`${pair.second} ${pair.first}`, pair],
    ]),
  );
  /**
   * @template Cell
   * @param {(pair: Correlation, row: Channel, column: Channel) => Cell} cell
   */
  const cells = (cell) =>
    channels.map((row) =>
      channels.map((column) => {
        const pair = byChannels.get(`${row.index} ${column.index}`);
        return pair ? cell(pair, row, column) : null;
      }),
    );
  const trace = {
    type: "heatmap",
    x: channels.map(shortName),
    y: channels.map(shortName),
    z: cells((pair) => pair.r),
    customdata: cells((_, row) => row.key),
    hovertext: cells((pair, row, column) =>
      hoverText(
        `${shortName(row)} and ${shortName(column)}`,
        `r = ${fixed(pair.r, 2)}, ${pair.strength}, over ${pair.layers} layers`,
      ),
    ),
    texttemplate: channels.length <= 8 ? "%{z:.2f}" : "",
    ...{ hoverinfo: "text", hoverongaps: false, zmin: -1, zmax: 1, xgap: 1, ygap: 1 },
    colorscale: [
      [0, BAD],
      [0.5, "#f3f5fb"],
      [1, "#5b60d8"],
    ],
    colorbar: { thickness: 10, outlinewidth: 0 },
  };
  const axis = { type: "category", showgrid: false };
  return chart(zoom, HEIGHT, () => ({ traces: [trace], xaxis: axis, yaxis: { ...axis, autorange: "reversed" } }));
}
