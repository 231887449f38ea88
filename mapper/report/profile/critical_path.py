"""The chain of kernels and transfers that sets the latency, which charges each cycle to one layer and cause."""

import bisect
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Final, Literal, NamedTuple

import numpy as np

from mapper.report.runs import MOVE, NO_CHANNEL, ProgramRuns, RoundRuns
from snapshot_format.details.mapping import ROLES
from snapshot_format.details.profile import Limit
from snapshot_format.program import Program

Cause = Literal["compute", "overhead", "streams", "moves", "weights", "feature_maps", "spills"]
LIMITS: Final[dict[Cause, Limit]] = {
    "compute": "cores",
    "overhead": "cores",
    "streams": "links",
    "moves": "links",
    "weights": "ddr",
    "feature_maps": "ddr",
    "spills": "ddr",
}
_DDR_CAUSES: Final[dict[str, Cause]] = {
    "weights": "weights",
    "ifm": "feature_maps",
    "ofm": "feature_maps",
    "spill": "spills",
}

Phase = Literal["running", "setup", "waiting"]
"""Of a transfer: moving data, starting, or waiting for a DDR memory that others use too."""


class Charge(NamedTuple):
    layer: int
    """Counts through all programs."""
    cause: Cause
    channel: int = NO_CHANNEL
    phase: Phase = "running"


def critical_cycles(programs: Sequence[ProgramRuns]) -> Counter[Charge]:
    charged: Counter[Charge] = Counter()
    first_layer = 0
    for runs in programs:
        for each in runs.rounds:
            for run, gap in _path(runs.program, each):
                for charge, cycles in _charges(each, run, gap, first_layer):
                    charged[charge] += int(cycles) * each.repeats
        first_layer += len(runs.program.layers)
    return +charged


def _path(program: Program, runs: RoundRuns) -> Iterator[tuple[int, int]]:
    """From the last run back, each with the time between its end and what follows it.

    Runs count through the kernels, then the transfers. A run starts at the instant that another ends: one
    that it depends on, or one that held its channel or stream.
    """
    kernels, transfers = runs.kernels, runs.transfers
    start, end, instruction, unit = (
        np.concatenate((getattr(kernels, name), getattr(transfers, name)))
        for name in ("start", "end", "instruction", "unit")
    )
    # Runs that cannot overlap share a number: a column's kernels, a DDR channel's transfers, or a column's moves.
    place = np.concatenate((3 * kernels.column, 3 * transfers.channel + 1))
    place[len(kernels.column) :][transfers.direction == MOVE] = (
        3 * transfers.source_column[transfers.direction == MOVE] + 2
    )
    by_end = np.flatnonzero(end > start)
    by_end = by_end[np.argsort(end[by_end], kind="stable")]
    ends = end[by_end].tolist()
    now, follower = runs.cycles, None
    while last := bisect.bisect_right(ends, now):
        candidates = by_end[bisect.bisect_left(ends, ends[last - 1]) : last]
        run = int(candidates[0])
        if follower is not None and len(candidates) > 1:
            after = set(program.instructions[instruction[follower]].after)
            awaited = np.array([each in after for each in instruction[candidates].tolist()])
            rank = 4 * awaited + 2 * (place[candidates] == place[follower]) + (unit[candidates] == unit[follower])
            run = int(candidates[rank.argmax()])
        yield run, now - ends[last - 1]
        now, follower = int(start[run]), run


def _charges(runs: RoundRuns, run: int, gap: int, first_layer: int) -> Iterator[tuple[Charge, int]]:
    kernels, transfers = runs.kernels, runs.transfers
    if run < len(kernels.start):
        layer = first_layer + int(kernels.layer[run])
        setup, vector = kernels.setup[run], kernels.vector[run]
        yield Charge(layer, "compute"), vector
        yield Charge(layer, "overhead"), setup + gap
        yield Charge(layer, "streams"), kernels.end[run] - kernels.start[run] - setup - vector
        return
    run -= len(kernels.start)
    layer, channel = first_layer + int(transfers.layer[run]), int(transfers.channel[run])
    cause = "moves" if channel == NO_CHANNEL else _DDR_CAUSES[ROLES[transfers.role[run]]]
    setup, running = transfers.setup[run], transfers.running[run]
    yield Charge(layer, cause, channel, "running"), running
    yield Charge(layer, cause, channel, "setup"), setup + gap
    yield Charge(layer, cause, channel, "waiting"), transfers.end[run] - transfers.start[run] - setup - running
