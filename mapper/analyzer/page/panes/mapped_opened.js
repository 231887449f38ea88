// The inside of a mapped layer: its units, and an opened unit's columns with their kernel calls.

import { bytes, counted } from "../format.js";
import { groupBy, largest, range, smallest, sum } from "../lists.js";
import { boxOf, samplesOf } from "../model/phrases.js";
import { firstSample, inUnit, roundsOfUnit, unitsAtWork } from "../model/units.js";
import { L3_WIDTH, weightStream } from "./mapped_l3.js";

/** @import { Mapping } from "../details.js" */
/** @import { Layer, Model } from "../model/model.js" */
/** @import { Scene, Shape } from "../widgets/scene.js" */
/** @import { Folding, Grid } from "./mapped_scene.js" */

const PADDING = 8;
const UNIT_HEIGHT = 42;
const CARD_WIDTH = 236;
const CARD_TEXT_HEIGHT = 70;
const CALL_WIDTH = 27;
const CALL_HEIGHT = 19;
const ROUNDS_NAMED = 4;

/**
 * Adds the inside to the scene below `top`, and returns where it ends.
 * @type {(scene: Scene, model: Model, layer: Layer, at: { grid: Grid, folding: Folding, id: string, top: number }) => number}
 */
export function openedLayer(scene, model, layer, { grid, folding, id, top }) {
  const { mapping } = layer;
  /** @type {Shape} */
  const panel = { x: grid.left - 4, y: top, width: grid.width + 8, height: 0, tone: "backdrop panel" };
  scene.shapes.push(panel);
  let y = top + 32;
  const units = range(unitsAtWork(mapping)).map((unit) => {
    const [left, right] = [0, mapping.unit_columns].map((column) => grid.x(model.deviceColumn(mapping, unit, column)));
    const isOpen = folding.open.has(`${id}.${unit}`);
    const wide = right - left > 90;
    return {
      x: left + 2,
      y,
      width: right - left - 4,
      height: UNIT_HEIGHT,
      tone: `unit ${wide ? "" : "chip"} ${isOpen ? "opened" : ""}`,
      title: wide ? `${isOpen ? "−" : "+"} Unit ${unit}` : `U${unit}`,
      lines: [samplesOfUnit(mapping, unit, 0, mapping.unit_samples)],
      action: () => folding.toggle(`${id}.${unit}`),
    };
  });
  scene.shapes.push(...units);
  addWeightStream(scene, layer, units);
  y += UNIT_HEIGHT + PADDING;
  for (const unit of range(units.length).filter((each) => folding.open.has(`${id}.${each}`))) {
    y = addColumns(scene, model, layer, { grid, unit, top: y });
  }
  panel.height = y - top;
  return y;
}

/** @type {(scene: Scene, layer: Layer, units: Shape[]) => void} */
function addWeightStream(scene, layer, units) {
  const stream = weightStream(layer);
  if (!stream) return;
  const { key, shared, resident, size_bytes } = stream;
  const y = units[0].y - 19;
  const title = `${resident ? "Fetched once" : shared ? "Shared stream" : "Weight stream"}, ${bytes(size_bytes)}`;
  scene.shapes.push({ x: 0, y: y - 10, width: L3_WIDTH, height: 20, tone: "chip weights", title, key });
  for (const unit of units) {
    const path = `M${L3_WIDTH} ${y}H${unit.x + unit.width / 2}V${unit.y}`;
    scene.links.push({ path, top: y, bottom: unit.y, tone: "weights stream", keys: [key] });
  }
}

/** @type {(scene: Scene, model: Model, layer: Layer, at: { grid: Grid, unit: number, top: number }) => number} */
function addColumns(scene, model, layer, { grid, unit, top }) {
  const { mapping, mapped, partition } = layer;
  const { kernels } = mapping;
  const calls = groupBy(model.rows[partition].kernels().get(layer.index) ?? [], (call) => kernels.column[call]);
  const perRow = Math.max(1, Math.min(calls.size, Math.floor(grid.width / CARD_WIDTH)));
  const width = (grid.width - 4 + PADDING) / perRow - PADDING;
  const perLine = Math.floor((width - 2 * PADDING) / CALL_WIDTH);
  const height = CARD_TEXT_HEIGHT + Math.ceil(mapped.calls / perLine) * CALL_HEIGHT + PADDING;
  for (const [position, [column, own]] of [...calls].sort(([a], [b]) => a - b).entries()) {
    const x = grid.left + 2 + (position % perRow) * (width + PADDING);
    const y = top + Math.floor(position / perRow) * (height + PADDING);
    const deviceColumn = model.deviceColumn(mapping, unit, column);
    const [samples, rows, across, channels] = outputBox(layer, own, unit);
    const computing = model.time(sum(own.map((call) => kernels.vector_cycles[call])));
    scene.shapes.push({
      ...{ x, y, width, height, tone: "column", key: `column:${deviceColumn}` },
      title: `Unit ${unit}, column ${deviceColumn}`,
      lines: [
        `${rows}, ${across}`,
        `${channels}, ${samples}`,
        `${counted(own.length, "call")}, ${computing} of compute${roundsOfUnit(mapping, unit) > 1 ? " a round" : ""}`,
      ],
    });
    for (const [turn, call] of own.entries()) {
      scene.shapes.push({
        x: x + PADDING + (turn % perLine) * CALL_WIDTH,
        y: y + CARD_TEXT_HEIGHT + Math.floor(turn / perLine) * CALL_HEIGHT,
        ...{ width: CALL_WIDTH - 3, height: CALL_HEIGHT - 3, tone: "chip call", title: `${turn + 1}` },
        key: inUnit(`kernel:${partition}:${call}`, mapping, unit),
      });
    }
  }
  return top + Math.ceil(calls.size / perRow) * (height + PADDING);
}

/**
 * The box that encloses what the calls compute.
 * @type {(layer: Layer, calls: number[], unit: number) => string[]}
 */
function outputBox({ mapping }, calls, unit) {
  const { kernels, vectors } = mapping;
  const boxes = calls.map((call) => ({ origin: vectors[kernels.origin[call]], extent: vectors[kernels.extent[call]] }));
  const starts = range(4).map((axis) => smallest(boxes.map(({ origin }) => origin[axis])));
  const ends = range(4).map((axis) => largest(boxes.map(({ origin, extent }) => origin[axis] + extent[axis])));
  const extent = ends.map((end, axis) => end - starts[axis]);
  return [samplesOfUnit(mapping, unit, starts[0], extent[0]), ...boxOf(starts, extent)];
}

/**
 * The batch's samples that `count` of a unit's own, from its `first`, are in all its rounds.
 * @type {(mapping: Mapping, unit: number, first: number, count: number) => string}
 */
function samplesOfUnit(mapping, unit, first, count) {
  const rounds = roundsOfUnit(mapping, unit);
  const samples = range(Math.min(rounds, ROUNDS_NAMED)).flatMap((round) =>
    range(count).map((sample) => firstSample(mapping, unit, round) + first + sample),
  );
  return samplesOf(samples) + (rounds > ROUNDS_NAMED ? ", …" : "");
}
