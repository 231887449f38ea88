"""Whether a control program obeys the hardware's rules, and carries out its program's instructions."""

import itertools
from typing import NamedTuple

from mapper.machine.checker.conflicts import Conflicts
from mapper.machine.checker.control.controllers import Stint
from mapper.machine.checker.control.descriptors import descriptor_faults
from mapper.machine.checker.control.fidelity import fidelity_faults
from mapper.machine.checker.control.queues import Queues
from mapper.machine.checker.control.rehearsal import Rehearsal
from mapper.machine.checker.control.streams import stream_faults
from mapper.machine.checker.control.switches import switch_faults
from mapper.machine.checker.faults import MAX_FAULTS, Fault
from snapshot_format.control import Control, TaskGroup
from snapshot_format.program import Program
from snapshot_format.target import Target
from snapshot_format.validate.control import control_units


class Flow(NamedTuple):
    """An operation, with the groups that its routes and its channels' order really join."""

    instruction: int
    unit: int
    senders: list[TaskGroup]
    receivers: list[TaskGroup]


class Verdict(NamedTuple):
    faults: tuple[Fault, ...]
    flows: tuple[list[Flow], ...] = ()
    """If there is no fault, each control's operations in an order that its locks, queues and waits allow."""
    stints: tuple[list[Stint], ...] = ()
    """Likewise its actions, in an order in which no wait depends on a later action."""
    first_flows: tuple[list[Flow], ...] = ()
    first_stints: tuple[list[Stint], ...] = ()
    """Those of the first inference, if it has a control of its own."""


def judge_control(program: Program, target: Target, conflicts: Conflicts, *, compare: bool) -> Verdict:
    """With `compare`, the descriptors' words are also held against the instructions' accesses."""
    first = _judge_rounds(program, program.first_control, (), target, conflicts, compare)
    if first.faults:
        return first
    return _judge_rounds(program, program.control, program.resident, target, conflicts, compare)._replace(
        first_flows=first.flows, first_stints=first.stints
    )


def _judge_rounds(
    program: Program,
    controls: tuple[Control, ...],
    left_out: tuple[int, ...],
    target: Target,
    conflicts: Conflicts,
    compare: bool,
) -> Verdict:
    flows, stints = [], []
    for control, units in zip(controls, control_units(program), strict=False):
        queues = Queues(program, control, target)
        # Each stage relies on those before it.
        stages = (
            itertools.chain(switch_faults(control, target), descriptor_faults(program, control, target)),
            queues.fill(),
            stream_faults(program, control, target, queues),
            fidelity_faults(program, control, queues, units, frozenset(left_out)) if compare else (),
        )
        for stage in stages:
            if faults := tuple(itertools.islice(stage, MAX_FAULTS)):
                return Verdict(faults)
        rehearsal = Rehearsal(program, control, queues, conflicts)
        if faults := rehearsal.run():
            return Verdict(faults)
        stints.append(rehearsal.stints)
        groups, operations = control.groups, control.operations
        flows.append(
            [
                Flow(
                    operations[index].instruction,
                    operations[index].unit,
                    [groups[group] for group in queues.sending_groups[index]],
                    [groups[group] for group in queues.receiving_groups[index]],
                )
                for index in rehearsal.order
            ]
        )
    return Verdict((), tuple(flows), tuple(stints))
