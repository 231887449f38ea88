"""A time that no Plan can beat under the simulator."""

import itertools
import math
from collections import defaultdict
from typing import NamedTuple

from mapper.ir.graph import Layer
from mapper.placement.problem import Problem, read_from
from mapper.target.dma import channel_bytes_per_cycle, memory_bytes_per_cycle
from mapper.target.kernel_cycles import peak_macs_per_cycle
from mapper.target.kernel_work import layer_macs
from snapshot_format.boxes import box_at
from snapshot_format.constants import block_size_bytes
from snapshot_format.footprint import footprints
from snapshot_format.layer import LayerSpec
from snapshot_format.numbers import CHANNELS
from snapshot_format.operators import Concat, Conv, MatMul, Move, Resize
from snapshot_format.target import Device


def lower_bound_cycles(problem: Problem) -> float:
    """The largest of three limits: the cores, DDR, and the longest path of layers."""
    return max(_cores_cycles(problem), _ddr_cycles(problem), _longest_path(problem) * _start_cycles(problem))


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
    core, integer = device.core, layer.stages[0].arithmetic == "integer"
    output_bytes = math.prod(layer.shape) * layer.result.element_bytes
    storing = output_bytes / (core.store_bytes * device.compute_rows)
    macs_per_cycle = peak_macs_per_cycle(device, integer=integer)
    if isinstance(layer.operator, Conv) and layer.operator.groups > 1:
        depthwise = max(math.prod(core.depthwise_shape), core.int8_lanes, core.bf16_lanes)
        macs_per_cycle = max(macs_per_cycle, depthwise * device.compute_rows)
    computing = (layer_macs(layer) / macs_per_cycle + storing) / device.fit.kernel_efficiency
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


class _Depth(NamedTuple):
    """How many layer starts lie one after another before any of a tensor exists, and before a whole pixel does."""

    element: int = 0
    pixel: int = 0


def _longest_path(problem: Problem) -> int:
    graph = problem.graph
    depths: dict[str, _Depth] = defaultdict(_Depth)
    for layer in graph.layers:
        spec = problem.specs[layer.name]
        element = _sure_depth(problem, layer, depths, 1)
        if isinstance(spec.operator, Concat):
            element = max(element, min(depths[name].element for name in graph.sources(layer)))
        # A pixel's last channels may come from a later call, which pays no overhead.
        depths[layer.output] = _Depth(
            element + 1, max(element + 1, _sure_depth(problem, layer, depths, spec.shape[CHANNELS]))
        )
    return max(depth.pixel for depth in depths.values())


def _sure_depth(problem: Problem, layer: Layer, depths: dict[str, _Depth], channels: int) -> int:
    """What `channels` neighbouring outputs are sure to wait for, wherever they lie."""
    spec, graph = problem.specs[layer.name], problem.graph
    rows, width, all_channels = spec.shape
    corners = itertools.product((0,), (0, rows - 1), (0, width - 1), (0, all_channels - channels))
    reads = [footprints(spec, box_at(corner, (1, 1, 1, channels))) for corner in corners]
    # Other footprints move steadily with the output, so what all the corners read, every output reads.
    is_steady = not isinstance(spec.operator, Move | Resize | MatMul)
    sure = 0
    for name, needs in zip(layer.inputs, zip(*reads, strict=True), strict=True):
        if all(needs):
            sure = max(sure, min(depths[piece.tensor].element for piece in graph.pieces(name)))
        for piece in graph.pieces(name) if is_steady else ():
            boxes = [box for need in needs if need and (box := read_from(piece, need))]
            if len(boxes) == len(needs):
                source = graph.tensors[piece.tensor].shape[CHANNELS]
                reads_pixels = all(box.c0 == 0 and box.c1 >= source for box in boxes)
                sure = max(sure, depths[piece.tensor].pixel if reads_pixels else depths[piece.tensor].element)
    return sure
