"""The simulator: how long a legal program takes, from its shapes and tilings alone."""

import hashlib
from collections.abc import Sequence

import msgspec

from mapper.machine.simulation.engine import Engine
from mapper.machine.simulation.fabric import Fabric
from mapper.machine.simulation.jobs import Job, KernelJob, TransferJob, round_jobs
from mapper.machine.timeline import Round, Timeline
from snapshot_format.program import Program
from snapshot_format.target import Target

_REVISION = 1
"""Raise it whenever a change here or in `mapper.target` changes any time."""


def timing_model(target: Target) -> str:
    """A name that changes whenever the simulator or the device's constants do."""
    return f"{_REVISION}-{hashlib.sha256(msgspec.json.encode(target.device)).hexdigest()[:8]}"


def simulate(program: Program, target: Target) -> Timeline:
    """Full rounds differ only in which memory each sample starts from, so the first stands for all."""
    full_rounds = program.samples // (program.units * program.unit_samples)
    rounds = [_simulate_round(program, target, 0, full_rounds)] if full_rounds else []
    if full_rounds < program.rounds:
        rounds.append(_simulate_round(program, target, full_rounds, 1))
    return Timeline(tuple(rounds))


def _simulate_round(program: Program, target: Target, round_index: int, repeats: int) -> Round:
    device = target.device
    fabric = Fabric(device)
    jobs = round_jobs(program, target, fabric, round_index)
    pending = [jobs]
    Engine(device, fabric, lambda _queue, _now: pending.pop() if pending else []).run(1)
    assert not any(job.waits or not job.end for job in jobs), "the simulator needs a program that the checker passes"
    return Round(
        repeats=repeats,
        units=program.active_units(round_index),
        cycles=max((job.end for job in jobs), default=0.0),
        kernels=tuple(job.run(job.cost.cycles(device)) for job in jobs if isinstance(job, KernelJob)),
        transfers=tuple(job.run(device.streams.bytes_per_cycle) for job in jobs if isinstance(job, TransferJob)),
    )


def simulate_together(
    jobs: Sequence[tuple[Sequence[Program], Target]], *, keep_busy: bool = False
) -> tuple[tuple[float, ...], ...]:
    """The cycle at which each program ends, when IPs of one device start together and share its DDR.

    Each job is the programs that one IP runs in turn; the IPs must be disjoint. With `keep_busy`
    an IP that has finished starts over until all have, as under a steady load.
    """
    device = jobs[0][1].device
    fabric = Fabric(device)
    rounds = [[(program, index) for program in programs for index in range(program.rounds)] for programs, _ in jobs]
    begun = [0] * len(jobs)
    ends: list[list[float]] = [[] for _ in jobs]

    def refill(queue: int, now: float) -> list[Job]:
        if 0 < begun[queue] <= len(rounds[queue]):
            program, index = rounds[queue][begun[queue] - 1]
            if index == program.rounds - 1:
                ends[queue].append(now)
        others_run = any(len(done) < len(programs) for done, (programs, _) in zip(ends, jobs, strict=True))
        if begun[queue] >= len(rounds[queue]) and not (keep_busy and others_run and rounds[queue]):
            return []
        program, index = rounds[queue][begun[queue] % len(rounds[queue])]
        begun[queue] += 1
        # As in `simulate`, so that a program that is alone takes the same time in both.
        is_full = program.active_units(index) == program.units
        return round_jobs(program, jobs[queue][1], fabric, 0 if is_full else index)

    Engine(device, fabric, refill).run(len(jobs))
    return tuple(tuple(cycles) for cycles in ends)
