// A batch from end to end: the host, the CPU's partitions and the NPU's, to one scale.

import { html } from "../dom.js";
import { counted, duration, percent } from "../format.js";
import { groupBy, sum } from "../lists.js";
import { EXCHANGES, hostStep, judgedExchange } from "../model/host.js";
import { PLACES } from "../palette.js";
import { card, legend, note, selectable } from "../widgets/controls.js";

/** @import { Model } from "../model/model.js" */

/** @param {Model} model */
export function endToEnd(model) {
  const { summary, partitions } = model.details;
  if (!partitions.every((each) => each.host_times)) {
    return html("p", { class: "notice" }, "This dump is too old to hold the host's time. Compile the model again.");
  }
  const exchange = judgedExchange(model);
  const steps = partitions.flatMap((each, number) => {
    const [before, after] = [0, 1].map((side) => {
      const { key, name, onCpu, microseconds } = hostStep(model, number, side, exchange);
      return { key, name, place: PLACES[onCpu ? "cpu" : "host"], microseconds: microseconds ?? 0 };
    });
    if (each.kind === "cpu") return [before, after];
    const microseconds = model.microseconds(each.mapping.cycles);
    return [
      before,
      { key: `partition:${number}`, name: `NPU partition ${number}`, place: PLACES.npu, microseconds },
      after,
    ];
  });
  /** @param {typeof steps} some */
  const timeOf = (some) => sum(some.map((step) => step.microseconds));
  const whole = timeOf(steps);
  const pieces = steps
    .filter((step) => step.microseconds > 0)
    .map(({ key, name, place, microseconds }) => {
      const piece = selectable(key, "piece");
      piece.title = piece.ariaLabel = `${name}: ${duration(microseconds)}`;
      piece.style.cssText = `flex-grow: ${(100 * microseconds) / whole}; background: ${place.color}`;
      return piece;
    });
  const totals = [...groupBy(steps, (step) => step.place)].map(([{ label, color }, own]) => ({
    color,
    label: `${label} ${duration(timeOf(own))}, ${percent(timeOf(own) / (whole || 1))}, ${label === "NPU" ? "simulated" : "estimated"}`,
  }));
  const others = EXCHANGES.filter((each) => each !== exchange).map(
    (each) => `${each} ${duration(1000 * (summary.end_to_end_ms?.[each] ?? 0))}`,
  );
  const unsized = summary.host?.unsized_nodes;
  return card(
    "End to end",
    `${duration(whole)} a batch, with ${exchange} exchange (${others.join(", ")})`,
    html("div", { class: "pieces" }, pieces),
    legend(totals),
    unsized ? note(`It is too short: the work of ${counted(unsized, "CPU node")} depends on the data.`) : null,
  );
}
