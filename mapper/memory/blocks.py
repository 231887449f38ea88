"""The allocator's input and its result."""

from dataclasses import dataclass
from typing import NamedTuple


class Block(NamedTuple):
    """Live over the steps [first, last), at one address on each lane of the bit mask `lanes`.

    Two blocks conflict if they are live together and share a lane.
    """

    first: int
    last: int
    size_bytes: int
    lanes: int = 1
    bank: int | None = None
    """The one that it prefers."""


@dataclass(frozen=True)
class Packing:
    places: tuple[tuple[int, int] | None, ...]
    """Each block's bank and offset in bytes, or None if it did not fit."""
    peak_bytes: int
    """The highest byte used in each bank, summed over the banks."""

    @property
    def fits(self) -> bool:
        return None not in self.places
