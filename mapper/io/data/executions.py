"""A sized stream of the arrays that a model takes."""

from collections.abc import Callable, Iterator, Sequence, Set
from dataclasses import dataclass
from itertools import islice
from typing import Any, Protocol

from numpy.typing import NDArray

from mapper.errors import MapperError

Execution = tuple[NDArray[Any], ...]
"""One array for each of the model's inputs, in their order."""


class InputSpec(Protocol):
    """A model's input for one execution. `dtype` is numpy's name for its type."""

    @property
    def name(self) -> str: ...
    @property
    def shape(self) -> tuple[int, ...] | None: ...
    @property
    def dtype(self) -> str: ...
    @property
    def fixed_value(self) -> int | None: ...


@dataclass(frozen=True)
class Executions:
    """Can be iterated any number of times, and holds one execution in memory at a time."""

    count: int
    read: Callable[[], Iterator[Execution]]
    names: tuple[str, ...] = ()
    """For a folder of images: the path within it of each image."""

    def __len__(self) -> int:
        return self.count

    def __iter__(self) -> Iterator[Execution]:
        return islice(self.read(), self.count)

    def spread(self, count: int) -> "Executions":
        """At most `count` of the executions, evenly spaced: data is often sorted by class."""
        if count >= self.count:
            return self
        return self.only({index * self.count // count for index in range(count)})

    def only(self, chosen: Set[int]) -> "Executions":
        """Those with these indices, in order."""
        return Executions(len(chosen), lambda: (each for index, each in enumerate(self) if index in chosen))


def fixed_shape(spec: InputSpec) -> tuple[int, ...]:
    if spec.shape is None:
        raise MapperError(f"input {spec.name!r} has no fixed shape. Give it one with --input-shape.")
    return tuple(spec.shape)


def shape_text(shape: Sequence[int]) -> str:
    return "x".join(map(str, shape)) or "a scalar"


def check_fixed_value(spec: InputSpec, array: NDArray[Any]) -> None:
    if spec.fixed_value is not None and (others := array[array != spec.fixed_value]).size:
        raise MapperError(
            f"input {spec.name!r} holds {others.flat[0]}, but --input-value fixed it at {spec.fixed_value}. "
            "Give that, or compile again for this value."
        )
