"""What the simulator found. Times are in cycles from the start of a round."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Final

from mapper.target.kernel_cycles import KernelCost
from snapshot_format.control import Control

ROUND_START: Final = -1
"""Stands for an operation where nothing but the start of the round came before."""


@dataclass(frozen=True, eq=False)
class Round:
    """A round that runs `repeats` times in a row. Sequences have an entry for each of `control.operations`."""

    repeats: int
    units: int
    control: Control
    cycles: float
    ready: Sequence[float]
    """It is pushed and has its locks. Until `start` it waits for its channels, or its column's previous call."""
    start: Sequence[float]
    end: Sequence[float]
    setup_cycles: Sequence[float]
    """For a kernel, what the device's profile adds."""
    running_cycles: Sequence[float]
    """What follows the set-up. Any more time that a transfer takes, it waits for DDR."""
    ddr_charged_bytes: Sequence[float]
    """What it costs a DDR memory: more than its size, if its runs are short."""
    kernel_costs: Sequence[KernelCost | None]
    waited_for: Sequence[int]
    """The operation that set its start. The time from that one's end to its start went to a controller."""
    last: int
    """The operation that set the round's end, in the same way."""
    writing_cycles: tuple[float, ...]
    """For each controller."""

    def critical_path(self) -> tuple[int, ...]:
        """The operations that set the round's end, each waited for by the next."""
        path, operation = [], self.last
        while operation != ROUND_START:
            path.append(operation)
            operation = self.waited_for[operation]
        return tuple(reversed(path))


@dataclass(frozen=True)
class Routing:
    """The time that each controller takes over the switches. All wait for the slowest."""

    set_cycles: tuple[float, ...]
    clear_cycles: tuple[float, ...]

    @property
    def cycles(self) -> float:
        return max(self.set_cycles) + max(self.clear_cycles)


@dataclass(frozen=True, eq=False)
class Timeline:
    """The switches are set, the rounds run, and the switches are cleared."""

    routing: Routing
    rounds: tuple[Round, ...]
    """The full rounds, then a last one with idle units if the batch leaves one."""

    @property
    def cycles(self) -> float:
        return self.routing.cycles + sum(each.cycles * each.repeats for each in self.rounds)
