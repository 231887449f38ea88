"""CumSum."""

import math
from typing import Final

import numpy as np

from mapper.frontend.lowering.builder import Builder, literal
from mapper.frontend.lowering.filters import Filters
from mapper.frontend.lowering.rule import limit, rule
from mapper.frontend.lowering.rules.arithmetic import elementwise
from mapper.frontend.lowering.rules.joining import padded
from mapper.frontend.lowering.rules.matmul import dense
from mapper.frontend.lowering.rules.reduction import reduce
from mapper.frontend.lowering.strided import Strided
from mapper.frontend.model import Node
from snapshot_format.numbers import ceil_div

_MAX_BLOCK: Final = 512


def _running_sum(builder: Builder, view: Strided, axis: int, exclusive: bool, reverse: bool) -> Strided:
    size = view.shape[axis]
    if size <= _MAX_BLOCK:
        triangle = np.tri(size, k=-exclusive)
        return dense(builder, view, axis, Filters(literal(triangle.T if reverse else triangle), np.asarray), size)
    root = min(math.isqrt(size), _MAX_BLOCK)
    block = next((each for each in range(root, _MAX_BLOCK + 1) if size % each == 0), root)
    count, before, after = ceil_div(size, block), view.shape[:axis], view.shape[axis + 1 :]
    blocks = builder.reshape(padded(builder, view, axis, 0, count * block - size), (*before, count, block, *after))
    earlier = _running_sum(builder, reduce(builder, blocks, "sum", [axis + 1]), axis, True, reverse)
    sums = elementwise(builder, "add", _running_sum(builder, blocks, axis + 1, exclusive, reverse), earlier)
    return builder.slice(builder.reshape(sums, (*before, count * block, *after)), axis, range(size))


@limit("the axis must be one of the input's")
def _one_axis(node: Node) -> str | None:
    axis, rank = node.input(1).values, node.input(0).rank
    return None if axis.size == 1 and -rank <= axis.item() < rank else f"it is {axis.tolist()}"


@rule(
    "CumSum",
    becomes="A convolution with a triangle of ones; along a long axis, in blocks and then over them",
    limits=[_one_axis],
)
def _cumulative_sum(builder: Builder, node: Node) -> Strided:
    view, exclusive, reverse = builder.view(node.input(0)), node.attribute("exclusive"), node.attribute("reverse")
    return _running_sum(builder, view, int(node.input(1).values.item()) % view.rank, bool(exclusive), bool(reverse))
