"""Operators that only rearrange one tensor."""

import itertools
from typing import Final

import numpy as np

from mapper.frontend.lowering.builder import Builder
from mapper.frontend.lowering.rule import limit, rule, single_output
from mapper.frontend.lowering.strided import Strided
from mapper.frontend.model import Node

_ADDRESSING: Final = "Addressing. A chain of these costs at most a move, when a consumer needs another layout"


@rule("Reshape", "Flatten", "Squeeze", "Unsqueeze", "Identity", "Cast", becomes=_ADDRESSING, computes=False)
def _reshape(builder: Builder, node: Node) -> Strided:
    view = builder.view(node.input(0))
    return view if view.shape == node.output.shape else builder.reshape(view, node.output.shape)


@limit("training_mode must be off")
def _not_training(node: Node) -> str | None:
    return "it is on" if any(node.argument("training_mode", 2) or ()) else None


@rule("Dropout", becomes="Nothing", limits=[_not_training, single_output], computes=False)
def _dropout(builder: Builder, node: Node) -> Strided:
    return builder.view(node.input(0))


@rule("Transpose", becomes=_ADDRESSING, computes=False)
def _transpose(builder: Builder, node: Node) -> Strided:
    return builder.view(node.input(0)).transposed(node.permutation())


@rule("Expand", becomes=_ADDRESSING, computes=False)
def _expand(builder: Builder, node: Node) -> Strided:
    return builder.view(node.input(0)).broadcast(node.output.shape)


@rule("Tile", becomes=_ADDRESSING, computes=False)
def _tile(builder: Builder, node: Node) -> Strided:
    shape, repeats = node.input(0).shape, node.argument("repeats", 1) or []
    spread = builder.reshape(builder.view(node.input(0)), [each for size in shape for each in (1, size)])
    repeated = spread.broadcast([each for pair in zip(repeats, shape, strict=True) for each in pair])
    return builder.reshape(repeated, node.output.shape)


@rule("Slice", becomes=_ADDRESSING, computes=False)
def _slice(builder: Builder, node: Node) -> Strided:
    view = builder.view(node.input(0))
    starts = node.argument("starts", 1) or []
    axes = node.axes(3) or range(len(starts))
    for axis, start, step in zip(axes, starts, node.argument("steps", 4) or [1] * len(starts), strict=True):
        size, count = node.input(0).shape[axis], node.output.shape[axis]
        first = min(max(start + size if start < 0 else start, 0), size - 1)
        step = step if count > 1 else 1
        view = builder.slice(view, axis, range(first, first + count * step, step))
    return view


@rule("Split", becomes=_ADDRESSING, computes=False)
def _split(builder: Builder, node: Node) -> list[Strided]:
    view, axis = builder.view(node.input(0)), node.axis(0)
    edges = [0, *np.cumsum([output.shape[axis] for output in node.outputs]).tolist()]
    return [builder.slice(view, axis, range(start, stop)) for start, stop in itertools.pairwise(edges)]


@rule("DepthToSpace", becomes=_ADDRESSING, computes=False)
def _depth_to_space(builder: Builder, node: Node) -> Strided:
    images, _, rows, width = node.input(0).shape
    block, channels = node.attribute("blocksize"), node.output.shape[1]
    if node.attribute("mode", "DCR") == "DCR":
        shape, order = (images, block, block, channels, rows, width), (0, 3, 4, 1, 5, 2)
    else:
        shape, order = (images, channels, block, block, rows, width), (0, 1, 4, 2, 5, 3)
    return builder.reshape(builder.reshape(builder.view(node.input(0)), shape).transposed(order), node.output.shape)


@rule("SpaceToDepth", becomes=_ADDRESSING, computes=False)
def _space_to_depth(builder: Builder, node: Node) -> Strided:
    images, channels, rows, width = node.input(0).shape
    block = node.attribute("blocksize")
    blocks = builder.reshape(
        builder.view(node.input(0)), (images, channels, rows // block, block, width // block, block)
    )
    order = (0, 3, 5, 1, 2, 4) if node.attribute("mode", "DCR") == "DCR" else (0, 1, 3, 5, 2, 4)
    return builder.reshape(blocks.transposed(order), node.output.shape)
