// Turns a layout from Graphviz into a scene, for the three graphs of data flow.

import { shape } from "../format.js";
import { largest, smallest } from "../lists.js";
import { parseKey } from "../model/keys.js";
import { functions, placeOf } from "../model/phrases.js";

/** @import { Model } from "../model/model.js" */
/** @import { Layout } from "../resources.js" */
/** @import { Choice } from "../widgets/controls.js" */
/** @import { Link, Scene } from "../widgets/scene.js" */
/** @typedef {{ title: string, name: string, badge: string, tone: string, partition: number | null }} Label */

export const TONES = {
  npu: { label: "NPU", color: "#7c8ae8" },
  cpu: { label: "CPU", color: "#e0a23a" },
  failsafe: { label: "Failsafe CPU", color: "#d6504a" },
  folded: { label: "Folded away", color: "#c3cad6" },
  chain: { label: "In a chain", color: "#14939c" },
  view: { label: "View, at no cost", color: "#c3cad6" },
};

/** @type {(model: Model, numbers: Iterable<number>) => Choice[]} */
export function partitionChoices(model, numbers) {
  return [...numbers].map((number) => [
    `${number}`,
    `Partition ${number} (${model.details.partitions[number].kind.toUpperCase()})`,
  ]);
}

/**
 * @param {Model} model
 * @param {Layout} layout
 * @param {string} partition Its number, or `all`.
 * @returns {Scene}
 */
export function flowScene(model, layout, partition) {
  const { box_width: width, box_height: height, boxes, routes } = layout;
  const chains = new Map(
    model.layers.map(({ partition, mapped }) => [`optimized:${partition}:${mapped.optimized_layer}`, mapped.chain]),
  );
  const labels = boxes.map(({ key }) => labelOf(model, key, chains.get(key) ?? null));
  const kept = labels.map((label) => partition === "all" || `${label.partition}` === partition);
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
