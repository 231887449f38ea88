import { html, replace } from "../dom.js";
import { address, bytes, shape } from "../format.js";
import { clamp, lazy } from "../lists.js";
import { bankOf } from "../model/describe.js";
import { parseKey } from "../model/keys.js";
import { occupants } from "../model/memory.js";
import { HELD, PHASES, ROLES } from "../palette.js";
import { follow, selection } from "../selection.js";
import { chosen, clippedName, dropdown, legend, note, split, switcher } from "../widgets/controls.js";
import { stripView } from "../widgets/strip.js";
import { dataTable, nameColumn } from "../widgets/table.js";
import { partitionChoices } from "./flow.js";
import { timeColumn } from "./layer_columns.js";
import { l2Choices, l2Space, l3Space } from "./memory_spaces.js";

/** @import { Context, Pane } from "../frame.js" */
/** @import { Occupant } from "../model/memory.js" */
/** @import { Layer, Model } from "../model/model.js" */
/** @import { Choice } from "../widgets/controls.js" */
/** @import { Bar } from "../widgets/strip.js" */
/** @import { Space } from "./memory_spaces.js" */

/** @type {Choice[]} */
const LEVELS = [
  ["l2", "L2"],
  ["l3", "L3"],
];
const FIRST_TILES = 8;
const THINNEST_BAR = 0.16;
const HELD_LEGEND = { label: "Held for another layer", color: HELD };
const L2_LEGEND = [
  ...ROLES.slice(0, 3),
  { label: "Ping", color: ROLES[2].phases[1] },
  { label: "Pong", color: ROLES[2].phases[2] },
  { label: "Resident IFM", color: ROLES[0].color, hatched: true },
  HELD_LEGEND,
];

/** @type {Pane} */
export function memoryPane(context) {
  const element = html("div", { class: "filled" });
  const show = () => replace(element, memoryMap(context, show));
  goToSelection(context);
  show();
  follow(element, () => goToSelection(context) && show());
  return element;
}

/** @param {Model} model */
const partitionsOf = (model) => partitionChoices(model, model.layersByPartition.keys());

/** @type {(context: Context, rebuild: () => void) => HTMLElement} */
function memoryMap({ model, setting }, rebuild) {
  const partitions = partitionsOf(model);
  const number = Number(chosen(setting("partition"), partitions));
  const { mapping } = model.npu(number);
  const layers = model.layersByPartition.get(number) ?? [];
  const inL2 = chosen(setting("level"), LEVELS) === "l2";
  const scopes = l2Choices(model, mapping);
  const scope = chosen(setting("scope"), scopes);
  const space = inL2 ? l2Space(model, mapping, scope) : l3Space(mapping);
  /** @param {number} buffer */
  const inSpace = (buffer) => space.segmentsOf(buffer).length > 0;
  const holdable = [...mapping.buffers.bank.keys()].filter((buffer) => inSpace(buffer) && space.comesAndGoes(buffer));
  /** @param {Layer} layer */
  const occupantsOf = (layer) => occupants(model, layer, inSpace, holdable);

  const rows = layers.map((layer) => ({
    label: layer.name,
    key: layer.key,
    bars: lazy(() => occupantsOf(layer).flatMap((occupant) => bars(space, layer, occupant))),
  }));
  const tools = [
    switcher("Level", setting("level"), LEVELS, rebuild),
    partitions.length > 1 && dropdown("Partition", setting("partition"), partitions, rebuild),
    inL2 && dropdown("Column or unit", setting("scope"), scopes, rebuild),
    note(inL2 ? "Within a row, time runs down." : "One unit's regions. Each kind has its own scale."),
  ];
  const firstShare = inL2 ? Math.min(1, FIRST_TILES / space.segments.length) : 1;
  const key = legend(inL2 ? L2_LEGEND : [...ROLES, HELD_LEGEND]);
  const strip = stripView(
    model,
    { axis: "address", segments: space.segments, rows, rowHeight: 26, labelWidth: 230, firstShare },
    tools,
    key,
  );
  return split(strip, bufferTable(model, layers, occupantsOf));
}

/**
 * Changes the settings to a partition and a column where the selection lies, and says whether it had to.
 * @param {Context} context
 */
function goToSelection({ model, setting }) {
  const layers = model.layersAmong(selection.related);
  const shown = Number(chosen(setting("partition"), partitionsOf(model)));
  const partition = layers.some((layer) => layer.partition === shown) ? shown : (layers[0]?.partition ?? shown);
  const { mapping } = model.npu(partition);
  const scope = chosen(setting("scope"), l2Choices(model, mapping));
  const wanted = selectedColumns(model, partition, layers).map((column) => `column:${column}`);
  const elsewhere = scope.startsWith("column:") && wanted.length > 0 && !wanted.includes(scope);
  if (partition !== shown) setting("partition").set(`${partition}`, { newStep: false });
  if (elsewhere) setting("scope").set(wanted[0], { newStep: false });
  return partition !== shown || elsewhere;
}

/** @type {(model: Model, partition: number, layers: Layer[]) => number[]} */
function selectedColumns(model, partition, layers) {
  const {
    kind,
    indexes: [first, second],
  } = parseKey(selection.key ?? "");
  const { mapping } = model.npu(partition);
  if (kind === "column") return [first];
  if (kind === "kernel") return model.columnsInAllUnits(mapping, [mapping.kernels.column[second]]);
  if (kind === "buffer") return model.columnsInAllUnits(mapping, mapping.vectors[mapping.buffers.columns[second]]);
  return layers.length === 1 ? model.columnsInAllUnits(mapping, layers[0].mapped.columns) : [];
}

/** @type {(space: Space, layer: Layer, occupant: Occupant) => Bar[]} */
function bars(space, { partition, mapping, mapped }, occupant) {
  const { buffer, role, resident, held } = occupant;
  const { offset_bytes, size_bytes, start_cycles, end_cycles, phase, tensor } = mapping.buffers;
  /** @param {number} cycles */
  const depth = (cycles) =>
    clamp((cycles - mapped.start_cycles) / (mapped.end_cycles - mapped.start_cycles || 1), 0, 1);
  const timed = space.comesAndGoes(buffer);
  const top = timed ? Math.min(depth(start_cycles[buffer]), 1 - THINNEST_BAR) : 0;
  const bottom = timed ? Math.max(depth(end_cycles[buffer]), top + THINNEST_BAR) : 1;
  return space.segmentsOf(buffer).map(({ start, end, to }) => ({
    start: start + (offset_bytes[buffer] / to) * (end - start),
    end: start + ((offset_bytes[buffer] + size_bytes[buffer]) / to) * (end - start),
    top,
    bottom,
    color: held ? HELD : ROLES[role].phases[phase[buffer]],
    hatched: resident,
    label: mapping.tensors[tensor[buffer]],
    key: `buffer:${partition}:${buffer}`,
    facts: () => [["Type", typeOf(occupant, phase[buffer])]],
  }));
}

/** @type {(occupant: Occupant, phase: number) => string} */
function typeOf({ role, resident, held }, phase) {
  const parts = [
    ROLES[role].label,
    phase > 0 && PHASES[phase],
    resident && "resident",
    held && "held for another layer",
  ];
  return parts.filter(Boolean).join(", ");
}

/**
 * The buffers of the selected layer, or else of the first.
 * @type {(model: Model, layers: Layer[], occupantsOf: (layer: Layer) => Occupant[]) => HTMLElement}
 */
function bufferTable(model, layers, occupantsOf) {
  const element = html("div", { class: "filled" });
  /** @type {Layer | undefined} */
  let shown;
  function update() {
    const selected = model.layersAmong(selection.related).filter((layer) => layer.partition === layers[0].partition);
    if (shown && (!selected.length || selected.includes(shown))) return;
    shown = selected[0] ?? layers[0];
    const { mapping, partition, name } = shown;
    const { buffers } = mapping;
    const table = dataTable({
      name: "Buffers",
      rows: occupantsOf(shown).sort((a, b) => Number(a.held) - Number(b.held)),
      key: ({ buffer }) => `buffer:${partition}:${buffer}`,
      tools: [html("b", { class: "subject" }, clippedName(name))],
      columns: [
        nameColumn("Tensor", ({ buffer }) => mapping.tensors[buffers.tensor[buffer]]),
        { title: "Type", value: (row) => typeOf(row, buffers.phase[row.buffer]), width: 170 },
        { title: "In", value: ({ buffer }) => bankOf(mapping, buffer), width: 230 },
        { title: "Offset", value: ({ buffer }) => buffers.offset_bytes[buffer], format: address, width: 84 },
        { title: "Bytes", value: ({ buffer }) => buffers.size_bytes[buffer], format: bytes, width: 84 },
        { title: "Dimensions", value: ({ buffer }) => shape(mapping.vectors[buffers.dims[buffer]]), width: 120 },
        timeColumn(model, "From", ({ buffer }) => buffers.start_cycles[buffer]),
        timeColumn(model, "To", ({ buffer }) => buffers.end_cycles[buffer]),
      ],
    });
    replace(element, table);
  }
  update();
  follow(element, update);
  return element;
}
