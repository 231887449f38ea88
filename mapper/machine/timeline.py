"""What the simulator found. Times are in cycles from the start of a round; columns are the device's."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

Direction = Literal["read", "write", "move"]
"""DDR to L2, L2 to DDR, L2 to L2."""


class KernelRun(NamedTuple):
    """From `start` to `end` the column sets up, computes, or stalls on its streams."""

    instruction: int
    unit: int
    layer: int
    column: int
    start: float
    end: float
    setup_cycles: float
    """The call, and the layer's overhead if it is the column's first of that layer."""
    vector_cycles: float
    contention_cycles: float
    """The part of the stall that is due to transfers holding streams or channels."""
    up_bytes: float
    down_bytes: float
    macs: int


class TransferRun(NamedTuple):
    """It waits for channels and streams from `ready` to `start`, and holds them until `end`.

    Of that, `running_cycles` move data at the channel's full rate. The rest is `setup_cycles`
    and, at a DDR end, waiting for DDR.
    """

    instruction: int
    unit: int
    """0 for a broadcast to all units."""
    layer: int
    direction: Direction
    size_bytes: int
    source_column: int
    """For a read, the interface column."""
    target_columns: tuple[int, ...]
    """For a write, the interface column."""
    ddr_channel: int | None
    memory: int | None
    ready: float
    start: float
    end: float
    setup_cycles: float
    running_cycles: float

    @property
    def ddr_column(self) -> int | None:
        return {"read": self.source_column, "write": self.target_columns[0], "move": None}[self.direction]


@dataclass(frozen=True)
class Round:
    """A round that runs `repeats` times in a row."""

    repeats: int
    units: int
    cycles: float
    kernels: tuple[KernelRun, ...]
    transfers: tuple[TransferRun, ...]


@dataclass(frozen=True)
class Timeline:
    """The full rounds, then a last one with idle units if the batch leaves one."""

    rounds: tuple[Round, ...]

    @property
    def cycles(self) -> float:
        return sum(each.cycles * each.repeats for each in self.rounds)
