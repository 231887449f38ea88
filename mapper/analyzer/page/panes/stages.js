// The Original Graph and the Optimized Graph: the primitives before and after fusion.

import { html, onResize } from "../dom.js";
import { fixed, metric, shape } from "../format.js";
import { clamp } from "../lists.js";
import { functions, placeOf, stageParameters, tensorType } from "../model/phrases.js";
import { loadLayout } from "../resources.js";
import { closestIndex, follow, mark, select } from "../selection.js";
import { legend, split } from "../widgets/controls.js";
import { GraphView } from "../widgets/graph.js";
import { dataTable, nameColumn } from "../widgets/table.js";
import { flowScene, TONES } from "./flow.js";
import { graphFilter } from "./graph_filter.js";

/** @import { Context, Pane } from "../frame.js" */
/** @import { Model } from "../model/model.js" */
/** @typedef {"lowered" | "optimized"} Stage */

/** @type {Pane} */
export const originalPane = (context) => stagePane(context, "lowered");

/** @type {Pane} */
export const optimizedPane = (context) => stagePane(context, "optimized");

/** @type {(context: Context, stage: Stage) => Promise<HTMLElement>} */
async function stagePane(context, stage) {
  const { model } = context;
  const layout = await loadLayout(model, stage);
  const filter = graphFilter(
    context,
    model.details.partitions.keys(),
    layout.boxes.map(({ key }) => key),
  );
  const numbers = model.npuNumbers.filter(filter.showsPartition);
  const tones = [TONES.npu, ...(stage === "optimized" ? [TONES.chain, TONES.view] : []), TONES.cpu, TONES.failsafe];
  const graph = new GraphView(context, filter.tools, legend(tones));
  graph.show(flowScene(model, layout, filter));
  const rows = [...failsafeRows(model), ...numbers.flatMap((number) => layerRows(model, number, stage))].filter((row) =>
    filter.shows(row.partition, row.key),
  );
  return split(
    html("div", { class: "beside" }, graph.element, numbers.length > 0 && irText(model, numbers, stage)),
    table(context, rows, stage),
  );
}

/** @typedef {ReturnType<typeof layerRows>[number]} Row */

/**
 * @param {Model} model
 * @param {number} partition
 * @param {Stage} stage
 */
function layerRows(model, partition, stage) {
  const { layers, tensors } = model.npu(partition)[stage];
  const chains = new Map(
    model.layersByPartition.get(partition)?.map(({ mapped }) => [mapped.optimized_layer, mapped.chain]),
  );
  return layers.map((layer, index) => ({
    key: `${stage}:${partition}:${index}`,
    name: layer.name,
    partition,
    place: "NPU",
    chain: chains.get(index) ?? null,
    functions: functions(layer),
    parameters: layer.stages.map(stageParameters).filter(Boolean).join("; "),
    output: tensorType(tensors[layer.output]),
    operators: layer.nodes.map((node) => model.details.nodes[node].op_type).join(", "),
    macs: layer.macs,
  }));
}

/** @type {(model: Model) => Row[]} */
function failsafeRows(model) {
  return model.details.nodes.flatMap((node, index) => {
    if (!node.failsafe) return [];
    const { name, partition, op_type, cpu_reason, macs } = node;
    const texts = {
      functions: op_type,
      operators: op_type,
      parameters: cpu_reason ?? "",
      output: shape(node.output_shapes[0]),
    };
    return { key: `node:${index}`, name, partition: partition ?? 0, place: placeOf(node), chain: null, macs, ...texts };
  });
}

/** @type {(context: Context, rows: Row[], stage: Stage) => HTMLElement} */
function table(context, rows, stage) {
  /** @type {import("../widgets/table.js").Column<Row>} */
  const chain = { title: "Chain", value: (row) => row.chain, format: fixed };
  return dataTable({
    context,
    name: stage === "lowered" ? "Primitives" : "Optimized layers",
    rows,
    key: (row) => row.key,
    columns: [
      nameColumn("Layer", (row) => row.name),
      { title: "Function", value: (row) => row.functions, width: 130 },
      { title: "Runs on", value: (row) => row.place, width: 100 },
      { title: "Partition", value: (row) => row.partition, format: fixed },
      ...(stage === "optimized" ? [chain] : []),
      { title: "Output", value: (row) => row.output, width: 145 },
      { title: "MACs", value: (row) => row.macs, format: metric },
      { title: "ONNX operators", value: (row) => row.operators, width: 170 },
      { title: "Parameters", value: (row) => row.parameters, width: 210 },
    ],
  });
}

/** @type {(model: Model, numbers: number[], stage: Stage) => HTMLElement} */
function irText(model, numbers, stage) {
  const statements = numbers.flatMap((number) => {
    let [layers, views] = [0, 0];
    const own = model
      .npu(number)
      [stage].text.trimEnd()
      .split(/\n(?! )/)
      .map((text) => {
        if (text.startsWith("layer ")) return { text, key: `${stage}:${number}:${layers++}` };
        return { text, key: text.startsWith("view ") && stage === "optimized" ? `view:${number}:${views++}` : null };
      });
    return [{ text: `# partition ${number}`, key: `partition:${number}` }, ...own];
  });
  const blocks = statements.map(({ text, key }) => html("pre", { "data-key": key, click: () => select(key) }, text));
  const element = html("div", { class: "ir", role: "group", "aria-label": "IR text", tabindex: 0, keydown }, blocks);
  /** @param {KeyboardEvent} event */
  function keydown(event) {
    const down = Number(event.key === "ArrowDown") - Number(event.key === "ArrowUp");
    if (!down || !event.shiftKey) return;
    event.preventDefault();
    const keys = statements.flatMap(({ key }) => key ?? []);
    select(keys[clamp(closestIndex(keys) + down, 0, keys.length - 1)], { newStep: false });
  }
  function update() {
    for (const [index, block] of blocks.entries()) block.className = mark(statements[index].key);
    const closest = blocks[closestIndex(statements.map(({ key }) => key))];
    const top = closest ? closest.offsetTop - element.scrollTop : 0;
    if (top < 0 || top > element.clientHeight - 30) element.scrollTop += top - element.clientHeight / 3;
  }
  follow(element, update);
  onResize(element, update);
  return element;
}
