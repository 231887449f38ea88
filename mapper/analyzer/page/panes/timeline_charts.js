// The roofline plot and the column heat map.

import { percent, significant } from "../format.js";
import { groupBy, largest, smallest } from "../lists.js";
import { mainCause } from "../model/why.js";
import { ACCENT, INK, MUTED } from "../palette.js";
import { selection } from "../selection.js";
import { axisTitle, chart, fading, hoverText } from "../widgets/chart.js";

/** @import { Layer, Model } from "../model/model.js" */

const HEIGHT = 340;
const COLUMN_STATES = /** @type {const} */ ([
  ["vector_cycles", "Compute"],
  ["setup_cycles", "Overhead"],
  ["stream_stall_cycles", "Stream stall"],
  ["lock_stall_cycles", "Lock stall"],
  ["idle_cycles", "Idle"],
]);

/** @param {Model} model */
export function roofline(model) {
  const { ddr_bytes_per_cycle: slope, peak_operations_per_cycle: peak } = model.details.profile;
  const layers = model.layers.filter(({ profile }) => profile.operations_per_cycle > 0);
  const intensities = [peak / slope, ...layers.flatMap(({ profile }) => profile.operations_per_l3_byte || [])];
  const [least, beyond] = [smallest(intensities) / 2, largest(intensities) * 4];
  const slowest = model.slowestLayers[0].profile.latency_cycles || 1;
  const roof = {
    x: [least, peak / slope, beyond * 1.5],
    y: [least * slope, peak, peak],
    mode: "lines",
    name: "The IP's INT8 roof",
    line: { color: INK, width: 1.5 },
    hoverinfo: "skip",
  };
  /** @param {Layer} layer */
  const hover = ({ name, profile }) =>
    hoverText(
      name,
      profile.operations_per_l3_byte === null
        ? "no L3 traffic"
        : `${significant(profile.operations_per_l3_byte)} operations an L3 byte`,
      `${significant(profile.operations_per_cycle)} operations a cycle, ${percent(profile.efficiency)} of its roofline`,
      `${model.time(profile.latency_cycles)}, simulated`,
    );

  return chart(HEIGHT, () => {
    const opacities = fading(
      layers.map(({ key }) => key),
      0.75,
    );
    const opacityOf = new Map(layers.map((layer, index) => [layer, opacities[index]]));
    const groups = groupBy(layers, (layer) => (layer.profile.latency_cycles ? mainCause(layer).label : "Hidden"));
    const points = [...groups].map(([name, own]) => ({
      name,
      mode: "markers",
      x: own.map(({ profile }) => profile.operations_per_l3_byte || beyond),
      y: own.map(({ profile }) => profile.operations_per_cycle),
      customdata: own.map(({ key }) => key),
      hovertext: own.map(hover),
      hoverinfo: "text",
      marker: {
        color: name === "Hidden" ? MUTED : mainCause(own[0]).color,
        size: own.map(({ profile }) => 6 + 14 * Math.sqrt(profile.latency_cycles / slowest)),
        opacity: own.map((layer) => opacityOf.get(layer)),
        line: { color: INK, width: own.map((layer) => (opacityOf.get(layer) === 1 ? 2 : 0)) },
      },
    }));
    return {
      traces: [roof, ...points],
      xaxis: { ...axisTitle("Operations per L3 byte"), type: "log", dtick: 1 },
      yaxis: { ...axisTitle("Operations per simulated cycle"), type: "log", dtick: 1 },
    };
  });
}

/** @param {Model} model */
export function heatMap(model) {
  const { columns } = model.details.profile;
  /**
   * @template Cell
   * @param {(column: number, label: string, cycles: number) => Cell} cell
   */
  const cells = (cell) => COLUMN_STATES.map(([id, label]) => columns.map((each) => cell(each.column, label, each[id])));
  const trace = {
    type: "heatmap",
    x: columns.map(({ column }) => column),
    y: COLUMN_STATES.map(([, label]) => label),
    z: cells((_column, _label, cycles) => 100 * model.shareOfLatency(cycles)),
    customdata: cells((column) => `column:${column}`),
    hovertext: cells((column, label, cycles) =>
      hoverText(`Column ${column}`, `${label}: ${percent(model.shareOfLatency(cycles))}, ${model.time(cycles)}`),
    ),
    hoverinfo: "text",
    texttemplate: columns.length <= 16 ? "%{z:.0f}" : "",
    ...{ zmin: 0, zmax: 100, xgap: 1, ygap: 2 },
    colorscale: [
      [0, "#f3f5fb"],
      [0.4, "#9ba6f0"],
      [1, "#2d2a96"],
    ],
    colorbar: { thickness: 10, outlinewidth: 0, ticksuffix: "%" },
  };
  return chart(HEIGHT, () => {
    const shapes = columns
      .filter(({ column }) => selection.related.has(`column:${column}`))
      .map(({ column }) => ({
        type: "line",
        x0: column - 0.5,
        x1: column + 0.5,
        yref: "paper",
        y0: -0.01,
        y1: -0.01,
        line: { color: ACCENT, width: 3 },
      }));
    return {
      traces: [trace],
      xaxis: {
        ...axisTitle("Column"),
        dtick: Math.ceil(columns.length / 19),
        showgrid: false,
        zeroline: false,
        ticklabelstandoff: 8,
      },
      yaxis: { autorange: "reversed", showgrid: false },
      layout: { shapes },
    };
  });
}
