"""Blocks on a timeline that is cut down to the moments which matter."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from mapper.memory.blocks import Block

Numbers = NDArray[np.int64]


class Sections:
    """A section is a moment at which the live blocks are not all live at some fuller one.

    Block i covers the sections [firsts[i], lasts[i]). Lanes are ignored.
    """

    def __init__(self, blocks: Sequence[Block], sizes: Sequence[int]) -> None:
        starts, ends = (np.array(steps) for steps in zip(*(block[:2] for block in blocks), strict=True))
        distinct = np.unique(starts)
        # The last start before each end.
        moments = np.unique(distinct[np.searchsorted(distinct, ends) - 1])
        self.count = len(moments)
        self.firsts: Numbers = np.searchsorted(moments, starts)
        self.lasts: Numbers = np.searchsorted(moments, ends)
        self.sizes: Numbers = np.array(sizes)
        each = np.arange(self.count)[:, None]
        self.covers: NDArray[np.bool_] = (self.firsts <= each) & (each < self.lasts)
        """By section, then block."""
        self.loads: Numbers = self.covers @ self.sizes
        sections, self._members = np.nonzero(self.covers)
        self._section_starts = np.searchsorted(sections, np.arange(self.count))
        meets = (self.firsts[:, None] < self.lasts) & (self.firsts < self.lasts[:, None])
        np.fill_diagonal(meets, False)
        self.neighbours = [np.flatnonzero(row) for row in meets]
        self.same_span = [
            np.flatnonzero((self.firsts == first) & (self.lasts == last))
            for first, last in zip(self.firsts, self.lasts, strict=True)
        ]
        """For each block, all that cover the same sections, itself included."""

    def least(self, values: Numbers) -> Numbers:
        """For each section, the least of its blocks' values."""
        return np.minimum.reduceat(values[self._members], self._section_starts)


def section_mask(first: int, last: int) -> int:
    return (1 << int(last)) - (1 << int(first))
