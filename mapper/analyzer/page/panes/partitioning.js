import { fixed, metric, shape } from "../format.js";
import { placeOf } from "../model/phrases.js";
import { loadLayout } from "../resources.js";
import { legend, split } from "../widgets/controls.js";
import { GraphView } from "../widgets/graph.js";
import { dataTable, nameColumn } from "../widgets/table.js";
import { flowScene, TONES } from "./flow.js";
import { graphFilter } from "./graph_filter.js";

/** @import { Pane } from "../frame.js" */

/** @type {Pane} */
export async function partitioningPane(context) {
  const { model } = context;
  const keys = model.details.nodes.map((_, index) => `node:${index}`);
  const filter = graphFilter(context, model.details.partitions.keys(), keys);
  const graph = new GraphView(context, filter.tools, legend([TONES.npu, TONES.cpu, TONES.failsafe, TONES.folded]));
  graph.show(flowScene(model, await loadLayout(model, "onnx"), filter));

  const rows = model.details.nodes
    .map((node, index) => ({ ...node, index }))
    .filter((node) => filter.shows(node.partition, keys[node.index]))
    // Fallbacks first: they are what this pane is opened for.
    .sort((a, b) => Number(a.cpu_reason === null) - Number(b.cpu_reason === null));
  const table = dataTable({
    context,
    name: "ONNX nodes",
    rows,
    key: (row) => `node:${row.index}`,
    columns: [
      nameColumn("Node", (row) => row.name),
      { title: "Operator", value: (row) => row.op_type, width: 140 },
      { title: "Runs on", value: placeOf, width: 110 },
      { title: "Partition", value: (row) => row.partition, format: fixed },
      { title: "Reason for the CPU", value: (row) => row.cpu_reason, width: 320 },
      { title: "Shape", value: (row) => row.output_shapes.map(shape).join(", "), width: 130 },
      { title: "MACs", value: (row) => row.macs, format: metric },
    ],
  });
  return split(graph.element, table);
}
