"""A time that no Plan can beat under the simulator."""

import math

from mapper.placement.problem import Problem
from mapper.target.dma import memory_bytes_per_cycle
from mapper.target.kernel_cycles import peak_macs_per_cycle
from mapper.target.kernel_work import layer_macs
from snapshot_format.constants import block_size_bytes
from snapshot_format.layer import LayerSpec
from snapshot_format.numbers import CHANNELS
from snapshot_format.target import Device


def lower_bound_cycles(problem: Problem) -> float:
    """The largest of three limits: the cores, DDR, and the longest path of layers."""
    target, device, specs = problem.target, problem.target.device, problem.specs
    start_cycles = device.fit.layer_overhead_cycles + device.overheads.kernel_call_cycles
    work = problem.samples * sum(_column_cycles(spec, device) for spec in specs.values())
    cores = (work + len(specs) * start_cycles) / target.columns

    weight_bytes = sum(block_size_bytes(spec, spec.shape[CHANNELS]) for spec in specs.values())
    output_bytes = problem.samples * sum(problem.graph.tensors[name].size_bytes for name in problem.graph.outputs)
    channels = len(target.ddr_channels) * device.streams.bytes_per_cycle
    memories = target.ddr_memories * memory_bytes_per_cycle(device)
    ddr = max(max(weight_bytes, output_bytes) / channels, (weight_bytes + output_bytes) / memories)

    # A layer's first kernel anywhere waits for some kernel of a feeder, so starts add up along a path.
    depths: dict[str, int] = {}
    for layer in problem.graph.layers:
        depths[layer.name] = 1 + _least_feeder_depth(problem, layer.name, depths)
    return max(cores, ddr, max(depths.values()) * start_cycles)


def _least_feeder_depth(problem: Problem, name: str, depths: dict[str, int]) -> int:
    """The depth that every kernel of the layer is sure to wait for."""
    graph = problem.graph
    each_input = [
        min(depths[graph.producers[piece.tensor].name] if piece.tensor in graph.producers else 0 for piece in graph.pieces(tensor))
        for tensor in problem.layers[name].inputs
    ]  # fmt: skip
    return min(each_input) if problem.specs[name].operator.__struct_config__.tag == "concat" else max(each_input)


def _column_cycles(layer: LayerSpec, device: Device) -> float:
    """One sample on one column, with no waste: the MACs, or sending the output down to L2."""
    integer = layer.stages[0].arithmetic == "integer"
    macs = layer_macs(layer) / (peak_macs_per_cycle(device, integer=integer) * device.fit.kernel_efficiency)
    output_bytes = math.prod(layer.shape) * layer.result.element_bytes
    return max(macs, output_bytes / (device.streams.down * device.streams.bytes_per_cycle))
