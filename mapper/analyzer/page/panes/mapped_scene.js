// The Mapped Graph. Time runs down; L3 is at the left, and the array's columns run across.

import { counted } from "../format.js";
import { clamp, distinct, largest, range, runs } from "../lists.js";
import { parallelism, splitOf } from "../model/phrases.js";
import { roundCount, unitsAtWork } from "../model/units.js";
import { causeParts } from "../model/why.js";

import { addL3, L3_WIDTH } from "./mapped_l3.js";
import { openedLayer } from "./mapped_opened.js";

/** @import { Mapping } from "../details.js" */
/** @import { Layer, Model } from "../model/model.js" */
/** @import { Link, Scene, Shape } from "../widgets/scene.js" */
/** @import { Filter } from "./graph_filter.js" */
/** @typedef {{ open: Set<string>, toggle: (id: string) => void }} Folding */
/** @typedef {{ x: (column: number) => number, left: number, width: number }} Grid */

const ARRAY_LEFT = L3_WIDTH + 44;
const SKIPS_WIDTH = 50;
const MARGINS = 40;
const LAYER_HEIGHT = 46;
/** A layer whose boxes are narrower has its text in an outline across the whole array. */
const NARROWEST_LABEL = 170;
const ROW_GAP = 18;
const OPENER_SIZE = 17;

/** @type {(model: Model, filter: Filter, folding: Folding, paneWidth: number) => Scene} */
export function mappedScene(model, filter, folding, paneWidth) {
  const first = model.details.target.first_column;
  const mappings = model.npuNumbers.map((number) => model.npu(number).mapping);
  const columns = largest(mappings.map((mapping) => unitsAtWork(mapping) * mapping.unit_columns));
  const pitch = Math.max(20, clamp(paneWidth - ARRAY_LEFT - SKIPS_WIDTH - MARGINS, 460, 1100) / columns);
  /** @type {Grid} */
  const grid = {
    x: (column) => ARRAY_LEFT + (column - first) * pitch,
    left: ARRAY_LEFT,
    width: columns * pitch,
  };
  /** @type {Scene} */
  const scene = { shapes: [], links: [] };
  let y = 0;
  for (const [number, partition] of model.details.partitions.entries()) {
    if (!filter.showsPartition(number)) continue;
    const title = `Partition ${number}${partition.kind === "cpu" ? " runs on the CPU" : layoutOf(model, partition.mapping)}`;
    const tone = `chip ${partition.kind === "cpu" ? "cpu" : "heading"}`;
    scene.shapes.push({ x: grid.left, y, width: grid.width, height: 22, tone, title, key: `partition:${number}` });
    y += 22 + ROW_GAP;
    const layers = model.layersByPartition.get(number)?.filter(({ key }) => filter.shows(number, key)) ?? [];
    if (layers.length) y = addPartition(scene, model, layers, grid, folding, y);
  }
  const cells = range(columns).map((index) => ({ x: grid.x(first + index), width: pitch, column: first + index }));
  const stripes = cells
    .filter((_, index) => index % 2 === 0)
    .map(({ x, width }) => ({ x, y: 0, width, height: y, tone: "backdrop stripe" }));
  const ruler = cells.map(({ x, width, column }) => ({
    x,
    y: 0,
    width,
    height: 20,
    tone: "chip tick",
    title: width > 70 ? `column ${column}` : `${column}`,
    key: `column:${column}`,
  }));
  return {
    shapes: [...stripes, ...scene.shapes],
    links: scene.links,
    ruler: [
      { x: 0, y: 0, width: L3_WIDTH, height: 20, tone: "chip tick", title: "L3 (DDR), a unit and round" },
      ...ruler,
      { x: grid.left + grid.width, y: 0, width: SKIPS_WIDTH, height: 20, tone: "chip tick" },
    ],
  };
}

/** @type {(model: Model, mapping: Mapping) => string} */
function layoutOf({ details: { target } }, mapping) {
  const [units, rounds] = [unitsAtWork(mapping), roundCount(mapping)];
  const idle = target.columns - units * mapping.unit_columns;
  return [
    `: ${counted(units, "unit")} of ${counted(mapping.unit_columns, "column")}`,
    `, ${counted(mapping.unit_samples, "sample")} to a unit${rounds > 1 ? ` in each of ${rounds} rounds` : ""}`,
    idle ? `; it leaves ${idle} of the IP's ${target.columns} columns idle` : "",
  ].join("");
}

/** @type {(scene: Scene, model: Model, shown: Layer[], grid: Grid, folding: Folding, top: number) => number} */
function addPartition(scene, model, shown, grid, folding, top) {
  /** @type {Map<Layer, { boxes: Shape[], row: number }>} */
  const placed = new Map();
  let y = top;
  for (const [row, layers] of sideBySide(shown).entries()) {
    const ordered = layers.toSorted((a, b) => a.mapped.columns[0] - b.mapped.columns[0]);
    let l3Top = y;
    for (const layer of ordered) {
      const own = layerBoxes(model, layer, grid, y);
      const tooNarrow = layers.length === 1 && own[0].width < NARROWEST_LABEL;
      if (tooNarrow)
        scene.shapes.push(...own.map(({ x, width, height, tone }) => ({ x, y, width, height, tone: `${tone} under` })));
      const boxes = tooNarrow ? [{ ...own[0], x: grid.left + 1, width: grid.width - 2, tone: "envelope" }] : own;
      const isOpen = folding.open.has(idOf(layer));
      const action = () => folding.toggle(idOf(layer));
      const at = {
        x: boxes[0].x + Math.max(0, boxes[0].width - OPENER_SIZE - 6),
        y: y + 22,
        width: OPENER_SIZE,
        height: OPENER_SIZE,
      };
      placed.set(layer, { boxes, row });
      scene.shapes.push(...boxes, { ...at, tone: "chip opener", title: isOpen ? "−" : "+", key: layer.key, action });
      l3Top = addL3(scene, layer, boxes[0], { top: l3Top, leftmost: layer === ordered[0] });
    }
    y = Math.max(y + LAYER_HEIGHT, l3Top);
    for (const layer of layers.filter((each) => folding.open.has(idOf(each)))) {
      y = openedLayer(scene, model, layer, { grid, folding, id: idOf(layer), top: y + 6 });
    }
    y += ROW_GAP;
  }
  for (const [producer, consumer] of dependencies(model, shown[0].partition)) {
    const [from, to] = [placed.get(producer), placed.get(consumer)];
    if (!from || !to) continue;
    const direct = to.row === from.row + 1 && !folding.open.has(idOf(producer));
    const neighbour = to.row === from.row ? stepAcross : direct && stepDown;
    const route = neighbour ? neighbour(from.boxes[0], to.boxes[0]) : skip(grid, from.boxes, to.boxes);
    scene.links.push({
      ...route,
      keys: [producer.key, consumer.key],
    });
  }
  return y;
}

/** @param {Layer} layer */
const idOf = (layer) => `${layer.partition}.${layer.index}`;

/**
 * Rows of layers that run at the same time on different columns.
 * @param {Layer[]} layers
 */
function sideBySide(layers) {
  /** @type {Layer[][]} */
  const rows = [];
  for (const layer of layers.toSorted((a, b) => a.mapped.start_cycles - b.mapped.start_cycles)) {
    const { columns, start_cycles } = layer.mapped;
    const row = rows.at(-1);
    const apart = row?.every(({ mapped }) => !mapped.columns.some((column) => columns.includes(column)));
    if (row && apart && row.some(({ mapped }) => mapped.end_cycles > start_cycles)) row.push(layer);
    else rows.push([layer]);
  }
  return rows;
}

/**
 * A box for each run of neighbouring columns.
 * @type {(model: Model, layer: Layer, grid: Grid, y: number) => Shape[]}
 */
function layerBoxes(model, layer, grid, y) {
  const { key, name, mapping, mapped, profile } = layer;
  const slowest = model.slowestLayers[0].profile.latency_cycles || 1;
  const chain = mapped.chain !== null && `chain ${mapped.chain}`;
  const cut = splitOf(layer);
  return runs(model.columnsInAllUnits(mapping, mapped.columns.length ? mapped.columns : [0])).map(
    ([first, last], index) => ({
      x: grid.x(first) + 1,
      y,
      width: grid.x(last + 1) - grid.x(first) - 2,
      height: LAYER_HEIGHT,
      key,
      tone: chain ? "chain" : "npu",
      title: name,
      named: "title",
      name: index === 0 ? `${name} ${mapped.kernel}` : undefined,
      badge: profile.latency_cycles ? model.time(profile.latency_cycles) : "overlapped",
      lines: [[mapped.kernel, chain, parallelism(layer), cut !== "whole" && cut].filter(Boolean).join(" · ")],
      meter: causeParts(layer).map(({ color, value }) => ({ color, share: value / slowest })),
    }),
  );
}

/**
 * Each pair of a layer and one that reads it, directly or through views.
 * @type {(model: Model, number: number) => [Layer, Layer][]}
 */
function dependencies(model, number) {
  const layers = model.layersByPartition.get(number) ?? [];
  const views = new Map(model.npu(number).optimized.views.map((view) => [view.tensor, view.sources]));
  const writers = new Map(layers.map((layer) => [layer.optimized?.output, layer]));
  return layers.flatMap((consumer) => {
    const tensors = new Set(consumer.optimized?.inputs);
    for (const tensor of tensors) for (const source of views.get(tensor) ?? []) tensors.add(source);
    const producers = distinct([...tensors].flatMap((tensor) => writers.get(tensor) ?? []));
    return producers.map((producer) => /** @type {[Layer, Layer]} */ ([producer, consumer]));
  });
}

/** @type {(from: Shape, to: Shape) => Omit<Link, "keys">} */
function stepDown(from, to) {
  const [left, right] = [Math.max(from.x, to.x), Math.min(from.x + from.width, to.x + to.width)];
  const [fromX, toX] = [from, to].map((box) => (left < right ? (left + right) / 2 : box.x + box.width / 2));
  const [top, bottom] = [from.y + from.height, to.y];
  return { path: `M${fromX} ${top}V${bottom - 13}H${toX}V${bottom}`, top, bottom, tone: "" };
}

/** @type {(from: Shape, to: Shape) => Omit<Link, "keys">} */
function stepAcross(from, to) {
  const [fromX, toX] = from.x < to.x ? [from.x + from.width - 9, to.x + 9] : [from.x + 9, to.x + to.width - 9];
  return { path: `M${fromX} ${from.y}v-11H${toX}V${to.y}`, top: from.y - 11, bottom: to.y, tone: "" };
}

/**
 * Around the layers between, at the array's right.
 * @type {(grid: Grid, from: Shape[], to: Shape[]) => Omit<Link, "keys">}
 */
function skip(grid, from, to) {
  const [fromX, toX] = [from, to].map((boxes) => largest(boxes.map((box) => box.x + box.width)));
  const [top, bottom] = [from[0].y + LAYER_HEIGHT - 12, to[0].y + 12];
  const edge = grid.left + grid.width;
  const bow = edge + Math.min(80, 14 + 1.6 * Math.sqrt(Math.abs(bottom - top)));
  return {
    path: `M${fromX} ${top}H${edge}C${bow} ${top} ${bow} ${bottom} ${edge} ${bottom}H${toX - 0.1}`,
    top,
    bottom,
    tone: "faint",
  };
}
