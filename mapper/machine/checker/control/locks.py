"""A lock, and whether waiting for it to equal a value means the same whatever the timing.

It does if the changes that the waiter does not know of all go one way, so that it needs them all, and if every later
change comes after the waiter. Changes that go opposite ways must be ordered, which also keeps the value in range.
"""

from collections.abc import Iterable

import numpy as np

from mapper.machine.checker.control.clocks import Clock, Mark, knows
from snapshot_format.control import MAX_LOCK_VALUE


class Lock:
    """Each method returns what is wrong, if anything is."""

    __slots__ = ("_barrier", "_direction", "_last_run", "_run", "_waiters", "clock", "value")

    def __init__(self, clock: Clock) -> None:
        self.value = 0
        self.clock = clock
        """What a waiter learns."""
        self._direction = 0
        self._run: dict[int, int] = {}
        """The marks of the latest changes, which all go in `_direction`. A setting is a run of its own."""
        self._last_run: dict[int, int] = {}
        self._waiters: dict[int, int] = {}
        """Those that have passed since the last change."""
        self._barrier: dict[int, int] = {}
        """What the next change must know of."""

    def acquire(self, clock: Clock, index: int, count: int) -> str | None:
        """The value is right. The mark is that of the waiting task's end."""
        self._waiters[index] = count
        if self._last_run and not knows(clock, self._last_run):
            return f"may find it at {self.value} too early, since it counts both ways meanwhile"
        return None

    def release(self, amount: int, earliest: Iterable[Clock], mark: Mark, shown: Clock) -> str | None:
        """It adds `amount`, in steps that come no sooner than one of `earliest`. All of them together show `shown`."""
        return self._change(amount, 1 if amount > 0 else -1, earliest, mark, shown)

    def set(self, value: int, clock: Clock, mark: Mark) -> str | None:
        if value != self.value:
            return self._change(value - self.value, 0, (clock,), mark, clock)
        # It shows a waiter nothing, but could still undo a change.
        self._waiters[mark[0]] = mark[1]
        return None if knows(clock, self._run) else "may do so before an earlier change"

    def _change(self, amount: int, direction: int, earliest: Iterable[Clock], mark: Mark, shown: Clock) -> str | None:
        if direction != self._direction or not direction:
            self._barrier = barrier = self._waiters
            for index, count in self._run.items():
                if barrier.get(index, 0) < count:
                    barrier[index] = count
            self._last_run, self._run, self._waiters, self._direction = self._run, {}, {}, direction
        elif self._waiters:
            self._barrier, self._waiters = self._waiters, {}
        self._run[mark[0]] = mark[1]
        self.value += amount
        self.clock = np.maximum(self.clock, shown)
        if not 0 <= self.value <= MAX_LOCK_VALUE:
            return f"takes it to {self.value}, outside 0 to {MAX_LOCK_VALUE}"
        for clock in earliest:
            if not knows(clock, self._barrier):
                return "may do so before an earlier wait for it has passed, or before an earlier change"
        return None
