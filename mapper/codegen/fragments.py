"""Where the pieces of a tensor lie, and which instruction wrote each."""

import bisect
from collections.abc import Iterator
from dataclasses import dataclass, field

from mapper.codegen.draft import Array
from snapshot_format.boxes import Box, overlap


@dataclass(slots=True, eq=False)
class Fragment:
    box: Box
    array: Array
    writer: int | None


@dataclass(slots=True)
class _Bands:
    tops: list[int] = field(default_factory=list)
    fragments: list[Fragment] = field(default_factory=list)
    tallest: int = 0


class Fragments:
    """Disjoint fragments, indexed by sample and row."""

    def __init__(self) -> None:
        self._by_samples: dict[tuple[int, int], _Bands] = {}

    def add(self, fragment: Fragment) -> None:
        n0, n1, h0, h1 = fragment.box[:4]
        bands = self._by_samples.get((n0, n1)) or self._by_samples.setdefault((n0, n1), _Bands())
        position = bisect.bisect_right(bands.tops, h0)
        bands.tops.insert(position, h0)
        bands.fragments.insert(position, fragment)
        bands.tallest = max(bands.tallest, h1 - h0)

    def within(self, box: Box) -> Iterator[tuple[Fragment, Box]]:
        """Each fragment that meets `box`, with what they share."""
        for (n0, n1), bands in self._by_samples.items():
            if n0 < box.n1 and box.n0 < n1:
                first = bisect.bisect_right(bands.tops, box.h0 - bands.tallest)
                for fragment in bands.fragments[first : bisect.bisect_left(bands.tops, box.h1)]:
                    if shared := overlap(fragment.box, box):
                        yield fragment, shared
