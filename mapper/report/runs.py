"""A timeline as arrays of whole cycles, and sums over them."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Final, Literal

import numpy as np
from numpy.typing import NDArray

from snapshot_format.details.profile import Direction
from snapshot_format.program import Program
from snapshot_format.target import Target

Integers = NDArray[np.int64]
Flags = NDArray[np.bool_]

READ: Final = 0
WRITE: Final = 1
MOVE: Final = 2
NO_CHANNEL: Final = -1
DIRECTIONS: Final[tuple[Direction, ...]] = ("read", "write")


@dataclass(frozen=True, eq=False)
class Runs:
    """A row for each operation of one kind. Columns are the device's."""

    operation: Integers
    instruction: Integers
    unit: Integers
    layer: Integers
    start: Integers
    end: Integers
    setup: Integers


@dataclass(frozen=True, eq=False)
class KernelRuns(Runs):
    column: Integers
    vector: Integers
    up_bytes: Integers
    down_bytes: Integers

    @property
    def stall(self) -> Integers:
        return self.end - self.start - self.setup - self.vector


@dataclass(frozen=True, eq=False)
class TransferRuns(Runs):
    direction: Integers
    role: Integers
    """Indexes ROLES: that of the DDR buffer, if there is one."""
    size_bytes: Integers
    charged_bytes: Integers
    channel: Integers
    """Indexes `ddr_channels(target)`."""
    ready: Integers
    running: Integers


@dataclass(frozen=True, eq=False)
class TileEnds:
    """A row for each end that a transfer has in a memory tile."""

    transfer: Integers
    """Indexes the round's `transfers`."""
    column: Integers
    memory_tile: Integers
    channel: Integers
    sends: Flags
    discards: Flags


@dataclass(frozen=True, eq=False)
class RoundRuns:
    repeats: int
    units: int
    cycles: int
    kernels: KernelRuns
    transfers: TransferRuns
    ends: TileEnds
    critical_path: tuple[int, ...]
    """Operations, in order of time. Each starts when the one before ends, or a controller's work later."""
    waited_for: Sequence[int]
    """For each operation, the one that set its start."""

    def of_all(self, name: Literal["operation", "instruction", "unit", "layer", "start", "end"]) -> Integers:
        """A field of each kernel run, then of each transfer."""
        return np.concatenate((getattr(self.kernels, name), getattr(self.transfers, name)))


@dataclass(frozen=True, eq=False)
class ProgramRuns:
    program: Program
    first_column: int
    rounds: tuple[RoundRuns, ...]
    set_cycles: int
    clear_cycles: int
    """What the switches take, before and after the rounds."""

    @property
    def cycles(self) -> int:
        return self.set_cycles + sum(each.cycles * each.repeats for each in self.rounds) + self.clear_cycles


def ddr_channels(target: Target) -> list[tuple[int, int, Direction]]:
    """Column, channel and direction of every channel to DDR, reads first."""
    return [(column, channel, direction) for direction in DIRECTIONS for column, channel in target.ddr_channels]


def integers(values: Iterable[int]) -> Integers:
    return np.fromiter(values, np.int64)


def counts(values: Integers) -> tuple[int, ...]:
    return tuple(values.tolist())


def sum_by(groups: Integers, values: Integers | int, count: int) -> Integers:
    """The sum of `values` in each of `count` groups."""
    sums = np.zeros(count, np.int64)
    np.add.at(sums, groups, values)
    return sums


def first_of_groups(*keys: Integers) -> Integers:
    """Where each run of equal keys begins."""
    changes = np.zeros(len(keys[0]), bool)
    changes[:1] = True
    for key in keys:
        changes[1:] |= key[1:] != key[:-1]
    return np.flatnonzero(changes)


def free_since(groups: Integers, end: Integers) -> Integers:
    """For runs sorted by group and start: when all earlier runs of the group had ended, or 0."""
    lift = groups * (int(end.max(initial=0)) + 1)
    latest = np.maximum.accumulate(end + lift) - lift
    earlier = np.roll(latest, 1)
    earlier[first_of_groups(groups)] = 0
    return earlier
