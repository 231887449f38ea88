// Builds the page from the URL, and again whenever the dump changes or the browser goes back.

import { errorMessage, holdFocus, html, replace } from "./dom.js";
import { counted } from "./format.js";
import { frame } from "./frame.js";
import { inspector } from "./inspector.js";
import { onNavigation, parameters, remember, without } from "./location.js";
import { loadEntries, loadModel } from "./resources.js";
import { restoreSelection, select, showSelection } from "./selection.js";
import { button, note, spacer } from "./widgets/controls.js";
import { trustKeptViews } from "./widgets/kept_view.js";
import { hideTooltip } from "./widgets/tooltip.js";

/** @import { Model } from "./model/model.js" */
/** @import { Entry } from "./resources.js" */

const app = /** @type {HTMLElement} */ (document.getElementById("app"));
let builds = 0;

/** @param {Entry[]} entries */
async function build(entries) {
  const number = ++builds;
  const wanted = parameters().get("dump");
  const entry = entries.find((each) => (wanted === null ? each.digest : each.name === wanted));
  app.setAttribute("aria-busy", "true");
  try {
    if (!entry) throw new Error(`There is no dump ${wanted ?? "that can be read"}. Choose another above.`);
    const model = await loadModel(entry);
    if (number === builds) show(entries, entry, model);
  } catch (error) {
    if (number !== builds) return;
    replace(app, banner(entries, entry, null), errorMessage(error));
    showSelection(null, null);
  }
  if (number === builds) app.removeAttribute("aria-busy");
}

/** @type {(entries: Entry[], entry: Entry, model: Model) => void} */
function show(entries, entry, model) {
  hideTooltip();
  const refocus = holdFocus(app);
  app.replaceChildren();
  trustKeptViews();
  // Links must go on naming this dump when others appear beside it.
  remember({ dump: entry.name }, { newStep: false });
  showSelection(model, parameters().get("select"));
  document.title = `${model.details.summary.network} · mapper analyzer`;
  const sides = parameters().has("beside") ? ["pane", "beside"] : ["pane"];
  const frames = sides.map((side) => frame(side, { model, entry, entries }));
  replace(app, banner(entries, entry, model), html("main", {}, frames, !parameters().has("wide") && inspector(model)));
  refocus();
}

/** @type {(entries: Entry[], current: Entry | undefined, model: Model | null) => HTMLElement} */
function banner(entries, current, model) {
  /** @param {Record<string, string | null>} changes */
  function change(changes) {
    remember(changes);
    build(entries);
  }
  const options = entries.map((entry) =>
    html(
      "option",
      { value: entry.name, selected: entry === current },
      entry.error ? `${entry.name} (cannot be read)` : entry.name,
    ),
  );
  const dumps = html("select", { "aria-label": "Dump" }, !current && html("option", {}, "Choose a dump"), options);
  dumps.addEventListener("change", () => {
    // The selection and the panes' settings index the dump that they were made in.
    change({ ...without((name) => name === "select" || name.includes(".")), dump: dumps.value });
  });

  /** @type {(label: string, parameter: string, value: string, pressedIfSet: boolean) => HTMLElement} */
  function toggle(label, parameter, value, pressedIfSet) {
    const isSet = parameters().has(parameter);
    const element = button(label, () => change({ [parameter]: isSet ? null : value }));
    element.setAttribute("aria-pressed", String(isSet === pressedIfSet));
    return element;
  }
  const summary = model?.details.summary;
  const unreadable = entries.filter((entry) => entry.error);
  return html(
    "header",
    { class: "banner" },
    html("h1", {}, "mapper ", html("span", {}, "analyzer")),
    dumps,
    summary &&
      note(`${summary.network} · ${summary.ip} · ${summary.precision} · batch ${summary.batch} · ${summary.strategy}`),
    spacer(),
    unreadable.length > 0 &&
      html(
        "span",
        { class: "pill warning", title: unreadable.map((entry) => entry.error).join("\n") },
        `${counted(unreadable.length, "file")} cannot be read`,
      ),
    html(
      "span",
      { class: "pill", title: "No board ran this. The NPU's times are simulated, and the host's estimated." },
      "Times are simulated or estimated",
    ),
    model && [toggle("Side by side", "beside", "timeline", true), toggle("Properties", "wide", "1", false)],
  );
}

try {
  const entries = await loadEntries();
  onNavigation((onlySelection) => (onlySelection ? restoreSelection() : build(entries)));
  addEventListener(
    "keydown",
    ({ key, target }) => key === "Escape" && !(target instanceof HTMLInputElement) && select(null),
  );
  await build(entries);
} catch (error) {
  replace(app, errorMessage(error));
}
