"""Every use of every buffer, and for each use the writes that it touches."""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator
from typing import Any, Final, NamedTuple

import numpy as np

from mapper.machine.checker.order import HappensBefore, TooTangledError
from snapshot_format.program import Access, DdrBuffer, L2Buffer, Program, Transfer

NOBODY: Final = -1
ALL_COLUMNS: Final = -1
_MAX_CELLS: Final = 1 << 25
_CELLS_A_STEP: Final = 64


class Use(NamedTuple):
    instruction: int
    access: Access
    writes: bool
    column: int
    """A kernel's column; a transfer touches every copy."""


def buffer_uses(program: Program) -> dict[int, list[Use]]:
    """The uses of each buffer that may be written, in program order, and the buffers by their first use.

    Buffers that describe the same array of an output count as one.
    """
    same: dict[tuple[object, ...], int] = {}
    owners = []
    for index, buffer in enumerate(program.buffers):
        kind = program.regions[buffer.region].kind if isinstance(buffer, DdrBuffer) else None
        if isinstance(buffer, L2Buffer) or kind == "scratch":
            owners.append(index)
        elif kind == "output":
            owners.append(same.setdefault((buffer.region, buffer.offset_bytes, buffer.dims), index))
        else:
            owners.append(NOBODY)
    uses: dict[int, list[Use]] = {}
    for index, instruction in enumerate(program.instructions):
        if isinstance(instruction, Transfer):
            reads, written, column = [instruction.source], instruction.target, ALL_COLUMNS
        else:
            reads = [part.access for parts in instruction.inputs for part in parts]
            reads += [instruction.constants] if instruction.constants else []
            written, column = instruction.output.access, instruction.column
        for access in reads:
            uses.setdefault(owners[access.buffer], []).append(Use(index, access, False, column))
        uses.setdefault(owners[written.buffer], []).append(Use(index, written, True, column))
    uses.pop(NOBODY, None)
    return uses


class UseGrid:
    """A buffer, cut into cells at the edges of its writes, so that each write covers whole cells."""

    def __init__(self, dims: tuple[int, ...], writes: list[Access], order: HappensBefore) -> None:
        self._order = order
        self._cuts = []
        for axis, size in enumerate(dims):
            edges = {write.start[axis] for write in writes} | {write.start[axis] + write.tile[axis] for write in writes}
            self._cuts.append(sorted(edges | {0, size}))
        self._shape = [len(cuts) - 1 for cuts in self._cuts]
        if math.prod(self._shape) > _MAX_CELLS:
            raise TooTangledError
        self._cut_axes = [(axis, cuts) for axis, cuts in enumerate(self._cuts) if len(cuts) > 2]

    def writers(self, uses: Iterable[Use]) -> Iterator[tuple[Use, set[int]]]:
        """Each use, with whoever last wrote its bytes among the uses so far; NOBODY stands for none."""
        cells = np.full([len(cuts) - 1 for _, cuts in self._cut_axes], NOBODY, np.int32)
        self._order.spend(cells.size // _CELLS_A_STEP)
        for use in uses:
            start, tile = use.access.start, use.access.tile
            spans: list[Any] = [
                slice(bisect_right(cuts, start[axis]) - 1, bisect_left(cuts, start[axis] + tile[axis]))
                for axis, cuts in self._cut_axes
            ]
            touched = cells[(*spans, ...)]
            if touched.size > _CELLS_A_STEP:
                self._order.spend(touched.size // _CELLS_A_STEP)
            yield use, set(touched.ravel().tolist())
            if use.writes:
                touched[...] = use.instruction


def last_writers(dims: tuple[int, ...], uses: list[Use], order: HappensBefore) -> Iterable[tuple[Use, set[int]]]:
    first = uses[0]
    writes = [use.access for use in uses if use.writes]
    if first.writes and len(writes) == 1 and first.access.tile == dims:
        writer = {first.instruction}
        return [(use, writer) for use in uses[1:]]
    return UseGrid(dims, writes, order).writers(uses)


def next_writers(dims: tuple[int, ...], uses: list[Use], order: HappensBefore) -> Iterable[tuple[Use, set[int]]]:
    """Each read that a write follows, with whoever next writes its bytes."""
    first_read = next((position for position, use in enumerate(uses) if not use.writes), len(uses))
    writes = [use.access for use in uses[first_read:] if use.writes]
    if not writes:
        return ()
    return (pair for pair in UseGrid(dims, writes, order).writers(reversed(uses[first_read:])) if not pair[0].writes)
