// What else a selection selects. Layers of different stages correspond where they share an ONNX node.

import { groupBy } from "../lists.js";
import { roundsOf } from "./clock.js";
import { parseKey } from "./keys.js";
import { layersAt, liveAt, parseMoment } from "./l2_use.js";
import { weightPorts } from "./model.js";
import { inUnit, servesAllUnits, unitsMeant } from "./units.js";
import { controlBefore } from "./waits.js";

/** @import { OnnxNode } from "../details.js" */
/** @import { Layer, Model } from "./model.js" */

/** @type {WeakMap<Model, Map<number, { node: number, key: string }[]>>} */
const descendantsOfNodes = new WeakMap();

/** @type {(model: Model, key: string) => Set<string>} */
export function counterparts(model, key) {
  return new Set([key, ...others(model, key)]);
}

/**
 * The ONNX nodes that a layer of any stage, or a view, was made of. Anything else has none.
 * @type {(model: Model, key: string | null | undefined) => OnnxNode[]}
 */
export function nodesOf(model, key) {
  const {
    kind,
    indexes: [first, second],
  } = parseKey(key ?? "");
  const made = {
    node: () => ({ nodes: [first] }),
    lowered: () => model.npu(first).lowered.layers[second],
    optimized: () => model.npu(first).optimized.layers[second],
    view: () => model.npu(first).optimized.views[second],
    layer: () => model.layer(first, second).optimized,
  };
  const nodes = new Map(Object.entries(made)).get(kind)?.()?.nodes ?? [];
  return nodes.map((node) => model.details.nodes[node]);
}

/** @type {(model: Model, key: string | null | undefined) => string[]} */
export const fusedNames = (model, key) => nodesOf(model, key).map((node) => node.name);

/** @type {(model: Model, key: string) => string[]} */
function others(model, key) {
  const { kind, indexes } = parseKey(key);
  const [first, second, unit] = indexes;
  const { nodes, profile } = model.details;
  /** @param {Layer[]} layers */
  const ofLayers = (layers) => [...layers.map((each) => each.key), ...layers.flatMap((each) => ancestors(model, each))];
  switch (kind) {
    case "node":
      return descendants(model, [first]);
    case "lowered": {
      const own = model.npu(first).lowered.layers[second].nodes;
      return descendants(model, own).filter((each) => !each.startsWith("lowered:"));
    }
    case "view":
      return origins(model, model.npu(first).optimized.views[second].nodes);
    case "optimized": {
      const mapped = model.layersByPartition.get(first)?.filter((layer) => layer.mapped.optimized_layer === second);
      return [...ofLayers(mapped ?? []), ...origins(model, model.npu(first).optimized.layers[second].nodes)];
    }
    case "layer":
      return withResources(model, model.layer(first, second));
    case "port": {
      const layer = model.layer(first, second);
      const stream = weightPorts(layer.mapped).includes(indexes[2]) ? [`weights:${first}:${second}`] : [];
      return [...stream, ...withResources(model, layer)];
    }
    case "weights": {
      const layer = model.layer(first, second);
      return [...weightPorts(layer.mapped).map((port) => `port:${first}:${second}:${port}`), ...ofLayers([layer])];
    }
    case "kernel": {
      const { mapping } = model.npu(first);
      const units = unitsMeant(mapping, unit);
      return [
        ...units.map((each) => inUnit(`kernel:${first}:${second}`, mapping, each)),
        ...ofLayers([model.layer(first, mapping.kernels.layer[second])]),
        ...units.map((each) => `column:${model.deviceColumn(mapping, each, mapping.kernels.column[second])}`),
      ];
    }
    case "transfer": {
      const { mapping } = model.npu(first);
      const { layer, port, source, target } = mapping.transfers;
      const units = unitsMeant(mapping, servesAllUnits(mapping, second) ? undefined : unit);
      const buffers = [source, target].flatMap((end) =>
        units.map((each) => inUnit(`buffer:${first}:${end[second]}`, mapping, each)),
      );
      return [
        `port:${first}:${layer[second]}:${port[second]}`,
        ...buffers,
        ...ofLayers([model.layer(first, layer[second])]),
      ];
    }
    case "buffer": {
      const { mapping } = model.npu(first);
      const { layer, buffer } = mapping.uses;
      return [
        ...unitsMeant(mapping, unit).map((each) => inUnit(`buffer:${first}:${second}`, mapping, each)),
        ...ofLayers(layer.filter((_, row) => buffer[row] === second).map((at) => model.layer(first, at))),
      ];
    }
    case "moment": {
      const { place, cycles } = parseMoment(indexes);
      const { mapping } = model.npu(first);
      const own = model.unitColumn(mapping, place.firstColumn).unit;
      return [
        ...liveAt(model, place, cycles).map(({ buffer }) => inUnit(`buffer:${first}:${buffer}`, mapping, own)),
        ...ofLayers(layersAt(model, place, cycles)),
      ];
    }
    case "control": {
      const round = roundsOf(model, first)[second];
      const { waits } = round.timeline;
      return waits ? ofLayers([controlBefore(model, round, waits, indexes[2]).link.layer]) : [];
    }
    case "routes":
      return [
        `partition:${first}`,
        ...ofLayers(
          model.layersByPartition
            .get(first)
            ?.slice(second ? -1 : 0)
            .slice(0, 1) ?? [],
        ),
      ];
    case "host":
      return [`partition:${first}`, ...(model.npuNumbers.includes(first) ? [] : others(model, `partition:${first}`))];
    case "core":
      return [`column:${first}`, ...others(model, `column:${first}`)];
    case "partition":
      return descendants(
        model,
        [...nodes.keys()].filter((node) => nodes[node].partition === first),
      );
    case "finding": {
      const { layers, channel, layer: name } = profile.findings[first];
      const onCpu = layers.length ? -1 : nodes.findIndex((node) => node.name === name);
      return [
        ...(channel === null ? [] : [`channel:${channel}`]),
        ...(onCpu < 0 ? [] : [`node:${onCpu}`]),
        ...ofLayers(layers.map((position) => model.layers[position])),
      ];
    }
    case "channel": {
      const { layer, channel } = profile.layer_channels;
      const users = layer.filter((_, row) => channel[row] === first).map((position) => model.layers[position]);
      return [`column:${profile.channels[first].column}`, ...ofLayers(users)];
    }
    case "column":
      return [
        ...profile.channels.flatMap((channel, index) => (channel.column === first ? [`channel:${index}`] : [])),
        ...ofLayers(
          model.layers.filter((each) => model.columnsInAllUnits(each.mapping, each.mapped.columns).includes(first)),
        ),
      ];
    default:
      return [];
  }
}

/** @type {(model: Model, layer: Layer) => string[]} */
function withResources(model, layer) {
  const { layer: positions, channel } = model.details.profile.layer_channels;
  return [
    layer.key,
    ...ancestors(model, layer),
    ...model.columnsInAllUnits(layer.mapping, layer.mapped.columns).map((column) => `column:${column}`),
    ...channel.filter((_, row) => positions[row] === layer.position).map((index) => `channel:${index}`),
  ];
}

/** @type {(model: Model, layer: Layer) => string[]} */
function ancestors(model, { partition, mapped, optimized }) {
  return optimized ? [`optimized:${partition}:${mapped.optimized_layer}`, ...origins(model, optimized.nodes)] : [];
}

/** @type {(model: Model, nodes: number[]) => string[]} */
const origins = (model, nodes) => descendants(model, nodes).filter((key) => /^(node|lowered):/.test(key));

/**
 * The nodes, and all that was made of them.
 * @type {(model: Model, nodes: number[]) => string[]}
 */
function descendants(model, nodes) {
  const index = descendantsOfNodes.get(model) ?? indexDescendants(model);
  descendantsOfNodes.set(model, index);
  return nodes.flatMap((node) => [`node:${node}`, ...(index.get(node) ?? []).map((link) => link.key)]);
}

/** @param {Model} model */
function indexDescendants(model) {
  /** @type {(prefix: string, items: { nodes: number[] }[]) => { node: number, key: string }[]} */
  const links = (prefix, items) =>
    items.flatMap((item, index) => item.nodes.map((node) => ({ node, key: `${prefix}:${index}` })));
  const mapped = model.layers.flatMap(({ key, optimized }) => (optimized?.nodes ?? []).map((node) => ({ node, key })));
  const earlier = model.npuNumbers.flatMap((number) => {
    const { lowered, optimized } = model.npu(number);
    return [
      ...links(`lowered:${number}`, lowered.layers),
      ...links(`optimized:${number}`, optimized.layers),
      ...links(`view:${number}`, optimized.views),
    ];
  });
  return groupBy([...mapped, ...earlier], (link) => link.node);
}
