import { percent, significant } from "../format.js";
import { groupBy, largest, smallest } from "../lists.js";
import { mainCause } from "../model/why.js";
import { INK, MUTED } from "../palette.js";
import { axisTitle, chart, fading, hoverText } from "../widgets/chart.js";

/** @import { Context } from "../frame.js" */
/** @import { Layer } from "../model/model.js" */

const HEIGHT = 340;

/** @param {Context} context */
export function roofline({ model, setting }) {
  const { ddr_bytes_per_cycle: slope, peak_operations_per_cycle: peak } = model.details.profile;
  const layers = model.layers.filter(({ profile }) => profile.operations_per_cycle > 0);
  const intensities = [peak / slope, ...layers.flatMap(({ profile }) => profile.operations_per_l3_byte || [])];
  const [least, beyond] = [smallest(intensities) / 2, largest(intensities) * 4];
  const slowest = model.slowestLayers[0].profile.latency_cycles || 1;
  const roof = {
    x: [least, peak / slope, beyond * 1.5],
    y: [least * slope, peak, peak],
    mode: "lines",
    name: "The IP's INT8 roof",
    line: { color: INK, width: 1.5 },
    hoverinfo: "skip",
  };
  /** @param {Layer} layer */
  const hover = ({ name, profile }) =>
    hoverText(
      name,
      profile.operations_per_l3_byte === null
        ? "no L3 traffic"
        : `${significant(profile.operations_per_l3_byte)} operations an L3 byte`,
      `${significant(profile.operations_per_cycle)} operations a cycle, ${percent(profile.efficiency)} of its roofline`,
      `${model.time(profile.latency_cycles)}, simulated`,
    );

  return chart(setting("roofline"), HEIGHT, () => {
    const opacities = fading(
      layers.map(({ key }) => key),
      0.75,
    );
    const opacityOf = new Map(layers.map((layer, index) => [layer, opacities[index]]));
    const groups = groupBy(layers, (layer) => (layer.profile.latency_cycles ? mainCause(layer).label : "Hidden"));
    const points = [...groups].map(([name, own]) => ({
      name,
      mode: "markers",
      x: own.map(({ profile }) => profile.operations_per_l3_byte || beyond),
      y: own.map(({ profile }) => profile.operations_per_cycle),
      customdata: own.map(({ key }) => key),
      hovertext: own.map(hover),
      hoverinfo: "text",
      marker: {
        color: name === "Hidden" ? MUTED : mainCause(own[0]).color,
        size: own.map(({ profile }) => 6 + 14 * Math.sqrt(profile.latency_cycles / slowest)),
        opacity: own.map((layer) => opacityOf.get(layer)),
        line: { color: INK, width: own.map((layer) => (opacityOf.get(layer) === 1 ? 2 : 0)) },
      },
    }));
    return {
      traces: [roof, ...points],
      xaxis: { ...axisTitle("Operations per L3 byte"), type: "log", dtick: 1 },
      yaxis: { ...axisTitle("Operations per simulated cycle"), type: "log", dtick: 1 },
    };
  });
}
