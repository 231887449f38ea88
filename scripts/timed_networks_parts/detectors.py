"""COCO detectors: a backbone, a pyramid that mixes its last three scales, and a head on each."""

import math
from collections.abc import Callable, Sequence
from typing import Final

from timed_networks_parts.graph import Tensor

_CLASSES: Final = 80
_BOX_SIDES: Final = 4
_SIDE_BINS: Final = 16
"""YOLOv8 predicts a distribution for each side of a box."""


def yolov8(image: Tensor, channels: tuple[int, ...], depth: int) -> list[Tensor]:
    """Ultralytics, 2023, without the decoding of boxes. `channels` are those of strides 2 to 32."""
    x, scales = _conv(image, channels[0], 3, stride=2), []
    for width, blocks in zip(channels[1:], (depth, 2 * depth, 2 * depth, depth), strict=True):
        x = _c2f(_conv(x, width, 3, stride=2), width, blocks, residual=True)
        scales.append(x)
    narrow = _conv(x, x.channels // 2, 1)
    pooled = [narrow]
    for _ in range(3):
        pooled.append(pooled[-1].max_pool(5))
    scales[-1] = _conv(narrow.join(*pooled[1:]), x.channels, 1)
    levels = _pyramid(scales[1:], lambda x, width: _c2f(x, width, depth, residual=False), lambda x, _: x)
    finest = levels[0].channels
    branches = (
        (max(finest // 4, _BOX_SIDES * _SIDE_BINS), _BOX_SIDES * _SIDE_BINS),
        (max(finest, _CLASSES), _CLASSES),
    )
    return [_tower(level, hidden).conv(outputs, 1, None) for level in levels for hidden, outputs in branches]


def yolox(image: Tensor, stem_channels: int, depth: int) -> list[Tensor]:
    """Ge et al., 2021. Its result has a row for each anchor: an undecoded box, its score and those of the classes."""
    x, scales = _conv(_focus(image), stem_channels, 3), []
    for blocks in (depth, 3 * depth, 3 * depth):
        x = _csp(_conv(x, 2 * x.channels, 3, stride=2), 2 * x.channels, blocks, residual=True)
        scales.append(x)
    width = 2 * x.channels
    narrow = _conv(_conv(x, width, 3, stride=2), width // 2, 1)
    x = _conv(narrow.join(*(narrow.max_pool(size) for size in (5, 9, 13))), width, 1)
    scales.append(_csp(x, width, depth, residual=False))
    levels = _pyramid(
        scales[1:], lambda x, width: _csp(x, width, depth, residual=False), lambda x, width: _conv(x, width, 1)
    )
    first, *others = (_yolox_head(level, levels[0].channels) for level in levels)
    anchors = first.join(*others, axis=2)
    samples, values, count = anchors.shape
    return [anchors.apply("Transpose", shape=(samples, count, values), perm=[0, 2, 1])]


def _conv(x: Tensor, channels: int, size: int, stride: int = 1) -> Tensor:
    return x.conv(channels, size, "silu", stride)


def _tower(x: Tensor, channels: int, first_size: int = 3) -> Tensor:
    return _conv(_conv(x, channels, first_size), channels, 3)


def _bottleneck(x: Tensor, first_size: int, *, residual: bool) -> Tensor:
    branch = _tower(x, x.channels, first_size)
    return x + branch if residual else branch


def _c2f(x: Tensor, channels: int, blocks: int, *, residual: bool) -> Tensor:
    """Half of the channels go through the blocks, and every block's result is kept."""
    both = _conv(x, channels, 1)
    kept = [both.take(1, 0, channels // 2), both.take(1, channels // 2, channels)]
    for _ in range(blocks):
        kept.append(_bottleneck(kept[-1], 3, residual=residual))
    return _conv(kept[0].join(*kept[1:]), channels, 1)


def _csp(x: Tensor, channels: int, blocks: int, *, residual: bool) -> Tensor:
    """Half of the channels go through the blocks, and only the last block's result is kept."""
    deep = _conv(x, channels // 2, 1)
    for _ in range(blocks):
        deep = _bottleneck(deep, 1, residual=residual)
    return _conv(deep.join(_conv(x, channels // 2, 1)), channels, 1)


def _pyramid(
    scales: Sequence[Tensor], mix: Callable[[Tensor, int], Tensor], lateral: Callable[[Tensor, int], Tensor]
) -> list[Tensor]:
    """From the coarsest scale to the finest, and back. `mix` and `lateral` are told the channels to make."""
    x, passed = scales[-1], []
    for finer in reversed(scales[:-1]):
        passed.append(lateral(x, finer.channels))
        x = mix(passed[-1].upsample().join(finer), finer.channels)
    levels = [x]
    for coarser in scales[1:]:
        x = mix(_conv(x, x.channels, 3, stride=2).join(passed.pop()), coarser.channels)
        levels.append(x)
    return levels


def _focus(image: Tensor) -> Tensor:
    """Each 2x2 block of pixels becomes one pixel."""
    _, _, rows, width = image.shape
    halves = [image.take(2, row, rows, 2) for row in (0, 1)]
    first, *others = (half.take(3, column, width, 2) for column in (0, 1) for half in halves)
    return first.join(*others)


def _yolox_head(level: Tensor, channels: int) -> Tensor:
    stem = _conv(level, channels, 1)
    located = _tower(stem, channels)
    box, score = located.conv(_BOX_SIDES, 1, None), located.conv(1, 1, "sigmoid")
    joined = box.join(score, _tower(stem, channels).conv(_CLASSES, 1, "sigmoid"))
    return joined.reshape(*joined.shape[:2], math.prod(joined.shape[2:]))
