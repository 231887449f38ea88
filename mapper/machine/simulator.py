"""The simulator: how long a legal program takes, from its control program, shapes and tilings alone."""

import hashlib
from collections.abc import Iterator, Sequence
from typing import Final

import msgspec
from msgspec.structs import replace

from mapper.errors import MapperError
from mapper.machine.simulation.clock import Clock
from mapper.machine.simulation.engine import Engine
from mapper.machine.simulation.jobs import Jobs, Pricer
from mapper.machine.simulation.memories import Memories
from mapper.machine.simulation.routing import price_routing
from mapper.machine.timeline import Round, Routing, Timeline
from snapshot_format.program import Program
from snapshot_format.target import Evidence, Target

_REVISION: Final = "cff631"
"""A digest of the times of fixed programs. tests/machine/test_timing_revision.py gives the new one when they change."""
_STUCK: Final = "the simulator needs a program that the checker passes"


def timing_model(target: Target) -> str:
    """A name that changes whenever the simulator or the device's constants do."""
    host = replace(target.device.host, name="", timings=0, error_factor=1)
    constants = msgspec.json.encode(replace(target.device, evidence=Evidence(), host=host))
    return f"{_REVISION}-{hashlib.sha256(constants).hexdigest()[:8]}"


def simulate(program: Program, target: Target) -> Timeline:
    """The target's costs may differ from those compiled for. Which controller does what is the program's."""
    routing = _routing(program, target)
    rounds = (_simulate_round(jobs, target, repeats, units) for jobs, repeats, units in _rounds(program, target))
    return Timeline(routing, tuple(rounds))


def _routing(program: Program, target: Target) -> Routing:
    if not program.control:
        raise MapperError("a program of format 1 has no control program to simulate. Compile the model again.")
    return price_routing(program.control, target.device.control)


def _rounds(program: Program, target: Target) -> Iterator[tuple[Jobs, int, int]]:
    """Each kind of round, how often it runs, and on how many units.

    Full rounds differ only in which memory each sample starts from, so the first stands for all.
    """
    pricer = Pricer(program, target)
    full_rounds = program.samples // (program.units * program.unit_samples)
    if full_rounds:
        yield pricer.jobs(0), full_rounds, program.units
    if full_rounds < program.rounds:
        yield pricer.jobs(full_rounds), 1, program.active_units(full_rounds)


def _simulate_round(jobs: Jobs, target: Target, repeats: int, units: int) -> Round:
    clock = Clock()
    engine = Engine(jobs, target, clock, Memories(target.device, clock))
    ends: list[float] = []
    engine.begin(0.0, ends.append)
    clock.run()
    assert ends, _STUCK
    return engine.result(repeats, units)


def simulate_together(
    jobs: Sequence[tuple[Sequence[Program], Target]], *, keep_busy: bool = False
) -> tuple[tuple[float, ...], ...]:
    """The cycle at which each program ends, when IPs of one device start together and share its DDR.

    Each job is the programs that one IP runs in turn; the IPs must be disjoint. With `keep_busy`
    an IP that has finished starts over until all have, as under a steady load.
    """
    clock = Clock()
    memories = Memories(jobs[0][1].device, clock)
    ends: list[list[float]] = [[] for _ in jobs]

    def unfinished() -> bool:
        return any(len(done) < len(programs) for done, (programs, _) in zip(ends, jobs, strict=True))

    def run(programs: Sequence[Program], target: Target, done: list[float]) -> None:
        steps = [step for program in programs for step in _steps(program, target)]

        def take(index: int, now: float) -> None:
            if index == len(steps):
                if steps and keep_busy and unfinished():
                    take(0, now)
            elif (step := steps[index]) is None:
                done.extend([now] * (len(done) < len(programs)))
                take(index + 1, now)
            elif isinstance(step, Jobs):
                Engine(step, target, clock, memories).begin(now, lambda cycle: take(index + 1, cycle))
            else:
                clock.at(now + step, lambda cycle: take(index + 1, cycle))

        take(0, 0.0)

    for (programs, target), done in zip(jobs, ends, strict=True):
        run(programs, target, done)
    clock.run()
    assert not unfinished(), _STUCK
    return tuple(tuple(cycles) for cycles in ends)


def _steps(program: Program, target: Target) -> Iterator[float | Jobs | None]:
    """Cycles spent on the switches, rounds, and None for the program's end."""
    routing = _routing(program, target)
    yield max(routing.set_cycles)
    for jobs, repeats, _ in _rounds(program, target):
        yield from [jobs] * repeats
    yield max(routing.clear_cycles)
    yield None
