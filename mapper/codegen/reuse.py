"""What must end before an array may overwrite the addresses of earlier ones."""

import bisect
from collections import defaultdict
from collections.abc import Hashable
from dataclasses import dataclass, field


@dataclass(slots=True)
class Users:
    """The last kernel on each column that uses an array, and the transfers that no such kernel follows."""

    kernels: dict[int, int] = field(default_factory=dict)
    transfers: set[int] = field(default_factory=set)


class AddressHistory:
    """The latest array at each address of each memory."""

    def __init__(self) -> None:
        self._starts: dict[Hashable, list[int]] = defaultdict(list)
        self._owners: dict[Hashable, list[tuple[int, int]]] = defaultdict(list)

    def take(self, memory: Hashable, start: int, end: int, array: int) -> list[int]:
        """Gives the range to `array`, and returns the arrays that had parts of it."""
        starts, owners = self._starts[memory], self._owners[memory]
        first = bisect.bisect_right(starts, start)
        if first and owners[first - 1][0] > start:
            first -= 1
        last = bisect.bisect_left(starts, end)
        evicted = owners[first:last]
        new_starts, new_owners = [start], [(end, array)]
        if evicted and starts[first] < start:
            new_starts.insert(0, starts[first])
            new_owners.insert(0, (start, evicted[0][1]))
        if evicted and evicted[-1][0] > end:
            new_starts.append(end)
            new_owners.append(evicted[-1])
        starts[first:last], owners[first:last] = new_starts, new_owners
        return [owner for _, owner in evicted]
