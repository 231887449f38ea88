"""The compiler's last stage: the routes, descriptors, locks and pushes that carry out a program."""

from msgspec.structs import replace

from mapper.codegen.control.actions import control_of
from mapper.codegen.control.schedule import Scheduler
from mapper.codegen.control.steps import steps_of
from snapshot_format.program import Program
from snapshot_format.target import Target


def add_control(program: Program, target: Target) -> Program:
    """Raises L2OverflowError if a kernel call needs more descriptors than a memory tile has."""
    steps = steps_of(program, target)
    unit_counts = dict.fromkeys((program.active_units(0), program.active_units(program.rounds - 1)))
    rounds = (control_of(Scheduler(program, target, steps, units).run(), target) for units in unit_counts)
    return replace(program, control=tuple(rounds))
