"""How much one layer may have to read at once, so that its smallest tile fits a memory tile of any target."""

from collections.abc import Collection
from typing import Final

from snapshot_format.numbers import CHANNEL_GROUP, CHANNELS, Shape

MAX_REDUCED_PIXELS: Final = 8192
"""Of a reduction, which can work on one group of channels at a time."""
MAX_NORMALIZED_ELEMENTS: Final = MAX_REDUCED_PIXELS * CHANNEL_GROUP
MAX_SUM_TERMS: Final = 26624
"""Of one output of a convolution or matmul, whose weights come a group of outputs at a time."""
MAX_FOOTPRINT_ELEMENTS: Final = 160 * 1024
"""Of the box of input that one output's window spans, which for a dilated window is mostly gaps."""


def normalizes_at_once(shape: Shape, axes: Collection[int]) -> bool:
    """Whether a Softmax or Normalize over these axes is small enough to be one layer."""
    elements = 1 if CHANNELS in axes else CHANNEL_GROUP
    for axis in axes:
        elements *= max(shape[axis], CHANNEL_GROUP) if axis == CHANNELS else shape[axis]
    return elements <= MAX_NORMALIZED_ELEMENTS
