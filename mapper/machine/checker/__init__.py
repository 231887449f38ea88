"""The checker: whether a program is legal on a target, from the program and the target alone."""

import itertools
from collections.abc import Iterator
from typing import Final

from mapper.machine.checker.buffers import buffer_faults, unit_faults
from mapper.machine.checker.faults import Fault, FaultKind
from mapper.machine.checker.hazards import hazard_faults
from mapper.machine.checker.instructions import instruction_faults
from snapshot_format.errors import SnapshotError
from snapshot_format.program import Program
from snapshot_format.target import Target
from snapshot_format.validate.program import validate_program

__all__ = ["MAX_FAULTS", "Fault", "FaultKind", "check"]

MAX_FAULTS: Final = 100


def check(program: Program, target: Target) -> tuple[Fault, ...]:
    """The first `MAX_FAULTS` faults. A program with none gives the same result however its run is timed."""
    try:
        validate_program(program)
    except SnapshotError as error:
        return (Fault("malformed", str(error)),)
    return tuple(itertools.islice(_faults(program, target), MAX_FAULTS))


def _faults(program: Program, target: Target) -> Iterator[Fault]:
    for faults in (unit_faults, buffer_faults, instruction_faults):
        yield from faults(program, target)
    yield from hazard_faults(program)
