"""A timeline as arrays of whole cycles.

Instants are rounded, not durations, so that whatever is summed from them adds up exactly.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from operator import attrgetter
from typing import Final

import numpy as np
from numpy.typing import NDArray

from mapper.machine.timeline import KernelRun, Timeline, TransferRun
from snapshot_format.details.mapping import ROLES
from snapshot_format.details.profile import Direction
from snapshot_format.program import DdrBuffer, Instruction, Kernel, Program
from snapshot_format.target import Target

Integers = NDArray[np.int64]

READ: Final = 0
WRITE: Final = 1
MOVE: Final = 2
NO_CHANNEL: Final = -1
DIRECTIONS: Final[tuple[Direction, ...]] = ("read", "write")


@dataclass(frozen=True, eq=False)
class Runs:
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
    source_column: Integers
    targets: Integers
    """Indexes `target_sets`."""
    target_sets: tuple[tuple[int, ...], ...]
    channel: Integers
    """Indexes `ddr_channels(target)`."""
    ready: Integers
    running: Integers


@dataclass(frozen=True, eq=False)
class RoundRuns:
    repeats: int
    units: int
    cycles: int
    kernels: KernelRuns
    transfers: TransferRuns


@dataclass(frozen=True, eq=False)
class ProgramRuns:
    program: Program
    rounds: tuple[RoundRuns, ...]

    @property
    def cycles(self) -> int:
        return sum(each.cycles * each.repeats for each in self.rounds)


def ddr_channels(target: Target) -> list[tuple[int, int, Direction]]:
    """Column, channel and direction of every channel to DDR, reads first."""
    return [(column, channel, direction) for direction in DIRECTIONS for column, channel in target.ddr_channels]


def program_runs(program: Program, timeline: Timeline, target: Target) -> ProgramRuns:
    roles = integers(ROLES.index(_role(program, instruction)) for instruction in program.instructions)
    rounds = (
        RoundRuns(
            each.repeats,
            each.units,
            round(each.cycles),
            _kernels(each.kernels),
            _transfers(each.transfers, roles, target),
        )
        for each in timeline.rounds
    )
    return ProgramRuns(program, tuple(rounds))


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


def _role(program: Program, instruction: Instruction) -> str:
    if isinstance(instruction, Kernel):
        return "ofm"
    source = program.buffers[instruction.source.buffer]
    return source.role if isinstance(source, DdrBuffer) else program.buffers[instruction.target.buffer].role


def _field(runs: Sequence[object], name: str) -> Integers:
    return np.rint(np.fromiter(map(attrgetter(name), runs), np.float64, len(runs))).astype(np.int64)


def _kernels(runs: Sequence[KernelRun]) -> KernelRuns:
    start, end = _field(runs, "start"), _field(runs, "end")
    setup = np.minimum(_field(runs, "setup_cycles"), end - start)
    return KernelRuns(
        instruction=_field(runs, "instruction"),
        unit=_field(runs, "unit"),
        layer=_field(runs, "layer"),
        start=start,
        end=end,
        setup=setup,
        column=_field(runs, "column"),
        vector=np.minimum(_field(runs, "vector_cycles"), end - start - setup),
        up_bytes=_field(runs, "up_bytes"),
        down_bytes=_field(runs, "down_bytes"),
    )


def _transfers(runs: Sequence[TransferRun], roles: Integers, target: Target) -> TransferRuns:
    instruction, start, end = _field(runs, "instruction"), _field(runs, "start"), _field(runs, "end")
    running = np.minimum(_field(runs, "running_cycles"), end - start)
    channels = {key: index for index, key in enumerate(ddr_channels(target))}
    directions = {"read": READ, "write": WRITE, "move": MOVE}
    target_sets: dict[tuple[int, ...], int] = {}
    targets = integers(target_sets.setdefault(run.target_columns, len(target_sets)) for run in runs)

    def channel(run: TransferRun) -> int:
        if run.direction == "move" or run.ddr_channel is None:
            return NO_CHANNEL
        column = run.source_column if run.direction == "read" else run.target_columns[0]
        return channels[column, run.ddr_channel, run.direction]

    return TransferRuns(
        instruction=instruction,
        unit=_field(runs, "unit"),
        layer=_field(runs, "layer"),
        start=start,
        end=end,
        setup=np.minimum(_field(runs, "setup_cycles"), end - start - running),
        direction=integers(directions[run.direction] for run in runs),
        role=roles[instruction],
        size_bytes=_field(runs, "size_bytes"),
        source_column=_field(runs, "source_column"),
        targets=targets,
        target_sets=tuple(target_sets),
        channel=integers(map(channel, runs)),
        ready=_field(runs, "ready"),
        running=running,
    )
