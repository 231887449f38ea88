"""What a Move does, and which Moves and Concats addressing can stand in for."""

from typing import Any, Final

import numpy as np
from numpy.typing import NDArray

from snapshot_format.numbers import Shape
from snapshot_format.operators import Move

MAX_CONCAT_OPERANDS: Final = 32


def natural_steps(shape: Shape) -> tuple[int, int, int]:
    return shape[1] * shape[2], shape[2], 1


def slice_start(move: Move, source: Shape) -> tuple[int, int, int] | None:
    """Where the block starts, if the Move only cuts a block out of its input."""
    pixel, channel = divmod(move.first, source[2])
    start = (pixel // source[1], pixel % source[1], channel)
    for digits, natural, first, length in zip(move.digits, natural_steps(source), start, source, strict=True):
        if len(digits) != 1 or digits[0][1] != natural or first + digits[0][0] > length:
            return None
    return start


def moved(move: Move, values: NDArray[Any]) -> NDArray[Any]:
    offsets = []
    for digits in move.digits:
        along = np.zeros(1, np.int64)
        for extent, step in digits:
            along = (along[:, None] + np.arange(extent) * step).ravel()
        offsets.append(along)
    rows, width, channels = offsets
    return values.ravel()[move.first + rows[:, None, None] + width[:, None] + channels]
