import { html, replace } from "../dom.js";
import { clamp, lazy, range } from "../lists.js";
import { unitTimes } from "../model/clock.js";
import { whoseTimes } from "../model/describe_timed.js";
import { parseKey } from "../model/keys.js";
import { parseMoment } from "../model/l2_use.js";
import { occupants } from "../model/memory.js";
import { inUnit, unitsMeant } from "../model/units.js";
import { HELD, ROLES } from "../palette.js";
import { follow, selection } from "../selection.js";
import { chosen, dropdown, legend, note, split, switcher } from "../widgets/controls.js";
import { stripView } from "../widgets/strip.js";
import { partitionChoices } from "./graph_filter.js";
import { l2Choices, l2Space, l3Space, placeChosen } from "./memory_spaces.js";
import { bufferTable, typeOf } from "./memory_table.js";
import { usePlot } from "./memory_use.js";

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
const LABEL_WIDTH = 230;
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
function memoryMap(context, rebuild) {
  const { model, setting } = context;
  const partitions = partitionsOf(model);
  const number = Number(chosen(setting("partition"), partitions));
  const { mapping } = model.npu(number);
  const layers = model.layersByPartition.get(number) ?? [];
  const inL2 = chosen(setting("level"), LEVELS) === "l2";
  const scopes = l2Choices(model, mapping);
  const place = placeChosen(model, number, chosen(setting("scope"), scopes));
  const { unit } = model.unitColumn(mapping, place.firstColumn);
  const space = inL2 ? l2Space(model, place) : l3Space(mapping);
  /** @param {number} buffer */
  const inSpace = (buffer) => space.segmentsOf(buffer).length > 0;
  const holdable = [...mapping.buffers.bank.keys()].filter((buffer) => inSpace(buffer) && space.comesAndGoes(buffer));
  /** @param {Layer} layer */
  const occupantsOf = (layer) => occupants(model, layer, inSpace, holdable, unitTimes(mapping, unit));

  const rows = layers.map((layer) => ({
    label: layer.name,
    key: layer.key,
    bars: lazy(() => occupantsOf(layer).flatMap((occupant) => bars(space, layer, unit, occupant))),
  }));
  function changed() {
    forgetViews(context);
    rebuild();
  }
  const whose = whoseTimes(mapping, [unit]);
  const tools = [
    switcher("Level", setting("level"), LEVELS, changed),
    partitions.length > 1 && dropdown("Partition", setting("partition"), partitions, changed),
    inL2 && dropdown("Column or unit", setting("scope"), scopes, changed),
    note(
      inL2
        ? `Within a row, time runs down${whose && `, ${whose}`}.`
        : `Unit ${unit}'s regions, each kind to its own scale.`,
    ),
  ];
  const map = stripView(
    model,
    {
      ...{ axis: "address", name: "Memory map", viewSetting: setting("view"), segments: space.segments, rows },
      rowHeight: 26,
      labelWidth: LABEL_WIDTH,
      firstShare: inL2 ? Math.min(1, FIRST_TILES / space.segments.length) : 1,
    },
    tools,
    legend(inL2 ? L2_LEGEND : [...ROLES, HELD_LEGEND]),
  );
  const upper = html("div", { class: "above" }, map, inL2 && usePlot(context, place, LABEL_WIDTH));
  return split(upper, bufferTable(context, layers, unit, occupantsOf));
}

/** @param {Context} context */
function forgetViews({ setting }) {
  for (const name of ["view", "use"]) setting(name).set(null, { newStep: false });
}

/**
 * Changes the settings to a partition and a column where the selection lies, and says whether it had to.
 * @param {Context} context
 */
function goToSelection(context) {
  const { model, setting } = context;
  const { kind, indexes } = parseKey(selection.key ?? "");
  const layers = model.layersAmong(selection.related);
  const shown = Number(chosen(setting("partition"), partitionsOf(model)));
  const stays = layers.some((layer) => layer.partition === shown);
  const partition = kind === "moment" ? indexes[0] : stays ? shown : (layers[0]?.partition ?? shown);
  const { mapping } = model.npu(partition);
  const choices = l2Choices(model, mapping);
  const scope = chosen(setting("scope"), choices);
  const { firstColumn, columns } = placeChosen(model, partition, scope);
  const wanted = selectedColumns(model, partition, layers).filter((column) =>
    choices.some(([value]) => value === `column:${column}`),
  );
  const inScope = range(columns).some((column) => wanted.includes(firstColumn + column));
  const wholeUnit = kind === "moment" ? parseMoment(indexes).place.columns > 1 : columns > 1;
  const target = wholeUnit ? `unit:${model.unitColumn(mapping, wanted[0]).unit}` : `column:${wanted[0]}`;
  const elsewhere = wanted.length > 0 && (kind === "moment" ? target !== scope : !inScope);
  const inL3 = kind === "moment" && chosen(setting("level"), LEVELS) === "l3";
  if (partition !== shown) setting("partition").set(`${partition}`, { newStep: false });
  if (elsewhere) setting("scope").set(target, { newStep: false });
  if (inL3) setting("level").set("l2", { newStep: false });
  if (partition !== shown || inL3) forgetViews(context);
  return partition !== shown || elsewhere || inL3;
}

/** @type {(model: Model, partition: number, layers: Layer[]) => number[]} */
function selectedColumns(model, partition, layers) {
  const {
    kind,
    indexes: [first, second, unit],
  } = parseKey(selection.key ?? "");
  const { mapping } = model.npu(partition);
  /** @param {number[]} columns */
  const ofUnit = (columns) =>
    unitsMeant(mapping, unit).flatMap((each) => columns.map((column) => model.deviceColumn(mapping, each, column)));
  if (kind === "column" || kind === "core") return [first];
  if (kind === "moment") return [second];
  if (kind === "kernel") return ofUnit([mapping.kernels.column[second]]);
  if (kind === "buffer") return ofUnit(mapping.vectors[mapping.buffers.columns[second]]);
  return layers.length === 1 ? model.columnsInAllUnits(mapping, layers[0].mapped.columns) : [];
}

/** @type {(space: Space, layer: Layer, unit: number, occupant: Occupant) => Bar[]} */
function bars(space, { partition, mapping, index }, unit, occupant) {
  const { buffer, role, resident, held } = occupant;
  const { offset_bytes, size_bytes, phase, tensor } = mapping.buffers;
  const { layerStart, layerEnd, bufferStart, bufferEnd } = unitTimes(mapping, unit);
  /** @param {number} cycles */
  const depth = (cycles) => clamp((cycles - layerStart[index]) / (layerEnd[index] - layerStart[index] || 1), 0, 1);
  const timed = space.comesAndGoes(buffer);
  const top = timed ? Math.min(depth(bufferStart[buffer]), 1 - THINNEST_BAR) : 0;
  const bottom = timed ? Math.max(depth(bufferEnd[buffer]), top + THINNEST_BAR) : 1;
  return space.segmentsOf(buffer).map(({ start, end, to }) => ({
    start: start + (offset_bytes[buffer] / to) * (end - start),
    end: start + ((offset_bytes[buffer] + size_bytes[buffer]) / to) * (end - start),
    top,
    bottom,
    color: held ? HELD : ROLES[role].phases[phase[buffer]],
    hatched: resident,
    label: mapping.tensors[tensor[buffer]],
    key: inUnit(`buffer:${partition}:${buffer}`, mapping, unit),
    facts: () => [["Type", typeOf(occupant, phase[buffer])]],
  }));
}
