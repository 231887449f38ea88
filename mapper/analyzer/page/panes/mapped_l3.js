// The boxes at the Mapped Graph's left: what each layer reads from L3 and writes to it.

import { bytes } from "../format.js";
import { sum } from "../lists.js";
import { weightPorts } from "../model/model.js";
import { role } from "../palette.js";

/** @import { Layer } from "../model/model.js" */
/** @import { Scene, Shape } from "../widgets/scene.js" */

export const L3_WIDTH = 168;
const HEIGHT = 20;
const PITCH = 23;
const MOST_BOXES = 4;

/**
 * All the ports that fetch the layer's weights, as one.
 * @param {Layer} layer
 */
export function weightStream({ partition, index, mapped }) {
  const ports = weightPorts(mapped).map((port) => mapped.ports[port]);
  if (!ports.length) return null;
  const [size_bytes, shared] = [sum(ports.map((port) => port.size_bytes)), ports.every((port) => port.shared)];
  const resident = ports.every((port) => port.batch_bytes === 0);
  return { ...ports[0], key: `weights:${partition}:${index}`, size_bytes, shared, resident };
}

/** @param {Layer} layer */
function l3Ports(layer) {
  const featureMaps = layer.mapped.ports
    .map((port, index) => ({ ...port, resident: false, key: `port:${layer.partition}:${layer.index}:${index}` }))
    .filter(({ route, role }) => route.includes("ddr") && role !== "weights");
  const weights = weightStream(layer);
  return weights ? [weights, ...featureMaps] : featureMaps;
}

/**
 * Stacks the layer's boxes from `top`, and returns where the next may go.
 * @type {(scene: Scene, layer: Layer, box: Shape, at: { top: number, leftmost: boolean }) => number}
 */
export function addL3(scene, layer, box, { top, leftmost }) {
  const ports = l3Ports(layer);
  if (!ports.length) return top;
  const shown = ports.slice(0, ports.length > MOST_BOXES ? MOST_BOXES - 1 : MOST_BOXES);
  const bottom = box.y + box.height;
  // An arrow that other layers would hide passes under the row.
  let y = leftmost ? top + (ports.length === 1 ? (box.height - HEIGHT) / 2 : 0) : Math.max(top, bottom + 2);
  for (const [position, { key, ...port }] of shown.entries()) {
    const reads = port.route === "ddr_to_l2";
    const label = port.role === "spill" ? `Spill ${reads ? "read" : "written"}` : role(port.role).label;
    const title = `${label} ${bytes(port.size_bytes)}${port.resident ? ", resident" : port.shared ? ", shared" : ""}`;
    const name = port.role === "weights" ? undefined : `${label} ${layer.mapping.tensors[port.tensor]}`;
    scene.shapes.push({ x: 0, y, width: L3_WIDTH, height: HEIGHT, tone: `chip ${port.role}`, title, key, name });
    const middle = y + HEIGHT / 2;
    const x = box.x + Math.min(box.width - 3, 6 + 9 * position);
    const points = [
      [L3_WIDTH, middle],
      ...(middle < bottom
        ? [[box.x, middle]]
        : [
            [x, middle],
            [x, bottom],
          ]),
    ];
    const path = `M${(reads ? points : points.reverse()).join("L")}`;
    scene.links.push({ path, top: box.y, bottom: middle, tone: port.role, keys: [key] });
    y += PITCH;
  }
  if (shown.length === ports.length) return y;
  const title = `${ports.length - shown.length} more, ${bytes(sum(ports.slice(shown.length).map((port) => port.size_bytes)))}`;
  scene.shapes.push({ x: 0, y, width: L3_WIDTH, height: HEIGHT, tone: "chip folded", title, key: layer.key });
  return y + PITCH;
}
