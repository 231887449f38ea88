"""The column time that a layer takes at least, however it is split and tiled."""

import math

from mapper.target.kernel_work import Work, kernel_work
from snapshot_format import operators as ops
from snapshot_format.boxes import Box
from snapshot_format.layer import LayerSpec
from snapshot_format.numbers import CHANNEL_GROUP, CHANNELS, padded_channels, round_up
from snapshot_format.target import Device


def least_column_cycles(layer: LayerSpec, samples: int, device: Device) -> float:
    """Summed over its kernel calls, each of which is as slow as its cores, its streams up and its streams down."""
    rows, width, channels = layer.shape
    work = kernel_work(layer, Box(0, samples, 0, rows, 0, width, 0, padded_channels(channels)), device.core)
    pixels, streams = samples * rows * width, device.streams
    vector = pixels * round_up(channels, CHANNEL_GROUP) * _output_cycles(layer, work, device)
    return max(
        vector / (device.compute_rows * device.fit.kernel_efficiency),
        _up_bytes(layer, work, pixels) / (streams.up * streams.bytes_per_cycle),
        pixels * channels * work.output_bytes / (streams.down * streams.bytes_per_cycle),
    )


def _output_cycles(layer: LayerSpec, work: Work, device: Device) -> float:
    """One core's, with every native step full but for the padding of its terms."""
    core = device.core
    matrix = core.int8_matrix if work.integer else core.bf16_matrix
    step_pixels, _, step_channels = matrix if work.kind == "matrix" else core.depthwise_shape
    # These count their terms from a call's footprint, rounded up.
    is_rounded = isinstance(layer.operator, ops.Reduce | ops.Softmax | ops.Normalize)
    terms = _inputs_an_output(layer) if is_rounded else work.terms
    return work.steps / (step_pixels * step_channels) + terms * work.term_cycles + work.finish_cycles


def _inputs_an_output(layer: LayerSpec) -> int:
    return math.prod(layer.inputs[layer.stages[0].operands[0]].shape) // math.prod(layer.shape)


def _up_bytes(layer: LayerSpec, work: Work, pixels: int) -> float:
    """Every weight, and every input that some output reads, reaches a core once at least."""
    channels = layer.shape[CHANNELS]
    side_bytes = pixels * channels * work.side_bytes
    match layer.operator:
        case ops.Conv() | ops.Pool():
            positions = pixels * math.prod(map(min, work.window.size, work.window.stride))
            reads = positions * work.pixel_bytes * (work.groups if work.kind == "matrix" else channels)
            return reads + channels * work.weight_bytes + side_bytes
        case ops.Reduce():
            return pixels * channels * _inputs_an_output(layer) * layer.operand_type(0, 0).element_bytes + side_bytes
        case ops.Elementwise() | ops.Lookup() | ops.Softmax() | ops.Normalize():
            return pixels * channels * work.pixel_bytes + side_bytes
    return side_bytes
