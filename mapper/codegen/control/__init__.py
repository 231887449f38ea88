"""The compiler's last stage: the routes, descriptors, locks and pushes that carry out a program."""

from msgspec.structs import replace

from mapper.codegen.control.actions import control_of
from mapper.codegen.control.schedule import Scheduler
from mapper.codegen.control.steps import steps_of
from snapshot_format.control import Control
from snapshot_format.program import Program
from snapshot_format.target import Target
from snapshot_format.validate.control import control_units


def add_control(program: Program, target: Target, memory_streams: int = 0) -> Program:
    """Raises L2OverflowError if a kernel call needs more descriptors than a memory tile has."""

    def control(left_out: frozenset[int]) -> tuple[Control, ...]:
        steps = steps_of(program, target, left_out)
        schedulers = (Scheduler(program, target, steps, units, memory_streams) for units in control_units(program))
        return tuple(control_of(scheduler.run(), target) for scheduler in schedulers)

    first_control = control(frozenset()) if program.resident else ()
    return replace(program, control=control(frozenset(program.resident)), first_control=first_control)
