"""Whether each read finds its bytes written, and nothing is overwritten while it may still be needed."""

import math
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterator
from typing import Final

from mapper.machine.checker.conflicts import Conflicts
from mapper.machine.checker.faults import Fault, buffer_fault, buffer_name, instruction_fault, instruction_name
from mapper.machine.checker.history import ALL_COLUMNS, NOBODY, Use, buffer_uses, last_writers, next_writers
from mapper.machine.checker.order import HappensBefore, TooTangledError
from snapshot_format.program import Access, DdrBuffer, L2Buffer, Program

_FEW_TRANSFERS: Final = 8


def hazard_faults(program: Program, conflicts: Conflicts) -> Iterator[Fault]:
    """Also notes in `conflicts` each pair of accesses that it finds must be ordered."""
    try:
        finder = _HazardFinder(program, conflicts)
        for buffer, uses in finder.uses.items():
            yield from finder.within(buffer, uses)
            yield from finder.between(buffer, uses)
        yield from finder.outputs()
    except TooTangledError:
        yield Fault("limit", "the program's accesses and dependencies are too tangled to check")


class _Owners:
    """Which buffer last took each byte of one memory tile or region."""

    def __init__(self) -> None:
        self._starts = [0]
        self._owners = [NOBODY]

    def take(self, low: int, high: int, owner: int) -> list[int]:
        """Gives a range to `owner`, and returns those who had it."""
        starts, owners = self._starts, self._owners
        first, last = bisect_left(starts, low), bisect_right(starts, high)
        before = owners[bisect_right(starts, low) - 1 : bisect_left(starts, high)]
        owners[first:last] = (owner, owners[last - 1])
        starts[first:last] = (low, high)
        return before


class _HazardFinder:
    def __init__(self, program: Program, conflicts: Conflicts) -> None:
        self.uses = buffer_uses(program)
        self._conflicts = conflicts
        self._program = program
        self._order = HappensBefore(program)
        self._memories: defaultdict[tuple[int, int], _Owners] = defaultdict(_Owners)
        self._last_kernels: dict[int, dict[int, int]] = {}
        self._last_transfers: dict[int, dict[int, set[int]]] = {}
        """By buffer, its transfers, each with the columns in which a later use is known to follow it."""

    def within(self, buffer: int, uses: list[Use]) -> Iterator[Fault]:
        """The races among the uses of one buffer."""
        program, precedes = self._program, self._order.precedes
        dims = program.buffers[buffer].dims
        transfers: dict[int, set[int]] = {use.instruction: set() for use in uses if use.column == ALL_COLUMNS}
        self._last_kernels[buffer] = {use.column: use.instruction for use in uses if use.column != ALL_COLUMNS}
        for use, writers in last_writers(dims, uses, self._order):
            index, _, writes, column = use
            self._conflicts.after_writers(use, writers)
            for writer in writers.difference(program.instructions[index].after):
                if writer == NOBODY:
                    if not writes:
                        what = "reads bytes of {} that nothing has written"
                        yield instruction_fault(program, "unwritten", index, what, buffer)
                elif not precedes(writer, index):
                    yield self._race(index, "overwrites" if writes else "reads", buffer, writer, "writes")
            for writer in (transfers.keys() & writers) - {index}:
                transfers[writer].add(column)
        self._last_transfers[buffer] = {index: seen for index, seen in transfers.items() if ALL_COLUMNS not in seen}
        for use, writers in next_writers(dims, uses, self._order):
            self._conflicts.before_writers(use, writers)
            for writer in writers:
                if writer != NOBODY and not precedes(use.instruction, writer):
                    yield self._race(writer, "overwrites", buffer, use.instruction, "reads")

    def between(self, index: int, uses: list[Use]) -> Iterator[Fault]:
        """Whether a buffer's addresses are free when it is first written. Buffers come by first use."""
        program, buffer = self._program, self._program.buffers[index]
        low = max(buffer.offset_bytes, 0)
        high = low + max(math.prod(buffer.dims), 1)
        if isinstance(buffer, L2Buffer):
            memories = [(column, buffer.memory_tile) for column in buffer.columns]
        else:
            memories = [(ALL_COLUMNS, buffer.region)]
        writers = [use.instruction for use in uses if use.writes and use.column == ALL_COLUMNS]
        writers += [use.instruction for use in uses if use.writes and use.column != ALL_COLUMNS][:1]
        last_uses: dict[int, int] = {}
        for memory in memories:
            here: dict[int, int] = {}
            for other in self._memories[memory].take(low, high, index):
                if other == NOBODY:
                    continue
                if isinstance(buffer, DdrBuffer) and program.regions[buffer.region].kind == "output":
                    what = f"shares bytes of an output with {buffer_name(program, other)}"
                    yield buffer_fault(program, "overlap", index, what)
                else:
                    self._add_last_uses(other, memory[0], here)
            if here:
                self._order.spend(len(here) * len(writers) // _FEW_TRANSFERS)
                self._conflicts.over_buffers(writers, max(memory[0], 0), here)
                last_uses |= here
        if not last_uses:
            return
        pair = next(((writer, writer) for writer in writers if writer in last_uses), None)
        if pair := pair or self._order.unordered_pair(last_uses, writers):
            user, writer = pair
            what = f"writes {{}} over {buffer_name(program, last_uses[user])}, "
            what += f"which {instruction_name(program, user)} may still be using"
            yield instruction_fault(program, "overlap", writer, what, index)

    def outputs(self) -> Iterator[Fault]:
        program = self._program
        written_bytes: defaultdict[int, int] = defaultdict(int)
        for index, uses in self.uses.items():
            buffer = program.buffers[index]
            if isinstance(buffer, DdrBuffer) and program.regions[buffer.region].kind == "output":
                host = Use(len(program.instructions), Access(index, (0, 0, 0, 0), buffer.dims), False, ALL_COLUMNS)
                *_, (_, writers) = last_writers(buffer.dims, [*uses, host], self._order)
                written_bytes[buffer.region] += 0 if NOBODY in writers else math.prod(buffer.dims)
        for index, region in enumerate(program.regions):
            if region.kind == "output" and written_bytes[index] < region.size_bytes:
                yield Fault("unwritten", f"output {region.port} of sample {region.sample} is not wholly written")

    def _add_last_uses(self, buffer: int, column: int, found: dict[int, int]) -> None:
        """Notes the instructions that, once ended, leave a buffer's copy in one column dead."""
        transfers, kernels = self._last_transfers[buffer], self._last_kernels[buffer]
        if len(transfers) > _FEW_TRANSFERS:
            self._order.spend(len(transfers) // _FEW_TRANSFERS)
        for index, followed in transfers.items():
            if column not in followed:
                found[index] = buffer
        record = self._program.buffers[buffer]
        if isinstance(record, L2Buffer) and len(record.columns) == 1:
            # The neighbours' kernels read this copy too.
            found.update(dict.fromkeys(kernels.values(), buffer))
        elif column in kernels:
            found[kernels[column]] = buffer

    def _race(self, index: int, verb: str, buffer: int, other: int, other_verb: str) -> Fault:
        what = f"{verb} {{}} without waiting for {instruction_name(self._program, other)}, which {other_verb} it"
        return instruction_fault(self._program, "race", index, what, buffer)
