import { loadComparison } from "../ask/answers.js";
import { likestFirst } from "../ask/pane.js";
import { lead } from "../ask/text.js";
import { errorMessage, html } from "../dom.js";
import { bytes, counted, duration, fixed, significant, tail } from "../format.js";
import { sum } from "../lists.js";
import { totalBytes } from "../model/model.js";
import { ACCENT, BAD, GOOD, MUTED } from "../palette.js";
import { loadModel } from "../resources.js";
import { selection } from "../selection.js";
import { axisTitle, chart, fading, hoverText, plain } from "../widgets/chart.js";
import { card, chosen, dropdown, figure, message, note, toolbar } from "../widgets/controls.js";
import { dataTable, nameColumn } from "../widgets/table.js";
import { tenths } from "./layer_columns.js";
import { cpuRemark, rangeLine } from "./summary.js";

/** @import { LayerChange } from "../ask/answers.js" */
/** @import { Summary } from "../details.js" */
/** @import { Context, Pane } from "../frame.js" */
/** @import { Model } from "../model/model.js" */
/** @import { Choice } from "../widgets/controls.js" */
/** @typedef {LayerChange & { name: string, key: string | null }} Change */

const HEIGHT = 300;
const MOST_CHANGES = 12;
/** Anything less is shown as 0.0. */
const NOTICEABLE = 0.05;

/** @type {Pane} */
export async function comparePane(context) {
  const { model, entry, entries, setting, rebuild } = context;
  const { summary } = model.details;
  const others = likestFirst(entry, entries);
  /** @type {Choice[]} */
  const choices = others.map(({ name }) => [name, name]);
  // A model's file may be renamed, so another network can be chosen, but it is never the default.
  if (others[0]?.summary?.network !== summary.network) choices.unshift(["", "Choose a dump"]);
  const otherEntry = others.find(({ name }) => name === chosen(setting("with"), choices));
  const picker = others.length > 0 && [
    html("b", {}, "Compared with"),
    dropdown("Compared with", setting("with"), choices, rebuild),
  ];
  if (!otherEntry) {
    const hint =
      "No other dump of this network is here. Compile it with another --strategy or --ip into the same folder, and analyze that.";
    return html(
      "div",
      { class: "sheet" },
      picker && toolbar(picker),
      html("p", { class: "notice" }, hint),
      searchCard(context, [model]),
    );
  }
  const other = await loadModel(otherEntry);
  const answer = await loadComparison(model, other).catch(errorMessage);
  if (answer instanceof HTMLElement) return html("div", { class: "sheet" }, toolbar(picker), answer);
  const theirs = other.details.summary;
  const rows = answer.layers.rows.map((row) => ({
    ...row,
    name: row.layer.name,
    key: row.layer.digest === model.digest ? row.layer.key : null,
  }));
  return html(
    "div",
    { class: "sheet" },
    toolbar(picker, note(`${theirs.ip} · ${theirs.precision} · batch ${theirs.batch} · ${theirs.strategy}`)),
    lead(context, answer),
    theirs.network !== summary.network &&
      html("p", { class: "notice" }, `The other dump is of ${theirs.network}, not ${summary.network}.`),
    theirs.batch !== summary.batch &&
      html("p", { class: "notice" }, "The batches differ, so compare rates. The layers' times are for a sample."),
    html("div", { class: "figures" }, figures(summary, theirs)),
    rangeLine("This dump's range", summary),
    rangeLine("The other's range", theirs),
    html(
      "div",
      { class: "pair" },
      card(
        "Largest changes",
        `net of time that only moved between neighbours, a ${answer.per}`,
        changeChart(context, rows),
      ),
      searchCard(context, [model, other]),
    ),
    card("Changes by layer", `from the other dump to this one, a ${answer.per}`, changeTable(context, rows)),
  );
}

/** @type {(own: Summary, theirs: Summary) => (HTMLElement | null)[]} */
function figures(own, theirs) {
  /** @type {(label: string, of: (summary: Summary) => number, format: (value: number) => string, better: number, remark?: string) => HTMLElement} */
  function compared(label, of, format, better, remark = "") {
    const [after, before] = [of(own), of(theirs)];
    const change = before ? `${signed((100 * (after - before)) / before)}% from` : "from";
    const tone = after === before ? "" : Math.sign(after - before) === better ? "better" : "worse";
    return figure(
      label,
      format(after),
      `${after === before ? "unchanged" : `${change} ${format(before)}`}${remark}`,
      tone,
    );
  }
  return [
    compared("Simulated latency", (each) => each.latency_ms * 1000, duration, -1, cpuRemark(own)),
    own.end_to_end_ms &&
      theirs.end_to_end_ms &&
      compared(
        "End to end",
        (each) => 1000 * (each.end_to_end_ms?.[own.exchange] ?? 0),
        duration,
        -1,
        `, estimated, with ${own.exchange} exchange`,
      ),
    compared("Simulated samples/s", (each) => each.samples_per_s ?? 0, significant, 1),
    compared(
      "Distance to the bound",
      (each) => each.bound_ratio ?? 0,
      (ratio) => `${fixed(ratio, 2)}×`,
      -1,
    ),
    compared("L3 transfers", (each) => totalBytes(each.l3_traffic_bytes), bytes, -1),
    compared("Spill transfers", (each) => each.l3_traffic_bytes.spill, bytes, -1),
  ];
}

/** @param {number} value */
const signed = (value) => `${value >= NOTICEABLE ? "+" : value <= -NOTICEABLE ? "−" : ""}${tenths(Math.abs(value))}`;

/** @type {(context: Context, rows: Change[]) => HTMLElement} */
function changeChart({ setting }, rows) {
  const ranked = rows.filter((row) => row.net_us !== 0).sort((a, b) => Math.abs(b.net_us) - Math.abs(a.net_us));
  if (!ranked.length) return message("No layer gained or lost time.");
  return chart(setting("largest"), HEIGHT, () => {
    const selected = ranked.find(({ key }) => key && selection.related.has(key));
    const shown = ranked.filter((row, rank) => rank < MOST_CHANGES || row === selected);
    const keys = shown.map(({ key }) => key);
    const trace = {
      type: "bar",
      orientation: "h",
      x: shown.map((row) => row.net_us),
      y: [...shown.keys()],
      customdata: keys,
      hovertext: shown.map((row) =>
        hoverText(
          row.name,
          `${signed(row.net_us)} µs net, ${signed(row.moved_us)} µs moved`,
          ...row.what_changed.split("; "),
        ),
      ),
      hoverinfo: "text",
      marker: { color: shown.map((row) => (row.net_us < 0 ? GOOD : BAD)), opacity: fading(keys) },
    };
    return {
      traces: [trace],
      xaxis: { ...axisTitle("Simulated µs; less is faster"), zerolinecolor: MUTED },
      yaxis: {
        tickvals: trace.y,
        ticktext: shown.map(({ name }) => plain(tail(name, 32))),
        range: [Math.max(shown.length, 5) - 0.5, -0.5],
        zeroline: false,
      },
    };
  });
}

/** @type {(context: Context, rows: Change[]) => HTMLElement} */
function changeTable(context, rows) {
  return dataTable({
    context,
    name: "Changes",
    rows,
    key: (row) => row.key,
    columns: [
      nameColumn("Layer", (row) => row.name),
      {
        title: "Net (sim. µs)",
        value: (row) => row.net_us,
        format: signed,
        render: ({ net_us }) =>
          html("span", { class: Math.abs(net_us) >= NOTICEABLE && (net_us < 0 ? "better" : "worse") }, signed(net_us)),
      },
      { title: "Cause", value: (row) => row.cause, width: 110 },
      { title: "What changed", value: (row) => row.what_changed, width: 420 },
      { title: "Other (sim. µs)", value: (row) => row.other_us, format: tenths },
      { title: "This (sim. µs)", value: (row) => row.this_us, format: tenths },
      { title: "Change (sim. µs)", value: (row) => row.change_us, format: signed },
      { title: "Moved (sim. µs)", value: (row) => row.moved_us, format: signed },
    ],
  });
}

/**
 * @param {Context} context
 * @param {Model[]} models This dump's, then the other's.
 */
function searchCard({ setting }, models) {
  const searches = models
    .map((model, index) => ({ model, index, steps: searchSteps(model) }))
    .filter(({ steps }) => steps.length);
  const title = "The search's progress";
  if (!searches.length) return card(title, "", message("No search ran. --strategy local_search records its progress."));
  const traces = searches.map(({ model, index, steps }) => ({
    name: plain(`${index ? "Other" : "This"}: ${model.details.summary.strategy}`),
    mode: "lines+markers",
    x: steps.map((step) => step.work),
    y: steps.map((step) => model.microseconds(step.cycles) / 1000),
    hovertext: steps.map((step) =>
      hoverText(step.move, `an estimated ${model.time(step.cycles)} after ${counted(step.work, "move")}`),
    ),
    hoverinfo: "text",
    line: { shape: "hv", color: index ? MUTED : ACCENT, width: 2 },
    marker: { size: 5 },
  }));
  const shapes = searches.map(({ model, index }) => {
    const [y, color] = [model.details.summary.latency_ms, index ? MUTED : ACCENT];
    const line = { color, width: 1, dash: "dash" };
    return { type: "line", xref: "paper", x0: 0, x1: 1, y0: y, y1: y, opacity: 1, line };
  });
  const plot = () => ({
    traces,
    xaxis: axisTitle("Moves tried"),
    yaxis: { ...axisTitle("ms"), rangemode: "tozero" },
    layout: { showlegend: true, shapes },
  });
  return card(
    title,
    "its best estimate so far; dashed, the simulated result",
    chart(setting("progress"), HEIGHT, plot),
  );
}

/**
 * The whole model's latency as its partitions are searched in turn.
 * @param {Model} model
 */
function searchSteps(model) {
  const mappings = model.npuNumbers.map((number) => model.npu(number).mapping);
  const best = mappings.map(({ search, cycles }) => search[0]?.cycles ?? cycles);
  let workBefore = 0;
  return mappings.flatMap(({ search }, index) => {
    const steps = search.map(({ work, cycles, move }) => {
      best[index] = Math.min(best[index], cycles);
      return { work: workBefore + work, cycles: sum(best), move };
    });
    workBefore += search.at(-1)?.work ?? 0;
    return steps;
  });
}
