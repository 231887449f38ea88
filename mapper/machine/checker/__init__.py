"""The checker: whether a program is legal on a target, from the program and the target alone."""

import itertools
from collections.abc import Iterator

from mapper.machine.checker.buffers import buffer_faults, unit_faults
from mapper.machine.checker.conflicts import Conflicts
from mapper.machine.checker.control import Verdict, judge_control
from mapper.machine.checker.faults import MAX_FAULTS, Fault, FaultKind
from mapper.machine.checker.hazards import hazard_faults
from mapper.machine.checker.instructions import instruction_faults
from mapper.machine.checker.residence import residence_faults
from snapshot_format.errors import SnapshotError
from snapshot_format.program import Program
from snapshot_format.target import Target
from snapshot_format.validate.program import validate_program

__all__ = ["MAX_FAULTS", "Fault", "FaultKind", "Verdict", "check", "judge", "rehearse"]


def check(program: Program, target: Target) -> tuple[Fault, ...]:
    """The first `MAX_FAULTS` faults. A program with none gives the same result however its run is timed."""
    return judge(program, target).faults


def judge(program: Program, target: Target) -> Verdict:
    """The control is held against the instructions, so it is judged only once they are legal."""
    try:
        validate_program(program)
    except SnapshotError as error:
        return Verdict((Fault("malformed", str(error)),))
    conflicts = Conflicts(program)
    if faults := tuple(itertools.islice(_dataflow_faults(program, target, conflicts), MAX_FAULTS)):
        return Verdict(faults)
    return judge_control(program, target, conflicts, compare=True)


def rehearse(program: Program, target: Target) -> Verdict:
    """Only whether the control can run, and with one result. That may not be what the instructions ask for."""
    if not program.control:
        return Verdict(())
    conflicts = Conflicts(program)
    limits = (fault for fault in hazard_faults(program, conflicts) if fault.kind == "limit")
    if faults := (*unit_faults(program, target), *limits):
        return Verdict(faults)
    return judge_control(program, target, conflicts, compare=False)


def _dataflow_faults(program: Program, target: Target, conflicts: Conflicts) -> Iterator[Fault]:
    for faults in (unit_faults, buffer_faults, instruction_faults, residence_faults):
        yield from faults(program, target)
    yield from hazard_faults(program, conflicts)
