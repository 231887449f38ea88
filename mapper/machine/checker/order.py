"""Which instructions are certain to end before which others start."""

from collections import deque
from collections.abc import Collection, Sequence
from typing import Final

import numpy as np
from numpy.typing import NDArray

from snapshot_format.program import Kernel, Program

_SEARCH_STEPS_AN_INSTRUCTION: Final = 1000

Clock = NDArray[np.int32]


class TooTangledError(Exception):
    """Judging the program would take far more work than its size warrants."""


class Order:
    """An instruction's clock holds, for each column, the last kernel there that precedes it.

    That answers for a kernel at once. From a transfer we search forward, through transfers only.
    """

    def __init__(self, program: Program) -> None:
        instructions = program.instructions
        self._after = [instruction.after for instruction in instructions]
        self._columns = [-1] * len(instructions)
        self._followers: list[list[int]] = [[] for _ in instructions]
        self._clocks: list[Clock] = []
        self._steps_left = _SEARCH_STEPS_AN_INSTRUCTION * len(instructions)
        start = np.full(program.unit_columns, -1, np.int32)
        column_clocks = [start] * program.unit_columns
        clocks, followers = self._clocks, self._followers
        for index, instruction in enumerate(instructions):
            # A kernel outside the unit, or a wait for a later instruction, is reported elsewhere.
            column = instruction.column if isinstance(instruction, Kernel) else -1
            in_column = 0 <= column < program.unit_columns
            clock = column_clocks[column].copy() if in_column else start
            for earlier in instruction.after:
                if earlier < index:
                    followers[earlier].append(index)
                    if clocks[earlier] is not start:
                        clock = clocks[earlier] if clock is start else np.maximum(clock, clocks[earlier])
            if in_column:
                clock[column] = index
                column_clocks[column] = clock
                self._columns[index] = column
            clocks.append(clock)

    def precedes(self, first: int, second: int) -> bool:
        """Whether `second` is `first`, or cannot start until it has ended."""
        if self._columns[first] >= 0:
            return bool(self._clocks[second][self._columns[first]] >= first)
        return first == second or first in self._after[second] or self._reaches(first, self._clocks[second], second)

    def unordered_pair(self, firsts: Collection[int], seconds: Sequence[int]) -> tuple[int, int] | None:
        """Any first that does not precede some second."""
        if len(seconds) > 1 and len(firsts) > 1:
            common = np.minimum.reduce([self._clocks[second] for second in seconds])
            earliest = min(seconds)
            firsts = [first for first in firsts if not self._reaches(first, common, earliest, exact=False)]
        for second in seconds:
            direct = set(self._after[second]) if len(firsts) > 1 else ()
            self.spend(len(firsts))
            for first in firsts:
                if first not in direct and not self.precedes(first, second):
                    return first, second
        return None

    def spend(self, steps: int) -> None:
        self._steps_left -= steps
        if self._steps_left < 0:
            raise TooTangledError

    def _reaches(self, first: int, clock: Clock, goal: int, *, exact: bool = True) -> bool:
        """Whether `first` leads to a kernel that `clock` has passed or, if `exact`, to `goal` itself."""
        if self._columns[first] >= 0:
            return bool(clock[self._columns[first]] >= first)
        seen = {first}
        waiting = deque(seen)
        while waiting:
            followers = self._followers[waiting.popleft()]
            self.spend(1 + len(followers) // 8)
            for follower in followers:
                if follower > goal:
                    break
                column = self._columns[follower]
                if (exact and follower == goal) or (column >= 0 and clock[column] >= follower):
                    return True
                if column < 0 and follower not in seen:
                    seen.add(follower)
                    waiting.append(follower)
        return False
