"""A packing problem in whole alignment units, with the banks laid along one line of addresses."""

from collections import deque
from collections.abc import Iterator, Sequence
from typing import Final

from mapper.memory.blocks import Block

UNPLACED: Final = -1
REMEMBERED_BLOCKS: Final = 6

Gap = tuple[int, int]


class Space:
    """A separator of one unit follows each bank, so that no gap spans two."""

    def __init__(self, blocks: Sequence[Block], banks: int, bank_units: int, unit_bytes: int) -> None:
        self.blocks = blocks
        self.banks = banks
        self.bank_units = bank_units
        self.sizes = [-(-block.size_bytes // unit_bytes) for block in blocks]
        self.separators = [
            (end - 1, end) for end in range(bank_units + 1, banks * (bank_units + 1) + 1, bank_units + 1)
        ]
        self.by_start = sorted(range(len(blocks)), key=lambda index: blocks[index].first)
        self.conflicts: list[list[int]] = [[] for _ in blocks]
        self.predecessors: list[list[int]] = [[] for _ in blocks]
        """For each block, those on its lanes that ended last before it began."""
        self._sweep()

    def _sweep(self) -> None:
        blocks, conflicts = self.blocks, self.conflicts
        live: dict[int, dict[int, None]] = {block.lanes: {} for block in blocks}
        ended: dict[int, deque[int]] = {lanes: deque(maxlen=REMEMBERED_BLOCKS) for lanes in live}
        sharing = {lanes: [(live[other], ended[other]) for other in live if other & lanes] for lanes in live}
        starting = [index for index in self.by_start if blocks[index].first < blocks[index].last and self.sizes[index]]
        ending = deque(sorted(starting, key=lambda index: blocks[index].last))
        for index in starting:
            first, lanes = blocks[index].first, blocks[index].lanes
            while blocks[ending[0]].last <= first:
                gone = ending.popleft()
                del live[blocks[gone].lanes][gone]
                ended[blocks[gone].lanes].append(gone)
            for others, recent in sharing[lanes]:
                conflicts[index].extend(others)
                self.predecessors[index].extend(recent)
            for other in conflicts[index]:
                conflicts[other].append(index)
            live[lanes][index] = None

    def gaps(self, index: int, addresses: list[int]) -> list[Gap]:
        """The free ranges that could hold a block, lowest first."""
        sizes = self.sizes
        taken = [(low, low + sizes[other]) for other in self.conflicts[index] if (low := addresses[other]) >= 0]
        taken += self.separators
        taken.sort()
        found = []
        size, cursor = sizes[index], 0
        for low, high in taken:
            if low - cursor >= size:
                found.append((cursor, low))
            if high > cursor:
                cursor = high
        return found

    def preferred(self, index: int, gaps: list[Gap]) -> list[Gap]:
        """Those in the block's own bank, if there are any."""
        return [gap for gap in gaps if gap[0] // (self.bank_units + 1) == self.blocks[index].bank] or gaps

    def groups(self, members: Sequence[int]) -> Iterator[list[int]]:
        """The sets of blocks, linked by conflicts, that hold `members`."""
        seen = set()
        for member in members:
            if member in seen:
                continue
            seen.add(member)
            group = [member]
            for index in group:
                group += [other for other in self.conflicts[index] if other not in seen]
                seen.update(self.conflicts[index])
            yield sorted(group)

    def overloaded(self) -> set[int]:
        """Blocks to leave out so that no lane ever holds more than the banks do."""
        blocks, sizes, capacity = self.blocks, self.sizes, self.banks * self.bank_units
        dropped = {index for index, size in enumerate(sizes) if size > self.bank_units}
        seen = set()
        for index in self.by_start:
            seen.add(index)
            live = [other for other in self.conflicts[index] if other in seen and other not in dropped]
            lanes = blocks[index].lanes
            while lanes and index not in dropped and sizes[index] + sum(sizes[other] for other in live) > capacity:
                lane = lanes & -lanes
                present = [index, *(other for other in live if blocks[other].lanes & lane)]
                if sum(sizes[other] for other in present) <= capacity:
                    lanes -= lane
                    continue
                victim = max(present, key=lambda other: sizes[other] * (blocks[other].last - blocks[index].first))
                dropped.add(victim)
                live = [other for other in live if other != victim]
        return dropped
