"""Turns a timeline and its control program into arrays.

Instants are rounded, not durations, so that whatever is summed from them adds up exactly.
"""

from collections.abc import Iterable, Sequence
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from mapper.machine.timeline import Round, Timeline
from mapper.report.runs import (
    MOVE,
    NO_CHANNEL,
    READ,
    WRITE,
    Flags,
    Integers,
    KernelRuns,
    ProgramRuns,
    RoundRuns,
    TileEnds,
    TransferRuns,
    integers,
)
from snapshot_format.control import INTERFACE_ROW, Control
from snapshot_format.details.mapping import ROLES
from snapshot_format.numbers import WORD_BYTES
from snapshot_format.program import DdrBuffer, Instruction, Kernel, Program
from snapshot_format.target import Target


class _Groups(NamedTuple):
    """The channel and the size are those of a group's first task, which is a transfer's only one."""

    operation: Integers
    column: Integers
    row: Integers
    channel: Integers
    size_bytes: Integers
    sends: Flags
    discards: Flags


def program_runs(program: Program, timeline: Timeline, target: Target) -> ProgramRuns:
    rounds = tuple(_round_runs(program, each, target) for each in timeline.rounds)
    set_cycles, clear_cycles = round(max(timeline.routing.set_cycles)), round(max(timeline.routing.clear_cycles))
    return ProgramRuns(program, target.first_column, rounds, set_cycles, clear_cycles)


def _round_runs(program: Program, timed: Round, target: Target) -> RoundRuns:
    operations, groups = timed.control.operations, _groups(timed.control, target)
    instruction = _field(operations, "instruction")
    start, end = _whole(timed.start), _whole(timed.end)
    common = {
        "operation": np.arange(len(operations)),
        "instruction": instruction,
        "unit": _field(operations, "unit"),
        "layer": _field(program.instructions, "layer")[instruction],
        "start": start,
        "end": end,
    }
    is_kernel = np.array([cost is not None for cost in timed.kernel_costs], bool)
    setup = _whole(timed.setup_cycles)

    costs = [cost for cost in timed.kernel_costs if cost is not None]
    kernel_setup = np.minimum(setup, end - start)[is_kernel]
    column = np.zeros(len(operations), np.int64)
    column[groups.operation] = groups.column
    kernels = KernelRuns(
        **{name: values[is_kernel] for name, values in common.items()},
        setup=kernel_setup,
        column=column[is_kernel],
        vector=np.minimum(_whole(cost.vector_cycles for cost in costs), (end - start)[is_kernel] - kernel_setup),
        up_bytes=_whole(cost.up_bytes for cost in costs),
        down_bytes=_whole(cost.down_bytes for cost in costs),
    )

    running = np.minimum(_whole(timed.running_cycles), end - start)
    roles = integers(ROLES.index(_role(program, each)) for each in program.instructions)
    figures = {
        **common,
        **_transfer_figures(groups, len(operations), target),
        "setup": np.minimum(setup, end - start - running),
        "role": roles[instruction],
        "charged_bytes": _whole(timed.ddr_charged_bytes),
        "ready": _whole(timed.ready),
        "running": running,
    }
    transfers = TransferRuns(**{name: values[~is_kernel] for name, values in figures.items()})
    ends = _tile_ends(groups, is_kernel)
    path = timed.critical_path()
    return RoundRuns(timed.repeats, timed.units, round(timed.cycles), kernels, transfers, ends, path, timed.waited_for)


def _groups(control: Control, target: Target) -> _Groups:
    tasks = [group.tasks[0] for group in control.groups]
    return _Groups(
        operation=_field(control.groups, "operation"),
        column=target.first_column + _field(control.groups, "column"),
        row=_field(control.groups, "row"),
        channel=_field(tasks, "channel"),
        size_bytes=WORD_BYTES * integers(task.descriptors[0].walk.length_words * task.repeats for task in tasks),
        sends=_field(control.groups, "sends") > 0,
        discards=_field(control.groups, "discards") > 0,
    )


def _transfer_figures(groups: _Groups, operations: int, target: Target) -> dict[str, Integers]:
    size_bytes = np.zeros(operations, np.int64)
    size_bytes[groups.operation[groups.sends]] = groups.size_bytes[groups.sends]
    numbers = np.full((target.device.columns, target.device.interface_dma.channels), NO_CHANNEL)
    for number, place in enumerate(target.ddr_channels):
        numbers[place] = number
    at_ddr = groups.row == INTERFACE_ROW
    operation, writes = groups.operation[at_ddr], ~groups.sends[at_ddr]
    direction, channel = np.full(operations, MOVE), np.full(operations, NO_CHANNEL)
    direction[operation] = np.where(writes, WRITE, READ)
    channel[operation] = numbers[groups.column[at_ddr], groups.channel[at_ddr]] + writes * len(target.ddr_channels)
    return {"size_bytes": size_bytes, "direction": direction, "channel": channel}


def _tile_ends(groups: _Groups, is_kernel: Flags) -> TileEnds:
    rows = np.flatnonzero((groups.row != INTERFACE_ROW) & ~is_kernel[groups.operation])
    return TileEnds(
        transfer=(np.cumsum(~is_kernel) - 1)[groups.operation[rows]],
        column=groups.column[rows],
        memory_tile=groups.row[rows] - 1,
        channel=groups.channel[rows],
        sends=groups.sends[rows],
        discards=groups.discards[rows],
    )


def _role(program: Program, instruction: Instruction) -> str:
    if isinstance(instruction, Kernel):
        return "ofm"
    source = program.buffers[instruction.source.buffer]
    return source.role if isinstance(source, DdrBuffer) else program.buffers[instruction.target.buffer].role


def _field(records: Sequence[object], name: str) -> Integers:
    return np.fromiter(map(attrgetter(name), records), np.int64, len(records))


def _whole(values: Iterable[float]) -> Integers:
    return np.rint(np.fromiter(values, np.float64)).astype(np.int64)
