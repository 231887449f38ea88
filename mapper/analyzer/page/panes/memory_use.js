// The plot of L2's use over time.

import { html } from "../dom.js";
import { bytes, percent } from "../format.js";
import { largest, sum } from "../lists.js";
import { whoseTimes } from "../model/describe_timed.js";
import { everyColumn, fullestMoment, levels, momentKey } from "../model/l2_use.js";
import { ROLES } from "../palette.js";
import { select } from "../selection.js";
import { button, note } from "../widgets/controls.js";
import { stripView } from "../widgets/strip.js";

/** @import { Context } from "../frame.js" */
/** @import { Place } from "../model/l2_use.js" */
/** @import { Bar } from "../widgets/strip.js" */

const HEIGHT = 72;
/** From the bottom: weights, IFMs, OFMs, spills. */
const STACKED = [2, 0, 1, 3];

/** @type {(context: Context, place: Place, labelWidth: number) => HTMLElement} */
export function usePlot({ model, setting }, place, labelWidth) {
  const { mapping } = model.npu(place.partition);
  const [from, cycles] = [mapping.start_cycles, mapping.timeline[0].cycles || 1];
  const room = place.columns * model.details.summary.l2_column_bytes;
  const all = levels(model, place);
  /** @type {Bar[]} */
  const bars = all.flatMap(({ start, end, byRole }) => {
    const level = {
      start: (start - from) / cycles,
      end: (end - from) / cycles,
      label: "",
      key: momentKey(place, start),
    };
    const stacked = STACKED.map((role, rank) => {
      const bottom = 1 - sum(STACKED.slice(0, rank).map((below) => byRole[below])) / room;
      return { ...level, color: ROLES[role].color, top: bottom - byRole[role] / room, bottom };
    });
    // A click anywhere above the stack finds this one.
    return [...stacked.filter(({ top, bottom }) => top < bottom), { ...level, color: "transparent", top: 0 }];
  });
  const peak = largest(
    all.map((level) => level.bytes),
    0,
  );
  const whose = whoseTimes(mapping, [model.unitColumn(mapping, place.firstColumn).unit]);
  const label = `${`Partition ${place.partition} ${whose}`.trim()} (simulated)`;
  const tools = [
    html("b", {}, "L2 in use"),
    note(`at most ${bytes(peak)} here, ${percent(peak / room)}`),
    button("Fullest moment", () => select(fullestMoment(model, everyColumn(model)))),
    button("Fullest here", () => select(fullestMoment(model, [place]))),
  ];
  const element = stripView(
    model,
    {
      axis: "time",
      name: "L2 in use",
      viewSetting: setting("use"),
      segments: [{ label, start: 0, end: 1, from: model.microseconds(from), to: model.microseconds(from + cycles) }],
      rows: [{ label: "Live buffers", bars: () => bars, bright: true, scale: [bytes(room), "0"] }],
      rowHeight: HEIGHT,
      labelWidth,
    },
    tools,
    null,
  );
  element.classList.add("plot");
  return element;
}
