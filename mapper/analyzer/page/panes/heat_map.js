// The array's heat map: what each column's time goes to, or how long each core computes.

import { html, replace } from "../dom.js";
import { percent } from "../format.js";
import { ACCENT } from "../palette.js";
import { selection } from "../selection.js";
import { axisTitle, chart, hoverText } from "../widgets/chart.js";
import { card, chosen, message, note, switcher, toolbar } from "../widgets/controls.js";

/** @import { Context } from "../frame.js" */
/** @import { Model } from "../model/model.js" */
/** @import { Choice } from "../widgets/controls.js" */
/** @typedef {{ label: string, cells: { key: string, cycles: number }[] }} Band A row, with a cell for each column. */

const HEIGHT = 300;
/** @type {Choice[]} */
const CELLS = [
  ["column", "By column"],
  ["core", "By core"],
];
const COLUMN_STATES = /** @type {const} */ ([
  ["vector_cycles", "Compute"],
  ["setup_cycles", "Overhead"],
  ["stream_stall_cycles", "Stream stall"],
  ["lock_stall_cycles", "Lock stall"],
  ["idle_cycles", "Idle"],
]);

/** @param {Context} context */
export function heatMap(context) {
  const { model, setting } = context;
  const body = html("div");
  function show() {
    const cells = chosen(setting("cells"), CELLS);
    const bands = cells === "core" ? coreBands(model) : stateBands(model);
    const remark = cells === "core" ? "computing; a call's cores are filled from core 0" : "by its busiest core";
    replace(
      body,
      toolbar(switcher("Cells", setting("cells"), CELLS, show), note(remark)),
      bands.length
        ? heatChart(context, cells, bands)
        : message("This dump is too old to hold each core's time. Compile the model again."),
    );
  }
  show();
  return card("Heat map", "shares of the latency", body);
}

/** @type {(model: Model) => Band[]} */
function stateBands({ details: { profile } }) {
  return COLUMN_STATES.map(([id, label]) => ({
    label,
    cells: profile.columns.map((each) => ({ key: `column:${each.column}`, cycles: each[id] })),
  }));
}

/**
 * Core 0 is at the bottom, as in the array.
 * @type {(model: Model) => Band[]}
 */
function coreBands({ details: { profile } }) {
  const { columns, core_cycles } = profile;
  const bands = (core_cycles[0] ?? []).map((_, core) => ({
    label: `Core ${core}`,
    cells: columns.map(({ column }, index) => ({ key: `core:${column}:${core}`, cycles: core_cycles[index][core] })),
  }));
  return bands.reverse();
}

/** @type {(context: Context, name: string, bands: Band[]) => HTMLElement} */
function heatChart({ model, setting }, name, bands) {
  const columns = model.details.profile.columns.map(({ column }) => column);
  const trace = {
    type: "heatmap",
    x: columns,
    y: bands.map(({ label }) => label),
    z: bands.map(({ cells }) => cells.map(({ cycles }) => 100 * model.shareOfLatency(cycles))),
    customdata: bands.map(({ cells }) => cells.map(({ key }) => key)),
    hovertext: bands.map(({ label, cells }) =>
      cells.map(({ cycles }, index) =>
        hoverText(
          `Column ${columns[index]}`,
          `${label}: ${percent(model.shareOfLatency(cycles))}, ${model.time(cycles)}`,
        ),
      ),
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
  return chart(setting(`heat_by_${name}`), HEIGHT, () => {
    const line = { color: ACCENT, width: 3 };
    const underlines = columns
      .filter((column) => selection.related.has(`column:${column}`))
      .map((x) => ({ type: "line", x0: x - 0.5, x1: x + 0.5, yref: "paper", y0: -0.01, y1: -0.01, line }));
    const outlines = bands.flatMap(({ cells }, y) => {
      const x = columns[cells.findIndex(({ key }) => key === selection.key && name === "core")];
      return x === undefined ? [] : [{ type: "rect", x0: x - 0.5, x1: x + 0.5, y0: y - 0.5, y1: y + 0.5, line }];
    });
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
      layout: { shapes: [...underlines, ...outlines] },
    };
  });
}
