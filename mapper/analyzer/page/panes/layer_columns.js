// Columns that several tables of layers share.

import { fixed, percent } from "../format.js";
import { nameColumn } from "../widgets/table.js";

/** @import { Layer, Model } from "../model/model.js" */
/** @import { Column } from "../widgets/table.js" */

/** @param {number} value */
export const tenths = (value) => fixed(value, 1);

/** @type {Column<Layer>} */
export const layerName = nameColumn("Layer", (layer) => layer.name);

/** @type {Column<Layer>} */
export const kernelName = { title: "Kernel", value: (layer) => layer.mapped.kernel, width: 130 };

/** @type {Column<Layer>} */
export const efficiency = { title: "Of roofline", value: (layer) => layer.profile.efficiency, format: percent };

/**
 * @template Row
 * @param {Model} model
 * @param {string} title
 * @param {(row: Row) => number} cycles
 * @returns {Column<Row>}
 */
export function timeColumn(model, title, cycles) {
  return { title: `${title} (sim. µs)`, value: (row) => model.microseconds(cycles(row)), format: tenths };
}

/** @type {(model: Model) => Column<Layer>} */
export const latency = (model) => timeColumn(model, "Latency", (layer) => layer.profile.latency_cycles);
