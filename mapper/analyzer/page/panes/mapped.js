import { html, onResize, replace } from "../dom.js";
import { CAUSES, ROLES } from "../palette.js";
import { button, chosen, legend, split, switcher } from "../widgets/controls.js";
import { GraphView } from "../widgets/graph.js";
import { graphFilter } from "./graph_filter.js";
import { mappedScene } from "./mapped_scene.js";
import { blockTable, operatorTable, portTable } from "./mapped_tables.js";

/** @import { Pane } from "../frame.js" */
/** @import { Choice } from "../widgets/controls.js" */

/** @type {Choice[]} */
const MODES = [
  ["block", "Block"],
  ["operator", "Operator"],
  ["port", "Port"],
];

/** @type {Pane} */
export function mappedPane(context) {
  const { model, setting } = context;
  const filter = graphFilter(context, model.npuNumbers, [...model.layersByKey.keys()]);
  const layers = model.layers.filter(({ partition, key }) => filter.shows(partition, key));
  const scene = () => mappedScene(model, filter, { open, toggle }, width);
  const openSetting = setting("open");
  const open = new Set(openSetting.get()?.split("_").filter(Boolean));

  /** @param {string} id */
  function toggle(id) {
    if (!open.delete(id)) open.add(id);
    reopen();
  }

  function closeAll() {
    open.clear();
    reopen();
  }

  function reopen() {
    openSetting.set([...open].join("_") || null);
    graph.show(scene(), true);
  }

  const graph = new GraphView(
    context,
    [...filter.tools, button("Close layers", closeAll)],
    legend([...ROLES, ...CAUSES]),
  );
  let width = 0;
  onResize(graph.element, () => {
    if (width === graph.element.clientWidth) return;
    width = graph.element.clientWidth;
    graph.show(scene());
  });

  const lower = html("div", { class: "filled" });
  function showTable() {
    const mode = chosen(setting("mode"), MODES);
    const table = mode === "block" ? blockTable : mode === "operator" ? operatorTable : portTable;
    replace(lower, table(context, layers, [switcher("Mode", setting("mode"), MODES, showTable)]));
  }
  showTable();
  return split(graph.element, lower);
}
