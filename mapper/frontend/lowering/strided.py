"""An ONNX value as a strided view of an NPU tensor. Reshaping, transposing and slicing one moves no data."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from snapshot_format.numbers import Shape
from snapshot_format.operators import Digits


@dataclass(frozen=True)
class Strided:
    """An element lies at `first` plus each digit of each index times its step, in the flat tensor."""

    tensor: str
    tensor_shape: Shape
    first: int
    axes: tuple[Digits, ...]
    """For each ONNX axis. They are `simplified`."""

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(length(digits) for digits in self.axes)

    @property
    def rank(self) -> int:
        return len(self.axes)

    @property
    def digits(self) -> Digits:
        return simplified(digit for digits in self.axes for digit in digits)

    @property
    def is_whole(self) -> bool:
        """It shows each element of its tensor once."""
        size = math.prod(self.tensor_shape)
        by_step = sorted(self.digits, key=lambda digit: -digit[1])
        return self.first == 0 and simplified(by_step) == simplified([(size, 1)])

    def transposed(self, order: Sequence[int]) -> "Strided":
        return replace(self, axes=tuple(self.axes[axis] for axis in order))

    def reshaped(self, shape: Sequence[int]) -> "Strided | None":
        """None where the new lengths cut across the digits."""
        axes = cut(self.digits, shape)
        return None if axes is None else replace(self, axes=axes)

    def with_rank(self, rank: int) -> "Strided":
        return replace(self, axes=((),) * (rank - self.rank) + self.axes)

    def broadcast(self, shape: Sequence[int]) -> "Strided":
        pairs = zip(self.with_rank(len(shape)).axes, shape, strict=True)
        return replace(self, axes=tuple(digits or simplified([(size, 0)]) for digits, size in pairs))

    def without_repeats(self) -> "Strided":
        """Broadcast axes, back at length 1."""
        return replace(self, axes=tuple(digits if any(step for _, step in digits) else () for digits in self.axes))

    def sliced(self, axis: int, indexes: range) -> "Strided | None":
        """None where the axis has several digits."""
        digits = self.axes[axis]
        if indexes == range(length(digits)):
            return self
        if len(digits) > 1:
            return None
        step = digits[0][1] if digits else 0
        axes = (*self.axes[:axis], simplified([(len(indexes), step * indexes.step)]), *self.axes[axis + 1 :])
        return replace(self, first=self.first + indexes.start * step, axes=axes)


def length(digits: Digits) -> int:
    return math.prod(extent for extent, _ in digits)


def simplified(digits: Iterable[tuple[int, int]]) -> Digits:
    """Drops digits of extent 1, and joins neighbours that count on from one another."""
    kept: list[tuple[int, int]] = []
    for extent, step in digits:
        if kept and kept[-1][1] == extent * step:
            kept[-1] = (kept[-1][0] * extent, step)
        elif extent > 1:
            kept.append((extent, step))
    return tuple(kept)


def cut(digits: Digits, lengths: Sequence[int]) -> tuple[Digits, ...] | None:
    """One index as several of these lengths, most significant first."""
    left = list(reversed(digits))
    parts = []
    for wanted in lengths:
        part = []
        while wanted > 1:
            extent, step = left.pop()
            if wanted % extent == 0:
                part.append((extent, step))
                wanted //= extent
            elif extent % wanted == 0:
                part.append((wanted, step * (extent // wanted)))
                left.append((extent // wanted, step))
                wanted = 1
            else:
                return None
        parts.append(tuple(part))
    return tuple(parts)


def digits_through(offsets: Sequence[int]) -> Digits | None:
    """Digits that count through exactly these offsets, taken from the first."""
    if len(offsets) == 1:
        return ()
    step = offsets[1] - offsets[0]
    run = next((i for i, offset in enumerate(offsets) if offset != offsets[0] + i * step), len(offsets))
    if len(offsets) % run or any(offset != offsets[i - i % run] + i % run * step for i, offset in enumerate(offsets)):
        return None
    outer = digits_through(offsets[::run])
    return None if outer is None else (*outer, (run, step))
