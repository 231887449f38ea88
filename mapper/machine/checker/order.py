"""Which instructions are certain to end before which others start."""

from collections import deque
from collections.abc import Collection, Sequence
from typing import Final

import numpy as np

from snapshot_format.program import Kernel, Program

_SEARCH_STEPS_AN_INSTRUCTION: Final = 1000


class TooTangledError(Exception):
    """Judging the program would take far more work than its size warrants."""


class HappensBefore:
    """An instruction's clock holds, for each column, the last kernel there that precedes it.

    That answers for a kernel at once. From a transfer we search forward, through transfers only.
    """

    def __init__(self, program: Program) -> None:
        instructions = program.instructions
        self._after = [instruction.after for instruction in instructions]
        self._columns = [-1] * len(instructions)
        self._followers: list[list[int]] = [[] for _ in instructions]
        self._steps_left = _SEARCH_STEPS_AN_INSTRUCTION * len(instructions)
        self._clocks = np.full((len(instructions), program.unit_columns), -1, np.int32)
        clocks, columns, followers = self._clocks, self._columns, self._followers
        last_kernels: dict[int, int] = {}
        previous: tuple[int, ...] = ()
        for index, instruction in enumerate(instructions):
            after = instruction.after
            # A wait for a later instruction, or a kernel outside the unit, is reported elsewhere.
            if after and max(after) >= index:
                after = tuple(earlier for earlier in after if earlier < index)
            for earlier in after:
                if columns[earlier] < 0:
                    followers[earlier].append(index)
            if isinstance(instruction, Kernel) and 0 <= instruction.column < program.unit_columns:
                columns[index] = instruction.column
                after = (*after, last_kernels.get(instruction.column, index))
                last_kernels[instruction.column] = index
            if len(after) == 1:
                clocks[index] = clocks[after[0]]
            elif after and after == previous:
                clocks[index] = clocks[index - 1]
            elif after:
                np.maximum.reduce(clocks.take(after, axis=0), out=clocks[index])
            if columns[index] >= 0:
                clocks[index, columns[index]] = index
            previous = after if columns[index] < 0 else ()

    def precedes(self, first: int, second: int) -> bool:
        """Whether `second` is `first`, or cannot start until it has ended."""
        if self._columns[first] >= 0:
            return bool(self._clocks.item(second, self._columns[first]) >= first)
        if first == second or first in self._after[second]:
            return True
        return self._reaches(first, self._clocks[second].tolist(), second)

    def unordered_pair(self, firsts: Collection[int], seconds: Sequence[int]) -> tuple[int, int] | None:
        """Any first that does not precede some second."""
        if len(seconds) > 1 and len(firsts) > 1:
            common = self._clocks.take(seconds, axis=0).min(axis=0).tolist()
            earliest = min(seconds)
            firsts = [first for first in firsts if not self._reaches(first, common, earliest, exact=False)]
        for second in seconds:
            self.spend(len(firsts))
            if indirect := set(firsts).difference(self._after[second], (second,)):
                clock = self._clocks[second].tolist()
                for first in sorted(indirect):
                    if not self._reaches(first, clock, second):
                        return first, second
        return None

    def spend(self, steps: int) -> None:
        self._steps_left -= steps
        if self._steps_left < 0:
            raise TooTangledError

    def _reaches(self, first: int, clock: list[int], goal: int, *, exact: bool = True) -> bool:
        """Whether `first` leads to a kernel that `clock` has passed or, if `exact`, to `goal` itself."""
        if self._columns[first] >= 0:
            return clock[self._columns[first]] >= first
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
