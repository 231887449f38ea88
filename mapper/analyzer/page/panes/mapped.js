import { html, onResize, replace } from "../dom.js";
import { CAUSES, ROLES } from "../palette.js";
import { button, chosen, legend, split, switcher } from "../widgets/controls.js";
import { GraphView } from "../widgets/graph.js";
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
export function mappedPane({ model, setting }) {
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
    openSetting.set([...open].join("_"));
    graph.show(mappedScene(model, { open, toggle }, width), true);
  }

  const graph = new GraphView(model, [button("Close all layers", closeAll)], legend([...ROLES, ...CAUSES]));
  let width = 0;
  onResize(graph.element, () => {
    if (width === graph.element.clientWidth) return;
    width = graph.element.clientWidth;
    graph.show(mappedScene(model, { open, toggle }, width));
  });

  const lower = html("div", { class: "filled" });
  function showTable() {
    const mode = chosen(setting("mode"), MODES);
    const table = mode === "block" ? blockTable : mode === "operator" ? operatorTable : portTable;
    replace(lower, table(model, [switcher("Mode", setting("mode"), MODES, showTable)]));
  }
  showTable();
  return split(graph.element, lower);
}
