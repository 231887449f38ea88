"""A matrix that the model stores as codes of a few bits, with a scale and a zero point for each block of them."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Final

import numpy as np
from numpy.typing import NDArray

from snapshot_format.numbers import ceil_div
from snapshot_format.operators import WeightBlocks

CODE_BITS: Final = {"int2": 2, "uint2": 2, "int4": 4, "uint4": 4, "int8": 8, "uint8": 8}


@dataclass(frozen=True, eq=False)
class BlockCodes:
    """Each row of `values` is cut into blocks of `size`. Scales and zero points are (rows, blocks)."""

    values: NDArray[np.uint8]
    scales: NDArray[np.float32]
    zero_points: NDArray[np.float32]
    bits: Any
    size: int
    axis: int = 1
    """The axis of the model's matrix along which the blocks run."""

    def transposed(self) -> "BlockCodes":
        return replace(self, axis=1 - self.axis)

    def runs_along(self, arrange: Callable[[NDArray[Any]], NDArray[Any]]) -> bool:
        """Whether the blocks run along the rows of the matrix that `arrange` makes."""
        places = np.broadcast_to(np.arange(self.values.shape[1]), self.values.shape)
        arranged = arrange(places if self.axis else places.T)
        return arranged.shape == places.shape and np.array_equal(arranged[0], places[0])

    def storage(self) -> WeightBlocks:
        if (self.zero_points == 1 << (self.bits - 1)).all():
            return WeightBlocks(self.bits, self.size)
        are_bytes = np.array_equal(self.zero_points, np.clip(np.rint(self.zero_points), 0, 255))
        return WeightBlocks(self.bits, self.size, "uint8" if are_bytes else "bf16")


def of_packed_bytes(
    codes: NDArray[Any],
    scales: NDArray[Any],
    zero_points: NDArray[Any] | None,
    rows: int,
    columns: int,
    size: int,
    bits: int,
) -> BlockCodes:
    """MatMulNBits's form. Each row starts on a byte, which holds its first code in the lowest bits."""

    def unpacked(packed: NDArray[Any]) -> NDArray[np.uint8]:
        parts = [(packed.reshape(rows, -1) >> shift) & (2**bits - 1) for shift in range(0, 8, bits)]
        return np.stack(parts, axis=-1).reshape(rows, -1)

    scales = scales.reshape(rows, -1).astype(np.float32, copy=False)
    if zero_points is None:
        zero_points = np.broadcast_to(np.float32(2 ** (bits - 1)), scales.shape)
    elif zero_points.dtype == np.uint8:
        zero_points = unpacked(zero_points)[:, : scales.shape[1]]
    zero_points = zero_points.reshape(scales.shape).astype(np.float32, copy=False)
    return BlockCodes(unpacked(codes)[:, :columns], scales, zero_points, bits, size)


def of_quantized_matrix(
    codes: NDArray[Any], scales: NDArray[Any], zero_points: NDArray[Any] | None, axis: int, size: int
) -> BlockCodes | None:
    """DequantizeLinear's form, if it has blocks or under 8 bits. With no `size`, each index of `axis` has a scale."""
    bits = CODE_BITS.get(codes.dtype.name)
    if bits is None or codes.ndim != 2 or not codes.size or (bits == 8 and not size):
        return None
    if zero_points is None:
        zero_points = np.zeros(scales.shape)
    if size:
        scales, zero_points = (each if axis else each.T for each in (scales, zero_points))
    else:
        axis = 1 - axis if scales.size > 1 else 0
        scales, zero_points = scales.reshape(-1, 1), zero_points.reshape(-1, 1)
    shift = 0 if codes.dtype.name.startswith("u") else 2 ** (bits - 1)
    values = np.ascontiguousarray((codes if axis else codes.T).astype(np.int16) + shift, np.uint8)
    size = min(size or values.shape[1], values.shape[1])
    shape = (len(values), ceil_div(values.shape[1], size))
    scales, zero_points = (np.broadcast_to(each.astype(np.float32), shape) for each in (scales, zero_points))
    return BlockCodes(values, scales, zero_points + shift, bits, size, axis)
