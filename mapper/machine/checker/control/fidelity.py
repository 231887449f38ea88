"""Whether the operations carry out every instruction of every active unit: the same words, in the same order."""

import functools
import math
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator

from mapper.machine.checker.control.queues import Queues
from mapper.machine.checker.faults import Fault, buffer_name, group_name, instruction_fault
from mapper.machine.parts import call_offsets_words, call_reads
from mapper.machine.walks import end_words, merged, walk_levels
from mapper.target.dma import Levels, access_levels
from snapshot_format.control import INTERFACE_ROW, Control, Operation, Walk
from snapshot_format.numbers import WORD_BYTES
from snapshot_format.program import Access, Kernel, L2Buffer, Program, Transfer

_Piece = tuple[int, int, Walk]
"""A kernel's descriptor: its offset in the call, its row and its walk."""


def fidelity_faults(
    program: Program, control: Control, queues: Queues, units: int, left_out: frozenset[int]
) -> Iterator[Fault]:
    comparer = _Comparer(program, control, units)
    for index, operation in enumerate(control.operations):
        instruction = program.instructions[operation.instruction]
        senders, receivers = queues.sending_groups[index], queues.receiving_groups[index]
        if isinstance(instruction, Kernel):
            what = comparer.call(operation, instruction, senders, receivers)
        else:
            what = comparer.transfer(operation, instruction, senders[0], receivers)
        if what:
            yield instruction_fault(program, "mismatch", operation.instruction, what)
    bases = range(0, units * program.unit_columns, program.unit_columns)
    for index, instruction in enumerate(program.instructions):
        if isinstance(instruction, Kernel):
            columns: tuple[int, ...] = (instruction.column,)
        else:
            written = program.buffers[instruction.target.buffer]
            columns = written.columns if isinstance(written, L2Buffer) else (0,)
        wanted = [] if index in left_out else sorted({base + column for base in bases for column in columns})
        served = comparer.served[index]
        if sorted(served) != wanted:
            what = f"must be carried out once for each of columns {wanted}, and is for {sorted(served)}"
            yield instruction_fault(program, "mismatch", index, what)


class _Comparer:
    def __init__(self, program: Program, control: Control, units: int) -> None:
        self.served: list[list[int]] = [[] for _ in program.instructions]
        """By instruction, the columns that it is seen to write. DDR counts as a unit's first."""
        self._program, self._control, self._groups, self._units = program, control, control.groups, units
        self._last_calls: dict[int, int] = {}
        self._right_pieces: dict[tuple[int, bool], list[_Piece]] = {}
        """The units' calls mostly have the same descriptors."""
        self._buffer_under = functools.cache(self._find_buffer_under)
        self._tiles: defaultdict[tuple[int, int], list[int]] = defaultdict(list)
        for index, buffer in enumerate(program.buffers):
            if isinstance(buffer, L2Buffer):
                for column in buffer.columns:
                    self._tiles[column, buffer.memory_tile + 1].append(index)

    def transfer(self, operation: Operation, transfer: Transfer, sender: int, receivers: list[int]) -> str | None:
        program, served = self._program, self.served[operation.instruction]
        base, source = operation.unit * program.unit_columns, program.buffers[transfer.source.buffer]
        is_shared = not isinstance(source, L2Buffer) and program.regions[source.region].kind == "weights"
        if is_shared and operation.unit:
            return f"reads weights in an operation of unit {operation.unit}, and those are unit 0's"
        group = self._groups[sender]
        walk = group.tasks[0].descriptors[0].walk
        is_elsewhere = isinstance(source, L2Buffer) and group.column + walk.place != base + source.columns[0]
        if is_elsewhere or group.discards or not self._is_whole(walk, group.row, transfer.source, transfer.slices):
            return f"has {group_name(self._control, sender)}, which does not read the words of its source"
        right: tuple[Walk, int] | None = None
        for index in receivers:
            group = self._groups[index]
            walk = group.tasks[0].descriptors[0].walk
            column = base if group.row == INTERFACE_ROW else group.column + walk.place
            if group.discards:
                if group.row == INTERFACE_ROW:
                    return f"has {group_name(self._control, index)}, which discards into DDR"
                if (under := self._buffer_under(column, group.row, walk.offset_words, end_words(walk))) is not None:
                    return f"has {group_name(self._control, index)}, which discards over {buffer_name(program, under)}"
                continue
            served.append(column)
            if (walk, group.row) != right and not self._is_whole(walk, group.row, transfer.target, transfer.slices):
                return f"has {group_name(self._control, index)}, which does not write the words of its target"
            right = (walk, group.row)
            if not is_shared and not base <= column < base + program.unit_columns:
                return f"has {group_name(self._control, index)}, which writes outside unit {operation.unit}"
        return None

    def call(self, operation: Operation, kernel: Kernel, senders: list[int], receivers: list[int]) -> str | None:
        index, column = operation.instruction, operation.unit * self._program.unit_columns + kernel.column
        self.served[index].append(column)
        last, self._last_calls[column] = self._last_calls.get(column, -1), index
        if last > index:
            return f"is called after kernel {last} in column {column}, against the program's order"
        for writes, groups in ((False, senders), (True, receivers)):
            pieces = [
                (descriptor.call_offset_words, group.row, descriptor.walk)
                for group in map(self._groups.__getitem__, groups)
                for task in group.tasks
                for descriptor in task.descriptors
            ]
            if pieces == self._right_pieces.get((index, writes)):
                continue
            accesses = [kernel.output.access] if writes else call_reads(kernel)
            if (at := self._first_wrong_word(pieces, accesses, kernel.column)) is not None:
                verb = "writes" if writes else "reads"
                return f"has descriptors in column {column} that differ from what it {verb}, from word {at} on"
            if self._units > 1:
                self._right_pieces[index, writes] = pieces
        return None

    def _first_wrong_word(self, pieces: list[_Piece], accesses: list[Access], column: int) -> int | None:
        offsets, done = call_offsets_words(accesses), 0
        for offset, row, walk in sorted(pieces, key=lambda piece: piece[0]):
            if offset != done or done == offsets[-1]:
                return done
            at = bisect_right(offsets, offset) - 1
            buffer = self._program.buffers[accesses[at].buffer]
            assert isinstance(buffer, L2Buffer)
            reach = 0 if column in buffer.columns else buffer.columns[0] - column
            if walk.place != reach or not self._is_stretch(walk, row, accesses[at], 1, offset - offsets[at]):
                return done
            done += walk.length_words
        return None if done == offsets[-1] else done

    def _is_whole(self, walk: Walk, row: int, access: Access, slices: int) -> bool:
        is_as_long = walk.length_words * walk.iterations * WORD_BYTES == math.prod(access.tile)
        return is_as_long and self._is_stretch(walk, row, access, slices, 0)

    def _is_stretch(self, walk: Walk, row: int, access: Access, slices: int, first_word: int) -> bool:
        """Whether a walk visits the access's words from `first_word` on, for as long as it lasts."""
        buffer = self._program.buffers[access.buffer]
        if isinstance(buffer, L2Buffer):
            if row != buffer.memory_tile + 1:
                return False
        elif row == INTERFACE_ROW and walk.place == buffer.region:
            slices = 1
        else:
            return False
        (_, rows, width, size_bytes), (sample, down, across, byte) = buffer.dims, access.start
        base_words = (buffer.offset_bytes + ((sample * rows + down) * width + across) * size_bytes + byte) // WORD_BYTES
        stretch = _stretch(buffer.dims, access.tile, slices, first_word, walk.length_words * walk.iterations)
        return stretch == (walk.offset_words - base_words, walk_levels(walk))

    def _find_buffer_under(self, column: int, row: int, low_words: int, high_words: int) -> int | None:
        unit, within = divmod(column, self._program.unit_columns)
        for index in self._tiles[within, row] if unit < self._units else ():
            buffer = self._program.buffers[index]
            if (
                -math.prod(buffer.dims)
                < buffer.offset_bytes - low_words * WORD_BYTES
                < (high_words - low_words) * WORD_BYTES
            ):
                return index
        return None


@functools.lru_cache(maxsize=1 << 16)
def _stretch(
    dims: tuple[int, ...], tile: tuple[int, ...], slices: int, first_word: int, length_words: int
) -> tuple[int, Levels] | None:
    """The offset and the loops of some of an access's words. None unless they are whole turns of one loop."""
    offset_words, loops = 0, []
    for count, step in merged(access_levels(dims, tile, slices)):
        first_word, turn = divmod(first_word, count)
        turns = min(length_words, count)
        if turn + turns > count or length_words % turns:
            return None
        offset_words += turn * step
        loops.append((turns, step))
        length_words //= turns
    return (offset_words, merged(loops)) if length_words == 1 else None
