"""A packing built from the bottom up: the state of the search, and the moves from it."""

from dataclasses import dataclass, replace
from typing import Final, NamedTuple

import numpy as np
from numpy.typing import NDArray

from mapper.memory.sections import Numbers, Sections, section_mask

PLACED: Final = 1 << 60


class Valley(NamedTuple):
    """Level sections, with higher ones on each side that a block reaches across to."""

    first: int
    last: int
    floor: int
    rim: int
    """The lower side, or the end of the bank."""
    cause: int
    """As a mask, its sections and those sides."""


@dataclass(frozen=True, slots=True)
class Skyline:
    """Banks lie one above another. Every block rests on another or on the bottom of a bank."""

    sections: Sections
    bank_units: int
    capacity: int
    floors: Numbers
    """By section: everything below is taken or given up."""
    loads: Numbers
    """By section: the sizes still to place."""
    lowest: Numbers
    """By block: the lowest address left to it, or PLACED."""
    supports: Numbers
    """By block: the top of the highest block under it, which is its address once it is placed."""

    def overflow(self) -> tuple[int, int] | None:
        """A section whose blocks can no longer fit, and the mask of the sections to blame."""
        sections = self.sections
        tops = np.where(self.loads > 0, sections.least(self.lowest) + self.loads, 0)
        section = int(tops.argmax())
        if tops[section] <= self.capacity:
            return None
        blocks = sections.covers[section] & (self.lowest < PLACED)
        too_high = (self.floors > self.capacity - self.loads[section]).tolist()
        earliest, latest = sections.firsts[blocks].min(), sections.lasts[blocks].max() - 1
        left = next((each for each in range(section, earliest, -1) if too_high[each]), earliest)
        right = next((each for each in range(section, latest) if too_high[each]), latest)
        return section, section_mask(left, right + 1)

    def valleys(self) -> list[Valley]:
        sections, waiting = self.sections, self.lowest < PLACED
        ending = np.bincount(sections.lasts[waiting], sections.sizes[waiting], sections.count + 1)
        joined = self.loads > ending[1:]
        level = joined[:-1] & (self.floors[1:] == self.floors[:-1])
        floors, loads, joins = self.floors.tolist(), self.loads.tolist(), joined.tolist()
        found = []
        first, left = 0, PLACED
        for last in (*(np.flatnonzero(~level) + 1).tolist(), sections.count):
            floor = floors[first]
            right = floors[last] if joins[last - 1] else PLACED
            if loads[first] and left > floor < right:
                cause = section_mask(first - (left < PLACED), last + (right < PLACED))
                found.append(Valley(first, last, floor, min(left, right, self._bank_end(floor)), cause))
            first, left = last, floor if joins[last - 1] else PLACED
        return found

    def candidates(self, valley: Valley, section: int) -> Numbers:
        """The blocks that can rest on a valley's floor: those that cover `section`, if there are any."""
        resting = self._inside(valley) & (self.lowest == valley.floor)
        if valley.floor % self.bank_units:
            resting &= self.supports == valley.floor
        covering = np.flatnonzero(resting & self.sections.covers[section])
        return covering if covering.size else np.flatnonzero(resting)

    def with_block(self, block: int, ranks: Numbers) -> "Skyline":
        """With a candidate placed."""
        sections = self.sections
        floors, loads = self.floors.copy(), self.loads.copy()
        lowest, supports = self.lowest.copy(), self.supports.copy()
        span, neighbours = slice(sections.firsts[block], sections.lasts[block]), sections.neighbours[block]
        neighbours = neighbours[lowest[neighbours] < PLACED]
        top = lowest[block] + sections.sizes[block]
        floors[span] = top
        loads[span] -= sections.sizes[block]
        supports[block], lowest[block] = lowest[block], PLACED
        supports[neighbours] = np.maximum(supports[neighbours], top)
        self._lift(lowest, neighbours, top)
        same_span = sections.same_span[block]
        if same_span.size > 1 and top % self.bank_units:
            # Blocks of one span that touch could swap, so only one of their orders is tried.
            self._lift(lowest, same_span[(ranks[same_span] < ranks[block]) & (lowest[same_span] < PLACED)], top + 1)
        return Skyline(sections, self.bank_units, self.capacity, floors, loads, lowest, supports)

    def without_block(self, block: int) -> "Skyline":
        """With a candidate, and any just like it, bound to rest on something higher."""
        sections, lowest = self.sections, self.lowest.copy()
        neighbours, same_span = sections.neighbours[block], sections.same_span[block]
        next_support = (lowest[neighbours] + sections.sizes[neighbours]).min(initial=self._bank_end(lowest[block]))
        alike = (sections.sizes[same_span] == sections.sizes[block]) & (lowest[same_span] < PLACED)
        self._lift(lowest, same_span[alike], max(lowest[block] + 1, next_support))
        return replace(self, lowest=lowest)

    def filled(self, valley: Valley) -> "Skyline | None":
        """With a valley given up, unless a block could be dropped into it: that packing is tried elsewhere."""
        inside = np.flatnonzero(self._inside(valley))
        if valley.rim >= self.capacity or (self.sections.sizes[inside] <= valley.rim - valley.floor).any():
            return None
        floors, lowest = self.floors.copy(), self.lowest.copy()
        floors[valley.first : valley.last] = valley.rim
        self._lift(lowest, inside, valley.rim + (valley.rim % self.bank_units > 0))
        return replace(self, floors=floors, lowest=lowest)

    def _inside(self, valley: Valley) -> NDArray[np.bool_]:
        return (self.lowest < PLACED) & (self.sections.firsts >= valley.first) & (self.sections.lasts <= valley.last)

    def _bank_end(self, address: int) -> int:
        return (address // self.bank_units + 1) * self.bank_units

    def _lift(self, lowest: Numbers, blocks: Numbers, address: int) -> None:
        """Keeps blocks at `address` or above; those that would cross the end of its bank go to the next."""
        end = self._bank_end(address)
        starts = np.where(self.sections.sizes[blocks] > end - address, end, address)
        lowest[blocks] = np.maximum(lowest[blocks], starts)
