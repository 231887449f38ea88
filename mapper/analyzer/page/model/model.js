// A details.json, with the joins that the panes need.

import { duration } from "../format.js";
import { groupBy, lazy, range } from "../lists.js";
import { unitsAtWork } from "./units.js";

/** @import { Details, GraphLayer, L3Bytes, Lane, LayerProfile, MappedLayer, Mapping, NpuPartition, Port } from "../details.js" */

/**
 * A mapped layer, with what the other stages and the profile say of it.
 * @typedef {object} Layer
 * @property {string} key
 * @property {string} name
 * @property {number} position Indexes the profile's layers.
 * @property {number} partition
 * @property {number} index Indexes the mapping's layers.
 * @property {Mapping} mapping
 * @property {MappedLayer} mapped
 * @property {GraphLayer | null} optimized
 * @property {LayerProfile} profile
 */

export class Model {
  /**
   * @param {Details} details
   * @param {string} digest
   */
  constructor(details, digest) {
    this.details = details;
    this.digest = digest;
    /** The numbers of the NPU partitions. */
    this.npuNumbers = range(details.partitions.length).filter((number) => details.partitions[number].kind === "npu");
    /** @type {Layer[]} */
    this.layers = details.profile.layers.map((profile, position) => {
      const { partition, layer: index, name } = profile;
      const { mapping, optimized: graph } = this.npu(partition);
      const mapped = mapping.layers[index];
      const optimized = mapped.optimized_layer === null ? null : graph.layers[mapped.optimized_layer];
      const key = `layer:${partition}:${index}`;
      return { key, name, position, partition, index, mapping, mapped, optimized, profile };
    });
    this.layersByKey = new Map(this.layers.map((layer) => [layer.key, layer]));
    this.layersByPartition = groupBy(this.layers, (layer) => layer.partition);
    this.slowestLayers = this.layers.toSorted((a, b) => b.profile.latency_cycles - a.profile.latency_cycles);
    /** For each partition's mapping, the rows of `kernels` and of `uses` that belong to each layer. */
    this.rows = details.partitions.map((_, number) => ({
      kernels: lazy(() => rowsByValue(this.npu(number).mapping.kernels.layer)),
      uses: lazy(() => rowsByValue(this.npu(number).mapping.uses.layer)),
    }));
  }

  /** @param {number} number */
  npu(number) {
    return /** @type {NpuPartition} */ (this.details.partitions[number]);
  }

  /** @type {(partition: number, index: number) => Layer} */
  layer(partition, index) {
    const layer = this.layersByKey.get(`layer:${partition}:${index}`);
    if (!layer) throw new Error("This details.json is damaged: a layer has no profile. Compile the model again.");
    return layer;
  }

  /** @param {Iterable<string>} keys */
  layersAmong(keys) {
    return [...keys].flatMap((key) => this.layersByKey.get(key) ?? []);
  }

  /** @param {number} cycles */
  microseconds(cycles) {
    return cycles / this.details.target.device.clock_mhz;
  }

  /** @param {number} cycles */
  time(cycles) {
    return duration(this.microseconds(cycles));
  }

  /** @param {number} cycles */
  shareOfLatency(cycles) {
    return cycles / (this.details.profile.cycles || 1);
  }

  /** @type {(mapping: Mapping, unit: number, column: number) => number} */
  deviceColumn(mapping, unit, column) {
    return this.details.target.first_column + unit * mapping.unit_columns + column;
  }

  /**
   * The unit that has a column of the device, and its number there.
   * @type {(mapping: Mapping, deviceColumn: number) => { unit: number, column: number }}
   */
  unitColumn({ unit_columns }, deviceColumn) {
    const column = deviceColumn - this.details.target.first_column;
    return { unit: Math.floor(column / unit_columns), column: column % unit_columns };
  }

  /**
   * Older dumps do not say whose a span on a DDR channel is.
   * @type {(mapping: Mapping, lane: Lane, span: number) => number | undefined}
   */
  unitOfSpan(mapping, { kind, column, units }, span) {
    if (kind === "kernel" || kind === "move") return this.unitColumn(mapping, column).unit;
    return unitsAtWork(mapping) === 1 ? 0 : units[span];
  }

  /** @type {(mapping: Mapping, columns: number[]) => number[]} */
  columnsInAllUnits(mapping, columns) {
    return range(unitsAtWork(mapping)).flatMap((unit) =>
      columns.map((column) => this.deviceColumn(mapping, unit, column)),
    );
  }
}

/** @param {L3Bytes} sizes */
export const totalBytes = (sizes) => sizes.weights + sizes.ifm + sizes.ofm + sizes.spill;

/**
 * The ports that fetch a layer's weights. Its biases, factors and tables may each have one.
 * @param {MappedLayer} layer
 */
export const weightPorts = ({ ports }) =>
  [...ports.keys()].filter((port) => ports[port].route === "ddr_to_l2" && ports[port].role === "weights");

/**
 * Only weights that stay in L2 between inferences let a port move less in a batch than its size.
 * @param {Port} port
 */
export const isResident = ({ batch_bytes, size_bytes }) => batch_bytes !== null && batch_bytes < size_bytes;

/** @param {number[]} values */
const rowsByValue = (values) => groupBy(values.keys(), (row) => values[row]);
