"""What a kernel is given. Kernels work out for themselves what to read, so they test the footprints."""

from collections.abc import Sequence
from typing import Final, NamedTuple

import numpy as np

from mapper.target.arithmetic import Array, storage_dtype
from snapshot_format.boxes import Box, overlap
from snapshot_format.errors import SnapshotError
from snapshot_format.layer import StageSpec, TensorSpec
from snapshot_format.numbers import Shape

MAX_WORKING_ELEMENTS: Final = 1 << 27
"""Hundreds of times what a column's L2 holds."""

Span = tuple[int, int]


def require_room(elements: int) -> None:
    if elements > MAX_WORKING_ELEMENTS:
        raise SnapshotError(f"it works on {elements} elements at once, and the limit is {MAX_WORKING_ELEMENTS}")


def spans_of(box: Box) -> tuple[Span, Span, Span]:
    return (box.h0, box.h1), (box.w0, box.w1), (box.c0, box.c1)


class KernelOperand(NamedTuple):
    """A tensor, of which only some disjoint boxes are at hand."""

    tensor: TensorSpec
    pieces: Sequence[tuple[Box, Array]]

    def read(self, output: Box, rows: Span, width: Span, channels: Span) -> Array:
        """The codes in these spans, for the samples of `output`. It may be a view of L2: never write it."""
        samples = (0, 1) if self.tensor.constant else (output.n0, output.n1)
        wanted = Box(*samples, *rows, *width, *channels)
        found = []
        for box, codes in self.pieces:
            if (common := overlap(box, wanted)) is not None:
                if common == wanted:
                    return codes[_within(common, box)]
                found.append((common, codes[_within(common, box)]))
        if sum(common.volume for common, _ in found) != wanted.volume:
            raise SnapshotError(f"the parts of an operand do not cover {wanted} exactly once")
        require_room(wanted.volume)
        joined = np.zeros(wanted.extent, storage_dtype(self.tensor.type))
        for common, codes in found:
            joined[_within(common, wanted)] = codes
        return joined


def _within(inner: Box, outer: Box) -> tuple[slice, ...]:
    n0, n1, h0, h1, w0, w1, c0, c1 = inner
    sample, _, row, _, width, _, channel, _ = outer
    return (
        slice(n0 - sample, n1 - sample),
        slice(h0 - row, h1 - row),
        slice(w0 - width, w1 - width),
        slice(c0 - channel, c1 - channel),
    )


class KernelCall(NamedTuple):
    """One stage on one box. A kernel returns the result's codes, in a shape that broadcasts to the box."""

    stage: StageSpec
    shape: Shape
    box: Box
    """Holds no padding channels."""
    operands: Sequence[KernelOperand]
    constants: Array
    """A Conv's records for the box's channels, or a Lookup's table."""

    @property
    def integer(self) -> bool:
        return self.stage.arithmetic == "integer"
