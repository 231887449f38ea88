"""The accesses that must have ended before each read or write begins, worked out once for one unit."""

from collections import defaultdict
from collections.abc import Iterable

from mapper.machine.checker.history import ALL_COLUMNS, NOBODY, Use
from snapshot_format.program import Kernel, L2Buffer, Program, Transfer


class Conflicts:
    """An access is a number: a transfer's reading or writing of one column's copy, or a whole kernel call.

    DDR counts as the unit's first column. Adding a unit's first column to an access gives that unit's.
    """

    def __init__(self, program: Program) -> None:
        self.reads: defaultdict[tuple[int, int], set[int]] = defaultdict(set)
        """By instruction and the buffer that it reads."""
        self.writes: defaultdict[tuple[int, int], set[int]] = defaultdict(set)
        """By instruction and the column that it writes."""
        self._program = program
        self._columns = program.units * program.unit_columns

    def access(self, instruction: int, writes: bool, column: int) -> int:
        record = self._program.instructions[instruction]
        if isinstance(record, Kernel):
            return 2 * instruction * self._columns + record.column
        return (2 * instruction + writes) * self._columns + column

    def instruction_of(self, access: int) -> int:
        return access // (2 * self._columns)

    def after_writers(self, use: Use, writers: Iterable[int]) -> None:
        for writer in writers:
            for column in self._copies(use) if writer != NOBODY else ():
                if use.writes:
                    self.writes[use.instruction, column].add(self.access(writer, True, column))
                else:
                    self.reads[use.instruction, use.access.buffer].add(self.access(writer, True, column))

    def before_writers(self, read: Use, writers: Iterable[int]) -> None:
        for writer in writers:
            if writer not in (NOBODY, read.instruction):
                for column in self._copies(read):
                    self.writes[writer, column].add(self.access(read.instruction, False, column))

    def over_buffers(self, writers: Iterable[int], column: int, last_uses: dict[int, int]) -> None:
        """`last_uses` holds instructions, each with the buffer that it uses and `writers` replace."""
        instructions, earlier = self._program.instructions, []
        for user, buffer in last_uses.items():
            record = instructions[user]
            earlier.append(self.access(user, isinstance(record, Transfer) and record.target.buffer == buffer, column))
        for writer in writers:
            self.writes[writer, column].update(earlier)

    def _copies(self, use: Use) -> tuple[int, ...]:
        buffer = self._program.buffers[use.access.buffer]
        if not isinstance(buffer, L2Buffer):
            return (0,)
        return buffer.columns if use.column == ALL_COLUMNS or len(buffer.columns) == 1 else (use.column,)
