"""What is certain to have happened at some point of a round, whatever the timing."""

import numpy as np
from numpy.typing import NDArray

Clock = NDArray[np.int16 | np.int32]
"""For each channel its tasks that have ended, for each column its calls, and for each controller its lock settings.

A clock is never changed once it is shared, and it is dropped once nothing can still learn from it.
"""
Mark = tuple[int, int]
"""An event: an index of the clock, and the count that shows it to have happened."""


def zero_clock(size: int, most_count: int) -> Clock:
    """As narrow as the counts allow, since merging clocks is bound by memory."""
    return np.zeros(size, np.int16 if most_count <= np.iinfo(np.int16).max else np.int32)


def marked(clock: Clock, index: int, count: int) -> Clock:
    clock = clock.copy()
    clock[index] = count
    return clock


def knows(clock: Clock, marks: dict[int, int]) -> bool:
    for index, count in marks.items():  # noqa: SIM110 (a generator takes twice as long)
        if clock.item(index) < count:
            return False
    return True
