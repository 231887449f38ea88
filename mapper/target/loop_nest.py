"""The cycles that one core's vector unit spends on its share of a kernel call.

Matrix and depthwise kernels make a group of native steps' results at a time, whose accumulators stay in registers
through the whole sum. The other kernels go through whole vectors of outputs.
"""

import functools
import math
from typing import NamedTuple

from mapper.target.kernel_work import Work
from snapshot_format.numbers import ceil_div, round_up
from snapshot_format.program import L1Tiling
from snapshot_format.target import Core

ACCUMULATOR_BYTES = 4
BF16_BYTES = 2
_SLACK = 1e-9
"""So that rounding in a division never adds a group."""


class _Step(NamedTuple):
    """One native step: what it makes, and what it loads."""

    pixels: int
    channels: int
    input_bytes: int
    weight_bytes: int
    shares_input: bool
    """Whether steps for other channels of the same pixels use the same input."""


def loop_cycles(work: Work, pixels: int, channels: int, tiling: L1Tiling, core: Core) -> float:
    """For `pixels` x `channels` outputs. No step or group spans two L1 tiles."""
    depth_tiles = ceil_div(work.terms, tiling.depth)
    # A sum that is cut in depth is stored after each part, and loaded before the next.
    resuming = (depth_tiles - 1) * ACCUMULATOR_BYTES * (1 / core.store_bytes + 1 / core.load_bytes)
    if work.kind == "vector":
        return _vector_cycles(work, pixels * channels, depth_tiles, core) + pixels * channels * resuming
    step = _step(work, core)
    step_pixels = step.pixels * _filled_share(work, step.pixels)
    summing = min(
        _groups_along(pixels, tiling.pixels, down * step_pixels)
        * _groups_along(channels, tiling.channels, across * step.channels)
        * (work.steps * turn_cycles + depth_tiles * core.accumulator_cycles)
        for down, across, turn_cycles in _groups(step, core)
    )
    return summing + pixels * channels * (work.finish_cycles + resuming)


def _groups_along(outputs: int, tile_outputs: int, group_outputs: float) -> int:
    whole_tiles, rest = divmod(outputs, tile_outputs)
    return whole_tiles * math.ceil(tile_outputs / group_outputs - _SLACK) + math.ceil(rest / group_outputs - _SLACK)


def least_output_cycles(work: Work, terms: int, core: Core) -> float:
    """For an output of so many terms, if every lane and group is full and no load holds the core up."""
    if work.kind == "vector":
        starting = core.accumulator_cycles / (core.accumulators * core.lanes(work.integer)) if terms > 1 else 0.0
        return terms * work.term_cycles + starting + work.finish_cycles
    step = _step(work, core)
    return (work.steps + core.accumulator_cycles / core.accumulators) / (
        step.pixels * step.channels
    ) + work.finish_cycles


def _vector_cycles(work: Work, outputs: int, depth_tiles: int, core: Core) -> float:
    lanes = core.lanes(work.integer)
    vectors = ceil_div(outputs, lanes)
    computing = work.terms * work.term_cycles + work.finish_cycles
    # A window loads an input for each term, and the others load theirs once.
    loaded_bytes = work.pixel_bytes * math.prod(work.window.size) + work.side_bytes
    starting = ceil_div(vectors, core.accumulators) * depth_tiles * core.accumulator_cycles if work.terms > 1 else 0
    return vectors * lanes * max(computing, loaded_bytes / core.load_bytes) + starting


def _step(work: Work, core: Core) -> _Step:
    if work.kind == "depthwise":
        pixels, taps, channels = core.depthwise_shape
        return _Step(pixels, channels, (pixels + taps - 1) * channels, taps * channels, False)
    pixels, terms, channels = core.matrix(work.integer)
    term_bytes = terms * (1 if work.integer else BF16_BYTES)
    return _Step(pixels, channels, pixels * term_bytes, channels * term_bytes, True)


def _filled_share(work: Work, step_pixels: int) -> float:
    """Under a window a step's pixels are neighbours in one row or one column, whose end leaves lanes empty."""
    if math.prod(work.window.size) == 1:
        return 1.0
    return max(side / round_up(side, step_pixels) for side in (work.width, work.pixels // work.width))


@functools.lru_cache(maxsize=64)
def _groups(step: _Step, core: Core) -> list[tuple[int, int, float]]:
    """Each group's steps down the pixels and across the channels, and the cycles of one turn of its sum."""
    shapes = [
        (down, across) for down in range(1, core.accumulators + 1) for across in range(1, core.accumulators // down + 1)
    ]
    groups = []
    for down, across in shapes:
        loaded_bytes = down * (1 if step.shares_input else across) * step.input_bytes + across * step.weight_bytes
        groups.append((down, across, max(down * across, loaded_bytes / core.load_bytes)))
    return groups
