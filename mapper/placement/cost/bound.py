"""A time that no Plan can beat under the simulator."""

import itertools
import math
from collections import defaultdict
from collections.abc import Mapping
from typing import NamedTuple, assert_never

from mapper.ir.graph import Layer
from mapper.placement.cost.shares import layer_weight_bytes
from mapper.placement.cuts import whole_output
from mapper.placement.problem import Problem, footprint_kind, read_from
from mapper.placement.split_sums import possible_parts
from mapper.target.call_overheads import spilled_results
from mapper.target.dma import ddr_bytes_per_cycle, memory_bytes_per_cycle, spill_cycles_per_byte
from mapper.target.kernel_cycles import slowdown
from mapper.target.kernel_work import Work, kernel_work
from mapper.target.loop_nest import least_output_cycles
from snapshot_format import operators as ops
from snapshot_format.boxes import box_at
from snapshot_format.footprint import footprints
from snapshot_format.layer import LayerSpec
from snapshot_format.numbers import CHANNEL_GROUP, CHANNELS, round_up
from snapshot_format.target import Device


class _Depth(NamedTuple):
    """How many layer starts lie one after another before any of a tensor exists, and before a whole pixel does."""

    element: int = 0
    pixel: int = 0


def lower_bound_cycles(problem: Problem) -> float:
    """The largest of three limits: the work left at each depth, DDR, and the longest path of layers."""
    depths = _depths(problem)
    longest_path = max(depth.pixel for depth in depths.values()) * _start_cycles(problem)
    return max(_late_work_cycles(problem, depths), _ddr_cycles(problem, depths), longest_path)


def _start_cycles(problem: Problem) -> float:
    """Of a layer's first call on a column, which makes one tile at least."""
    device = problem.target.device
    return device.profile.layer_overhead_cycles + device.core.tile_cycles * slowdown(device)


def _late_work_cycles(problem: Problem, depths: Mapping[str, _Depth]) -> float:
    """A layer cannot start before its depth allows, and then all the deeper ones are still to be done.

    Their work is shared without loss, each starts on one column at least, and of their weights
    no more than all of L2 can have come before.
    """
    target, start_cycles = problem.target, _start_cycles(problem)
    reading_rate, byte_cycles = min(ddr_bytes_per_cycle(target)), spill_cycles_per_byte(target, 1)
    work, weight_bytes, bound = 0.0, -target.columns * target.device.l2_column_bytes, 0.0

    def starts_before(layer: Layer) -> int:
        """A part of a split sum needs only some of the input, which may be its shallowest."""
        if possible_parts(problem.graph, layer):
            pieces = problem.graph.pieces(layer.inputs[layer.stages[0].operands[0]])
            return min(depths[piece.tensor].element for piece in pieces)
        return depths[layer.output].element - 1

    for layer in sorted(problem.graph.layers, key=starts_before, reverse=True):
        spec = problem.specs[layer.name]
        work += target.device.profile.layer_overhead_cycles + least_column_cycles(spec, problem.samples, target.device)
        results = problem.samples * spilled_results(spec, is_output=layer.name in problem.output_layers)
        work += results * problem.graph.tensors[layer.output].size_bytes * byte_cycles
        weight_bytes += layer_weight_bytes(spec)
        release = starts_before(layer) * start_cycles
        bound = max(bound, release + max(work / target.columns, weight_bytes / reading_rate))
    return bound


def _ddr_cycles(problem: Problem, depths: Mapping[str, _Depth]) -> float:
    """Weights and inputs are read, and outputs written no sooner than their depth allows. A port is in one memory."""
    target, tensors = problem.target, problem.graph.tensors
    resident_bytes = problem.keeps_weights * target.columns * target.device.l2_column_bytes
    weight_bytes = max(sum(map(layer_weight_bytes, problem.specs.values())) - resident_bytes, 0)
    output_bytes = problem.samples * sum(tensors[name].size_bytes for name in problem.graph.outputs)
    input_bytes = _read_input_bytes(problem)
    channels, memories = ddr_bytes_per_cycle(target)
    writing_rate = min(channels, memories, problem.samples * memory_bytes_per_cycle(target.device))
    last_written = max(
        depths[problem.graph.pieces(name)[0].tensor].element * _start_cycles(problem)
        + problem.samples * tensors[name].size_bytes / writing_rate
        for name in problem.graph.outputs
    )
    read_bytes = weight_bytes + problem.samples * sum(input_bytes)
    return max(
        max(read_bytes, output_bytes) / channels,
        (read_bytes + output_bytes) / memories,
        max(input_bytes, default=0) / memory_bytes_per_cycle(target.device),
        last_written,
    )


def _read_input_bytes(problem: Problem) -> list[int]:
    """Of each input, for one sample, what some layer is sure to read. A window's strides may skip positions."""
    graph, read = problem.graph, dict.fromkeys(problem.graph.inputs, 0)
    for layer in graph.layers:
        spec = problem.specs[layer.name]
        if (
            isinstance(spec.operator, ops.Conv | ops.Pool)
            and (name := layer.inputs[spec.stages[0].operands[0]]) in read
        ):
            window, tensor = spec.operator.window, graph.tensors[name]
            axes = zip(
                spec.shape, tensor.shape, window.size, window.stride, window.dilation, window.pad_before, strict=False
            )
            positions = math.prod(
                len({out * stride + tap * gap - pad for out in range(outputs) for tap in range(taps)} & {*range(size)})
                for outputs, size, taps, stride, gap, pad in axes
            )
            read[name] = max(read[name], positions * tensor.shape[CHANNELS] * tensor.type.element_bytes)
    return list(read.values())


def _depths(problem: Problem) -> dict[str, _Depth]:
    graph = problem.graph
    depths: dict[str, _Depth] = defaultdict(_Depth)
    for layer in graph.layers:
        spec = problem.specs[layer.name]
        element = _sure_depth(problem, layer, depths, 1)
        if footprint_kind(spec) == "concatenated":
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
    # These footprints move steadily with the output, so what all the corners read, every output reads.
    is_steady = footprint_kind(spec) in ("regular", "concatenated")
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


def least_column_cycles(layer: LayerSpec, samples: int, device: Device) -> float:
    """However it is split and tiled. Each kernel call is as slow as its cores, its streams up and its streams down."""
    whole = whole_output(layer, samples)
    work = kernel_work(layer, whole, device.core)
    pixels = samples * math.prod(layer.shape[:CHANNELS])
    terms, input_bytes = _least_reads(layer, work, pixels)
    output_cycles = least_output_cycles(work, terms, device.core)
    outputs = pixels * layer.shape[CHANNELS]
    vector_cycles = pixels * round_up(layer.shape[CHANNELS], CHANNEL_GROUP) * output_cycles
    return max(
        vector_cycles * slowdown(device) / device.compute_rows,
        (input_bytes + outputs * work.side_bytes) / device.streams.up_bytes_per_cycle,
        outputs * work.output_bytes / device.streams.down_bytes_per_cycle,
    )


def _least_reads(layer: LayerSpec, work: Work, pixels: int) -> tuple[int, float]:
    """The terms of an output, and the bytes of weights and first operands that must reach a core."""
    channels = layer.shape[CHANNELS]
    # A reduction's `work.terms` is rounded up, so it could overstate the bound.
    reduced = math.prod(layer.inputs[layer.stages[0].operands[0]].shape) // math.prod(layer.shape)
    match layer.operator:
        case ops.Conv() | ops.Pool():
            positions = pixels * math.prod(map(min, work.window.size, work.window.stride))
            reads = positions * work.pixel_bytes * (work.groups if work.kind == "matrix" else channels)
            return work.terms, reads + channels * work.weight_bytes
        case ops.Reduce():
            return reduced, pixels * channels * reduced * layer.operand_type(0, 0).element_bytes
        case ops.Softmax() | ops.Normalize():
            return reduced, pixels * channels * work.pixel_bytes
        case ops.Elementwise() | ops.Lookup():
            return work.terms, pixels * channels * work.pixel_bytes
        case ops.MatMul() | ops.Recurrent() | ops.Resize() | ops.Move() | ops.Concat():
            return work.terms, 0
        case _:
            assert_never(layer.operator)
