// Turns a layout from Graphviz into a scene, for the three graphs of data flow.

import { shape } from "../format.js";
import { groupBy, largest, smallest } from "../lists.js";
import { parseKey } from "../model/keys.js";
import { functions, placeOf } from "../model/phrases.js";
import { PLACES } from "../palette.js";

/** @import { Model } from "../model/model.js" */
/** @import { Layout } from "../resources.js" */
/** @import { Link, Scene } from "../widgets/scene.js" */
/** @import { Filter } from "./graph_filter.js" */
/** @typedef {{ title: string, name: string, badge: string, tone: string, partition: number | null }} Label */

export const TONES = {
  npu: PLACES.npu,
  cpu: PLACES.cpu,
  failsafe: { label: "Failsafe CPU", color: "#d6504a" },
  folded: { label: "Folded away", color: "#c3cad6" },
  chain: { label: "In a chain", color: "#14939c" },
  view: { label: "View, at no cost", color: "#c3cad6" },
};

const GAP = 24;

/**
 * @param {Model} model
 * @param {Layout} whole
 * @param {Filter} filter
 * @returns {Scene}
 */
export function flowScene(model, whole, filter) {
  const chains = new Map(
    model.layers.map(({ partition, mapped }) => [`optimized:${partition}:${mapped.optimized_layer}`, mapped.chain]),
  );
  const labels = whole.boxes.map(({ key }) => labelOf(model, key, chains.get(key) ?? null));
  const kept = labels.map((label, index) => filter.shows(label.partition, whole.boxes[index].key));
  const layout = filter.byOperator ? closedUp(whole, kept) : whole;
  const { box_width: width, box_height: height, boxes, routes } = layout;
  const shapes = boxes.map(({ key, x, y }, index) => {
    const { title, name, badge, tone } = labels[index];
    return {
      x: x - width / 2,
      y: y - height / 2,
      width,
      height,
      key,
      tone,
      title,
      badge,
      lines: [name],
      named: /** @type {const} */ ("line"),
      name: `${name} ${title}`,
    };
  });
  const links = routes.filter(({ source, target }) => kept[source] && kept[target]).map((route) => link(layout, route));
  return { shapes: shapes.filter((_, index) => kept[index]), links };
}

/**
 * Moves the boxes that are kept together, in their rows and their order.
 * @type {(layout: Layout, kept: boolean[]) => Layout}
 */
function closedUp(layout, kept) {
  const boxes = layout.boxes.map((box) => ({ ...box }));
  const inOrder = boxes.filter((_, index) => kept[index]).sort((a, b) => a.y - b.y || a.x - b.x);
  for (const [row, own] of [...groupBy(inOrder, (box) => box.y).values()].entries()) {
    for (const [place, box] of own.entries()) {
      box.x = (place - (own.length - 1) / 2) * (layout.box_width + GAP);
      box.y = row * (layout.box_height + GAP);
    }
  }
  return { ...layout, boxes, routes: layout.routes.map((route) => ({ ...route, points: [] })) };
}

/** @type {(model: Model, key: string, chain: number | null) => Label} */
function labelOf(model, key, chain) {
  const {
    kind,
    indexes: [first, second],
  } = parseKey(key);
  const { details } = model;
  if (kind === "input" || kind === "output") {
    const value = details[`${kind}s`][first];
    return { title: kind, name: value.name, badge: shape(value.shape), tone: "terminal", partition: null };
  }
  if (kind === "node") {
    const node = details.nodes[first];
    const tone = node.failsafe ? "failsafe" : placeOf(node).toLowerCase();
    const badge = node.partition === null || node.failsafe ? tone : `${placeOf(node)} ${node.partition}`;
    return { title: node.op_type, name: node.name, badge, tone, partition: node.partition };
  }
  const graph = model.npu(first)[kind === "lowered" ? "lowered" : "optimized"];
  if (kind === "view") {
    const tensor = graph.tensors[graph.views[second].tensor];
    return { title: "view", name: tensor.name, badge: shape(tensor.shape), tone: "folded", partition: first };
  }
  const layer = graph.layers[second];
  const output = graph.tensors[layer.output];
  const badge = kind === "lowered" ? shape(output.shape) : chain === null ? output.dtype : `chain ${chain}`;
  return { title: functions(layer), name: layer.name, badge, tone: chain === null ? "npu" : "chain", partition: first };
}

/** @type {(layout: Layout, route: Layout["routes"][number]) => Link} */
function link({ boxes, box_width, box_height }, { source, target, points }) {
  const [from, to] = [boxes[source], boxes[target]];
  const [top, bottom] = [from.y + box_height / 2, to.y - box_height / 2];
  const keys = [from.key, to.key];
  if (points.length) {
    const heights = points.map(([, y]) => y);
    return {
      path: `M${points[0]}C${points.slice(1).join(" ")}`,
      top: smallest(heights),
      bottom: largest(heights),
      tone: "",
      keys,
    };
  }
  if (bottom - top < 3 * box_height) {
    const middle = (top + bottom) / 2;
    return {
      path: `M${from.x} ${top}C${from.x} ${middle} ${to.x} ${middle} ${to.x} ${bottom}`,
      top,
      bottom,
      tone: "",
      keys,
    };
  }
  // Too long for Graphviz's budget, so it bows out to the left.
  const [fromX, toX] = [from.x - box_width / 2, to.x - box_width / 2];
  const bow = Math.min(fromX, toX) - 30 - 4 * Math.sqrt(bottom - top);
  return {
    path: `M${fromX} ${from.y}C${bow} ${from.y} ${bow} ${to.y} ${toX} ${to.y}`,
    top: from.y,
    bottom: to.y,
    tone: "faint",
    keys,
  };
}
