// The Memory Map's table: the buffers of a layer, or those that are live at a moment.

import { html, replace } from "../dom.js";
import { address, bytes, shape } from "../format.js";
import { unitTimes } from "../model/clock.js";
import { describe } from "../model/describe.js";
import { bankOf } from "../model/describe_timed.js";
import { parseKey } from "../model/keys.js";
import { liveAt, parseMoment } from "../model/l2_use.js";
import { inUnit } from "../model/units.js";
import { PHASES, ROLES } from "../palette.js";
import { follow, selection } from "../selection.js";
import { clippedName } from "../widgets/controls.js";
import { dataTable, nameColumn } from "../widgets/table.js";
import { timeColumn } from "./layer_columns.js";

/** @import { Context } from "../frame.js" */
/** @import { Occupant } from "../model/memory.js" */
/** @import { Layer } from "../model/model.js" */

/** @type {(occupant: Occupant, phase: number) => string} */
export function typeOf({ role, resident, held }, phase) {
  const parts = [
    ROLES[role].label,
    phase > 0 && PHASES[phase],
    resident && "resident",
    held && "held for another layer",
  ];
  return parts.filter(Boolean).join(", ");
}

/**
 * It follows the selection, but stays as it is for one of its own rows. At first it has the first layer's buffers.
 * @type {(context: Context, layers: Layer[], unit: number, occupantsOf: (layer: Layer) => Occupant[]) => HTMLElement}
 */
export function bufferTable(context, layers, unit, occupantsOf) {
  const { model } = context;
  const { mapping, partition } = layers[0];
  const { buffers } = mapping;
  const { bufferStart, bufferEnd } = unitTimes(mapping, unit);
  const element = html("div", { class: "filled" });
  /** @param {{ buffer: number }} row */
  const key = ({ buffer }) => inUnit(`buffer:${partition}:${buffer}`, mapping, unit);
  let shown = { subject: "", keys: /** @type {string[]} */ ([]) };

  /** @type {(subject: string, rows: (Occupant & { bytes?: number })[]) => void} */
  function show(subject, rows) {
    shown = { subject, keys: rows.map(key) };
    const table = dataTable({
      context,
      name: "Buffers",
      rows,
      key,
      tools: [html("b", { class: "subject" }, clippedName(describe(model, subject).name))],
      columns: [
        nameColumn("Tensor", ({ buffer }) => mapping.tensors[buffers.tensor[buffer]]),
        { title: "Type", value: (row) => typeOf(row, buffers.phase[row.buffer]), width: 170 },
        { title: "Bytes", value: (row) => row.bytes ?? buffers.size_bytes[row.buffer], format: bytes, width: 84 },
        timeColumn(model, "From", ({ buffer }) => bufferStart[buffer]),
        timeColumn(model, "To", ({ buffer }) => bufferEnd[buffer]),
        { title: "In", value: ({ buffer }) => bankOf(model, mapping, buffer, [unit]), width: 210 },
        { title: "Offset", value: ({ buffer }) => buffers.offset_bytes[buffer], format: address, width: 84 },
        { title: "Dimensions", value: ({ buffer }) => shape(mapping.vectors[buffers.dims[buffer]]), width: 120 },
      ],
    });
    replace(element, table);
  }

  function update() {
    const chosen = selection.key ?? "";
    const { kind, indexes } = parseKey(chosen);
    if (shown.keys.includes(chosen)) return;
    if (kind === "moment" && indexes[0] === partition) {
      const { place, cycles } = parseMoment(indexes);
      const plainly = { resident: false, held: false };
      const live = liveAt(model, place, cycles).map((each) => ({
        ...each,
        ...plainly,
        role: buffers.role[each.buffer],
      }));
      return show(chosen, live);
    }
    const selected = model.layersAmong(selection.related).filter((layer) => layer.partition === partition);
    if (shown.subject && (!selected.length || selected.some((layer) => layer.key === shown.subject))) return;
    const layer = selected[0] ?? layers[0];
    show(
      layer.key,
      occupantsOf(layer).sort((a, b) => Number(a.held) - Number(b.held)),
    );
  }
  update();
  follow(element, update);
  return element;
}
