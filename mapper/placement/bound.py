"""A time that no Plan can beat under the simulator."""

import itertools
import math

from mapper.placement.problem import Problem, read_from
from mapper.target.dma import channel_bytes_per_cycle, memory_bytes_per_cycle
from mapper.target.kernel_cycles import peak_macs_per_cycle
from mapper.target.kernel_work import layer_macs
from snapshot_format.boxes import box_at
from snapshot_format.constants import block_size_bytes
from snapshot_format.footprint import footprints
from snapshot_format.layer import LayerSpec
from snapshot_format.numbers import CHANNELS
from snapshot_format.operators import Concat, Move, Resize
from snapshot_format.target import Device


def lower_bound_cycles(problem: Problem) -> float:
    """The largest of three limits: the cores, DDR, and the longest path of layers."""
    depths = _depths(problem)
    return max(_cores_cycles(problem), _ddr_cycles(problem), max(depths.values()) * _start_cycles(problem))


def _start_cycles(problem: Problem) -> int:
    device = problem.target.device
    return device.fit.layer_overhead_cycles + device.overheads.kernel_call_cycles


def _cores_cycles(problem: Problem) -> float:
    """All the work, shared without loss; each layer starts on one column at least."""
    specs, target = problem.specs.values(), problem.target
    work = problem.samples * sum(_column_cycles(spec, target.device) for spec in specs)
    return (work + len(specs) * _start_cycles(problem)) / target.columns


def _column_cycles(layer: LayerSpec, device: Device) -> float:
    """One sample on one column, with no waste: multiplying and storing, or sending the output down to L2."""
    integer = layer.stages[0].arithmetic == "integer"
    output_bytes = math.prod(layer.shape) * layer.result.element_bytes
    storing = output_bytes / (device.core.store_bytes * device.compute_rows)
    computing = (
        layer_macs(layer) / peak_macs_per_cycle(device, integer=integer) + storing
    ) / device.fit.kernel_efficiency
    return max(computing, output_bytes / (device.streams.down * device.streams.bytes_per_cycle))


def _ddr_cycles(problem: Problem) -> float:
    """Every weight is read and every output written once at least, and an output lies in one memory."""
    target, tensors = problem.target, problem.graph.tensors
    weight_bytes = sum(block_size_bytes(spec, spec.shape[CHANNELS]) for spec in problem.specs.values())
    output_bytes = problem.samples * sum(tensors[name].size_bytes for name in problem.graph.outputs)
    channels = len(target.ddr_channels) * channel_bytes_per_cycle(target.device)
    memories = target.ddr_memories * memory_bytes_per_cycle(target.device)
    one_output = max(tensors[name].size_bytes for name in problem.graph.outputs) / memory_bytes_per_cycle(target.device)
    return max(max(weight_bytes, output_bytes) / channels, (weight_bytes + output_bytes) / memories, one_output)


def _depths(problem: Problem) -> dict[str, int]:
    """For each layer's output, how many layer starts lie one after another before any of it exists."""
    graph = problem.graph
    depths: dict[str, int] = {}
    for layer in graph.layers:
        spec = problem.specs[layer.name]
        corners = itertools.product((0,), *((0, size - 1) for size in spec.shape))
        reads = [footprints(spec, box_at(corner, (1, 1, 1, 1))) for corner in corners]
        # Footprints move steadily with the output, so what all its corners read, every kernel reads.
        is_steady = not isinstance(spec.operator, Move | Resize)
        sure = [0]
        for name, needs in zip(layer.inputs, zip(*reads, strict=True), strict=True):
            pieces = graph.pieces(name)
            if all(needs):
                sure.append(min(depths.get(piece.tensor, 0) for piece in pieces))
            sure += (
                depths.get(piece.tensor, 0)
                for piece in pieces
                if is_steady and all(need and read_from(piece, need) for need in needs)
            )
        if isinstance(spec.operator, Concat):
            sure.append(min(depths.get(name, 0) for name in graph.sources(layer)))
        depths[layer.output] = 1 + max(sure)
    return depths
