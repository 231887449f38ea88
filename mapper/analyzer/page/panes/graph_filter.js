// Which partition and which ONNX operator a graph and its table show.

import { distinct } from "../lists.js";
import { nodesOf } from "../model/counterparts.js";
import { chosen, dropdown } from "../widgets/controls.js";

/** @import { Context } from "../frame.js" */
/** @import { Model } from "../model/model.js" */
/** @import { Choice } from "../widgets/controls.js" */
/**
 * @typedef {object} Filter
 * @property {HTMLElement[]} tools
 * @property {boolean} byOperator
 * @property {(partition: number | null) => boolean} showsPartition
 * @property {(partition: number | null, key: string) => boolean} shows A layer has the operators of all its nodes.
 */

/** @type {(model: Model, numbers: Iterable<number>) => Choice[]} */
export function partitionChoices(model, numbers) {
  return [...numbers].map((number) => [
    `${number}`,
    `Partition ${number} (${model.details.partitions[number].kind.toUpperCase()})`,
  ]);
}

/**
 * @param {Context} context
 * @param {Iterable<number>} numbers The partitions that the graph has.
 * @param {string[]} keys Its boxes.
 * @returns {Filter}
 */
export function graphFilter({ model, setting, rebuild }, numbers, keys) {
  const types = distinct(keys.flatMap((key) => nodesOf(model, key).map((node) => node.op_type))).sort();
  /** @type {Choice[]} */
  const partitions = [["all", "All partitions"], ...partitionChoices(model, numbers)];
  /** @type {Choice[]} */
  const operators = [["", "All operators"], ...types.map((type) => /** @type {Choice} */ ([type, type]))];
  const [partition, operator] = [chosen(setting("partition"), partitions), chosen(setting("operator"), operators)];
  function changed() {
    setting("view").set(null, { newStep: false });
    rebuild();
  }
  /** @type {Filter["showsPartition"]} */
  const showsPartition = (number) => partition === "all" || `${number}` === partition;
  return {
    tools: [
      dropdown("Partition", setting("partition"), partitions, changed),
      dropdown("Operator", setting("operator"), operators, changed),
    ],
    byOperator: operator !== "",
    showsPartition,
    shows: (number, key) =>
      showsPartition(number) && (!operator || nodesOf(model, key).some((node) => node.op_type === operator)),
  };
}
