"""How a model's tensor becomes the NPU's (rows, width, channels), and how that lies in DDR."""

from typing import Literal

from snapshot_format.numbers import CHANNELS, WORD_BYTES, Shape
from snapshot_format.record import Natural, Positive, Record

NativeFormat = Literal["NHWC4", "NHWC8", "NC8HW8"]
"""NHWC4 and NHWC8 are (rows, width, padded channels); NC8HW8 is (channels / 8, rows, width, 8)."""


def native_format(shape: Shape, nhwc: bool = True) -> NativeFormat:
    if shape[CHANNELS] <= WORD_BYTES:
        return "NHWC4"
    return "NHWC8" if nhwc else "NC8HW8"


class HostLayout(Record, frozen=True):
    """The NPU's tensor is `value.reshape(dims).transpose(order).reshape(rows, width, channels)`."""

    dims: tuple[Positive, ...]
    order: tuple[Natural, ...]

    @property
    def reorders(self) -> bool:
        moving = [axis for axis in self.order if self.dims[axis] > 1]
        return moving != sorted(moving)
