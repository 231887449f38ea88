"""Number types, and how a tensor's channels are padded in memory."""

from typing import Final, Literal

from snapshot_format.record import Positive, PositiveFloat, Record, Signed

DType = Literal["int8", "uint8", "int16", "int32", "bf16", "float32"]
Shape = tuple[Positive, Positive, Positive]
"""Rows, width and channels of one sample, before padding."""

ROWS: Final = 0
WIDTH: Final = 1
CHANNELS: Final = 2
Axis = Literal[0, 1, 2]

WORD_BYTES: Final = 4
CHANNEL_GROUP: Final = 8

ELEMENT_BYTES: Final = {"int8": 1, "uint8": 1, "int16": 2, "int32": 4, "bf16": 2, "float32": 4}
INTEGER_RANGES: Final = {
    "int8": (-128, 127),
    "uint8": (0, 255),
    "int16": (-(1 << 15), (1 << 15) - 1),
    "int32": (-(1 << 31), (1 << 31) - 1),
}


class NumberType(Record, frozen=True):
    """An integer q stands for (q - zero_point) * scale; a float stands for itself.

    Feature maps are int8, uint8 or bf16. The wider types carry a result from one stage of a
    layer to the next, constant operands, and partial sums.
    """

    dtype: DType
    scale: PositiveFloat = 1.0
    zero_point: Signed = 0

    @property
    def element_bytes(self) -> int:
        return ELEMENT_BYTES[self.dtype]

    @property
    def is_integer(self) -> bool:
        return self.dtype in INTEGER_RANGES


FLOAT32: Final = NumberType("float32")
BF16: Final = NumberType("bf16")
PIXELS: Final = NumberType("uint8")


def ceil_div(value: int, divisor: int) -> int:
    return -(-value // divisor)


def round_up(value: int, multiple: int) -> int:
    return -(-value // multiple) * multiple


def padded_channels(channels: int) -> int:
    """Channels in memory: four for RGB and its like, else a multiple of eight."""
    return WORD_BYTES if channels <= WORD_BYTES else round_up(channels, CHANNEL_GROUP)
