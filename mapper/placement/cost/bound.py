"""A time that no Plan can beat under the simulator."""

import itertools
from collections import defaultdict
from collections.abc import Mapping
from typing import NamedTuple

from mapper.ir.graph import Layer
from mapper.placement.cost.floor import least_column_cycles
from mapper.placement.problem import Problem, read_from
from mapper.target.dma import channel_bytes_per_cycle, memory_bytes_per_cycle
from snapshot_format.boxes import box_at
from snapshot_format.constants import block_size_bytes
from snapshot_format.footprint import footprints
from snapshot_format.numbers import CHANNELS
from snapshot_format.operators import Concat, MatMul, Move, Resize
from snapshot_format.target import Target


class _Depth(NamedTuple):
    """How many layer starts lie one after another before any of a tensor exists, and before a whole pixel does."""

    element: int = 0
    pixel: int = 0


def lower_bound_cycles(problem: Problem) -> float:
    """The largest of three limits: the work left at each depth, DDR, and the longest path of layers."""
    depths = _depths(problem)
    longest_path = max(depth.pixel for depth in depths.values()) * _start_cycles(problem)
    return max(_late_work_cycles(problem, depths), _ddr_cycles(problem, depths), longest_path)


def _start_cycles(problem: Problem) -> int:
    device = problem.target.device
    return device.fit.layer_overhead_cycles + device.overheads.kernel_call_cycles


def _late_work_cycles(problem: Problem, depths: Mapping[str, _Depth]) -> float:
    """A layer cannot start before its depth allows, and then all the deeper ones are still to be done.

    Their work is shared without loss, each starts on one column at least, and of their weights
    no more than all of L2 can have come before.
    """
    target, start_cycles = problem.target, _start_cycles(problem)
    reading_rate = min(_ddr_rates(target))
    work, weight_bytes, bound = 0.0, -target.columns * problem.l2_bytes, 0.0
    for layer in sorted(problem.graph.layers, key=lambda layer: -depths[layer.output].element):
        spec = problem.specs[layer.name]
        work += start_cycles + least_column_cycles(spec, problem.samples, target.device)
        weight_bytes += block_size_bytes(spec, spec.shape[CHANNELS])
        release = (depths[layer.output].element - 1) * start_cycles
        bound = max(bound, release + max(work / target.columns, weight_bytes / reading_rate))
    return bound


def _ddr_rates(target: Target) -> tuple[float, float]:
    """Bytes a cycle through all the channels of one direction, and through all the memories."""
    device = target.device
    return len(target.ddr_channels) * channel_bytes_per_cycle(device), target.ddr_memories * memory_bytes_per_cycle(
        device
    )


def _ddr_cycles(problem: Problem, depths: Mapping[str, _Depth]) -> float:
    """Every weight is read and every output written, no sooner than its depth allows and to one memory a sample."""
    target, tensors = problem.target, problem.graph.tensors
    weight_bytes = sum(block_size_bytes(spec, spec.shape[CHANNELS]) for spec in problem.specs.values())
    output_bytes = problem.samples * sum(tensors[name].size_bytes for name in problem.graph.outputs)
    channels, memories = _ddr_rates(target)
    writing_rate = min(channels, memories, problem.samples * memory_bytes_per_cycle(target.device))
    last_written = max(
        depths[name].element * _start_cycles(problem) + problem.samples * tensors[name].size_bytes / writing_rate
        for name in problem.graph.outputs
    )
    return max(max(weight_bytes, output_bytes) / channels, (weight_bytes + output_bytes) / memories, last_written)


def _depths(problem: Problem) -> dict[str, _Depth]:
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
    return depths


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
