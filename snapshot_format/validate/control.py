"""Whether a program's control makes sense at all.

The bounds lie far past any hardware's, whose rules are the checker's. They keep every table small, and every address
that a walk can form within 64 bits.
"""

from collections.abc import Iterator
from typing import Final

from snapshot_format.control import INTERFACE_ROW, Control, SetLock, Switch, TaskGroup, Walk
from snapshot_format.program import Program

MAX_NUMBER: Final = 1 << 12
"""Of a column, row, port, channel, slot, lock or packet, and of the descriptors in a group."""
MAX_USES: Final = 1 << 12
"""Of a task's repeats, and of a descriptor's iterations."""
MAX_DIMENSIONS: Final = 16
MAX_LENGTH_WORDS: Final = 1 << 24
"""That of the largest memory tile, since every stream begins or ends in one."""
MAX_STEP_WORDS: Final = 1 << 33


def control_units(program: Program) -> tuple[int, ...]:
    """The active units of each round that needs a control of its own."""
    return tuple(dict.fromkeys((program.active_units(0), program.active_units(program.rounds - 1))))


def control_faults(program: Program) -> Iterator[str]:
    if bool(program.resident) != bool(program.first_control) or (program.resident and not program.control):
        yield "the program has resident weights or control for a first inference, and not both"
    if not all(0 <= index < len(program.instructions) for index in program.resident):
        yield "the program keeps weights resident through an instruction that does not exist"
    units = control_units(program)
    for name, controls in (("control", program.control), ("first control", program.first_control)):
        if controls and len(controls) != len(units):
            yield f"the program has {name} for {len(controls)} kinds of round, and runs {len(units)}"
            return
        for index, control in enumerate(controls):
            for fault in _faults(program, control, units[index]):
                yield f"in {name} {index}, {fault}"


def _faults(program: Program, control: Control, units: int) -> Iterator[str]:
    for index, switch in enumerate(control.switches):
        if max(_numbers(switch)) > MAX_NUMBER:
            yield f"switch {index} holds a number or a count past the limit of {MAX_NUMBER}"
    instructions = len(program.instructions)
    for index, operation in enumerate(control.operations):
        if not 0 <= operation.instruction < instructions:
            yield f"operation {index} carries out instruction {operation.instruction}, which does not exist"
        if not 0 <= operation.unit < units:
            yield f"operation {index} belongs to unit {operation.unit}, which is not in its round"
    operations, regions = len(control.operations), len(program.regions)
    for index, group in enumerate(control.groups):
        if not 0 <= group.operation < operations:
            yield f"group {index} belongs to operation {group.operation}, which does not exist"
        if fault := _group_fault(group, regions):
            yield f"group {index} {fault}"
    yield from _controller_faults(control)


def _numbers(switch: Switch) -> Iterator[int]:
    yield from (switch.column, switch.row, len(switch.circuits), len(switch.inputs), len(switch.outputs))
    for circuit in switch.circuits:
        yield from (circuit.source.number, circuit.target.number)
    for entry in switch.inputs:
        yield from (entry.port.number, len(entry.rules))
        for rule in entry.rules:
            yield from (rule.packet_id, rule.mask, rule.arbiter, rule.select)
    for output in switch.outputs:
        yield from (output.port.number, output.arbiter, len(output.selects), *output.selects)


def _group_fault(group: TaskGroup, regions: int) -> str | None:
    if group.column > MAX_NUMBER or group.row > MAX_NUMBER:
        return f"lies in a column or row past the limit of {MAX_NUMBER}"
    in_ddr = group.row == INTERFACE_ROW
    descriptors = 0
    for task in group.tasks:
        if task.channel > MAX_NUMBER or (task.packet_id or 0) > MAX_NUMBER:
            return f"has a channel or a packet id past the limit of {MAX_NUMBER}"
        if not 0 < task.repeats <= MAX_USES:
            return f"repeats a task {task.repeats} times, outside 1 to {MAX_USES}"
        if not task.descriptors:
            return "has a task without descriptors"
        descriptors += len(task.descriptors)
        for descriptor in task.descriptors:
            walk, acquire, release = descriptor.walk, descriptor.acquire, descriptor.release
            if (
                descriptor.slot > MAX_NUMBER
                or (acquire is not None and acquire.lock > MAX_NUMBER)
                or (release is not None and release.lock > MAX_NUMBER)
            ):
                return f"has a descriptor or a lock numbered past the limit of {MAX_NUMBER}"
            if in_ddr and not 0 <= walk.place < regions:
                return f"walks region {walk.place}, which does not exist"
            if fault := _walk_fault(walk):
                return fault
    if not 0 < descriptors <= MAX_NUMBER:
        return f"has {descriptors} descriptors, outside 1 to {MAX_NUMBER}"
    return None


def _walk_fault(walk: Walk) -> str | None:
    if not 0 < walk.length_words <= MAX_LENGTH_WORDS:
        return f"walks {walk.length_words} words, outside 1 to {MAX_LENGTH_WORDS}"
    if not 0 < walk.iterations <= MAX_USES or walk.iteration_step_words > MAX_STEP_WORDS:
        return f"has a walk outside 1 to {MAX_USES} iterations of at most {MAX_STEP_WORDS} words"
    left = len(walk.dimensions)
    if not 0 < left <= MAX_DIMENSIONS:
        return f"has a walk of {left} dimensions, outside 1 to {MAX_DIMENSIONS}"
    for wrap, step in walk.dimensions:
        left -= 1
        if (not wrap) if left else wrap:
            return "has a walk in which the last dimension is not the only one without a wrap"
        if wrap > MAX_LENGTH_WORDS or step > MAX_STEP_WORDS:
            return f"has a wrap past {MAX_LENGTH_WORDS} or a step past {MAX_STEP_WORDS} words"
    return None


def _controller_faults(control: Control) -> Iterator[str]:
    groups = len(control.groups)
    if len(control.controllers) > MAX_NUMBER:
        yield f"there are {len(control.controllers)} controllers, past the limit of {MAX_NUMBER}"
    for index, controller in enumerate(control.controllers):
        if max((len(controller.columns), *controller.columns)) > MAX_NUMBER:
            yield f"controller {index} has columns past the limit of {MAX_NUMBER}"
        for action in controller.actions:
            if isinstance(action, SetLock):
                if max(action.column, action.row, action.lock) > MAX_NUMBER:
                    yield f"controller {index} sets a lock in a place past the limit of {MAX_NUMBER}"
            elif not 0 <= action.group < groups:
                yield f"controller {index} acts on group {action.group}, which does not exist"
