"""When each buffer is live in the first round. Units share DDR, so each has its own times."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from mapper.report.runs import Integers, ProgramRuns, integers
from snapshot_format.program import Access, DdrBuffer, Instruction, Kernel, L2Buffer


class Times(NamedTuple):
    start: Integers
    end: Integers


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


def unit_ends(runs: ProgramRuns, unit: int) -> Integers:
    """The rows of the first round's `ends` that send or take data of that unit."""
    ends = runs.rounds[0].ends
    return np.flatnonzero(~ends.discards & ((ends.column - runs.first_column) // runs.program.unit_columns == unit))


def instruction_times(runs: ProgramRuns, unit: int) -> Times:
    """A transfer that takes several streams lasts from the first one's start to the last one's end."""
    first, count = runs.rounds[0], len(runs.program.instructions)
    start, end = np.full(count, first.cycles), np.zeros(count, np.int64)
    kernel_rows, transfer_rows = np.flatnonzero(first.kernels.unit == unit), first.ends.transfer[unit_ends(runs, unit)]
    for each, rows in ((first.kernels, kernel_rows), (first.transfers, transfer_rows)):
        np.minimum.at(start, each.instruction[rows], each.start[rows])
        np.maximum.at(end, each.instruction[rows], each.end[rows])
    return Times(start, end)


def layer_times(runs: ProgramRuns, unit: int) -> Times:
    """From a layer's first kernel call to its last."""
    first, count = runs.rounds[0], len(runs.program.layers)
    start, end = np.full(count, first.cycles), np.zeros(count, np.int64)
    rows = first.kernels.unit == unit
    np.minimum.at(start, first.kernels.layer[rows], first.kernels.start[rows])
    np.maximum.at(end, first.kernels.layer[rows], first.kernels.end[rows])
    return Times(start, end)


def buffer_lifetimes(runs: ProgramRuns) -> Iterator[Times]:
    """For each unit, from a buffer's first access to its last. Resident ones, and the host's, last the whole round."""
    program, cycles = runs.program, runs.rounds[0].cycles
    accesses = [
        (index, access.buffer)
        for index, instruction in enumerate(program.instructions)
        for access in (*reads_of(instruction), write_of(instruction))
    ]
    users, buffers = np.array(accesses, np.int64).reshape(-1, 2).T
    lasting = integers(
        index
        for index, buffer in enumerate(program.buffers)
        if isinstance(buffer, DdrBuffer) and program.regions[buffer.region].kind != "scratch"
    )
    lasting = np.union1d(lasting, integers(write_of(program.instructions[index]).buffer for index in program.resident))
    for unit in range(runs.rounds[0].units):
        start, end = instruction_times(runs, unit)
        born, dead = np.full(len(program.buffers), cycles), np.zeros(len(program.buffers), np.int64)
        np.minimum.at(born, buffers, start[users])
        np.maximum.at(dead, buffers, end[users])
        born[lasting], dead[lasting] = 0, cycles
        yield Times(np.minimum(born, dead), dead)


def l2_peak_bytes(runs: ProgramRuns) -> int:
    """The most that is live at once in any one column."""
    copies = [
        (index, column, math.prod(buffer.dims))
        for index, buffer in enumerate(runs.program.buffers)
        if isinstance(buffer, L2Buffer)
        for column in buffer.columns
    ]
    buffer, column, size_bytes = np.array(copies, np.int64).reshape(-1, 3).T
    changes = np.concatenate((size_bytes, -size_bytes))
    peak = 0
    for born, dead in buffer_lifetimes(runs):
        # Each column's changes sum to zero, so one running total serves them all.
        order = np.lexsort((changes, np.concatenate((born[buffer], dead[buffer])), np.tile(column, 2)))
        peak = max(peak, int(np.cumsum(changes[order]).max(initial=0)))
    return peak
