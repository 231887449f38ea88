"""When each buffer is live, in unit 0 of the first round."""

import math
from collections.abc import Iterator

import numpy as np

from mapper.report.runs import Integers, ProgramRuns, integers
from snapshot_format.program import Access, DdrBuffer, Instruction, Kernel, L2Buffer


def reads_of(instruction: Instruction) -> Iterator[Access]:
    if not isinstance(instruction, Kernel):
        yield instruction.source
        return
    for parts in instruction.inputs:
        for part in parts:
            yield part.access
    if instruction.constants is not None:
        yield instruction.constants


def write_of(instruction: Instruction) -> Access:
    return instruction.output.access if isinstance(instruction, Kernel) else instruction.target


def first_unit_ends(runs: ProgramRuns) -> Integers:
    """The rows of the first round's `ends` that send or take data of unit 0."""
    ends = runs.rounds[0].ends
    return np.flatnonzero(~ends.discards & (ends.column < runs.first_column + runs.program.unit_columns))


def instruction_times(runs: ProgramRuns) -> tuple[Integers, Integers]:
    """A transfer that takes several streams lasts from the first one's start to the last one's end."""
    first, count = runs.rounds[0], len(runs.program.instructions)
    start, end = np.full(count, first.cycles), np.zeros(count, np.int64)
    kernel_rows, transfer_rows = np.flatnonzero(first.kernels.unit == 0), first.ends.transfer[first_unit_ends(runs)]
    for each, rows in ((first.kernels, kernel_rows), (first.transfers, transfer_rows)):
        np.minimum.at(start, each.instruction[rows], each.start[rows])
        np.maximum.at(end, each.instruction[rows], each.end[rows])
    return start, end


def buffer_lifetimes(runs: ProgramRuns) -> tuple[Integers, Integers]:
    """From a buffer's first access to its last. What the host fills or reads lasts the whole round."""
    program, cycles = runs.program, runs.rounds[0].cycles
    users, buffers = [], []
    for index, instruction in enumerate(program.instructions):
        for access in (*reads_of(instruction), write_of(instruction)):
            users.append(index)
            buffers.append(access.buffer)
    start, end = instruction_times(runs)
    born, dead = np.full(len(program.buffers), cycles), np.zeros(len(program.buffers), np.int64)
    np.minimum.at(born, integers(buffers), start[integers(users)])
    np.maximum.at(dead, integers(buffers), end[integers(users)])
    for index, buffer in enumerate(program.buffers):
        if isinstance(buffer, DdrBuffer) and program.regions[buffer.region].kind != "scratch":
            born[index], dead[index] = 0, cycles
    return np.minimum(born, dead), dead


def l2_peak_bytes(runs: ProgramRuns) -> int:
    """The most that is live at once in any one column."""
    born, dead = buffer_lifetimes(runs)
    copies = [
        (index, column, math.prod(buffer.dims))
        for index, buffer in enumerate(runs.program.buffers)
        if isinstance(buffer, L2Buffer)
        for column in buffer.columns
    ]
    buffer, column, size_bytes = np.array(copies, np.int64).reshape(-1, 3).T
    changes = np.concatenate((size_bytes, -size_bytes))
    # Each column's changes sum to zero, so one running total serves them all.
    order = np.lexsort((changes, np.concatenate((born[buffer], dead[buffer])), np.tile(column, 2)))
    return int(np.cumsum(changes[order]).max(initial=0))
