"""Runs a program that has no control, as those of format 1: in program order, on the bytes of its accesses."""

import math

from mapper.machine.ddr import Bytes
from mapper.machine.emulator.turn import Turn
from mapper.machine.parts import call_reads
from snapshot_format.errors import SnapshotError
from snapshot_format.program import Access, L2Buffer, Transfer


def run_instructions(turn: Turn) -> None:
    for index, instruction in enumerate(turn.program.instructions):
        try:
            if isinstance(instruction, Transfer):
                _transfer(turn, instruction)
            else:
                reads = [_operand(turn, access, instruction.column) for access in call_reads(instruction)]
                turn.call(instruction, reads, _operand(turn, instruction.output.access, instruction.column))
        except SnapshotError as error:
            raise turn.failure(index, error) from None


def _transfer(turn: Turn, transfer: Transfer) -> None:
    data = _streamed(turn, transfer.source, _columns(turn, transfer.source)[0], transfer.slices)
    if data.size != math.prod(transfer.target.tile):
        raise SnapshotError("its two ends differ in size")
    for column in _columns(turn, transfer.target):
        written = _streamed(turn, transfer.target, column, transfer.slices)
        written[...] = data = data.reshape(written.shape)


def _streamed(turn: Turn, access: Access, column: int, slices: int) -> Bytes:
    """One end of a transfer, in the order of its stream."""
    tile = _bytes(turn, access, column)
    if slices == 1 or not isinstance(turn.program.buffers[access.buffer], L2Buffer):
        return tile
    if access.tile[-1] % slices:
        raise SnapshotError(f"it cannot cut buffer {access.buffer} into {slices} slices")
    return tile.reshape(*access.tile[:-1], slices, -1).transpose(3, 0, 1, 2, 4)


def _operand(turn: Turn, access: Access, column: int) -> Bytes:
    columns = _columns(turn, access)
    if column in columns:
        return _bytes(turn, access, column)
    if columns not in ((column - 1,), (column + 1,)):
        raise SnapshotError(f"buffer {access.buffer} is out of the reach of column {column}")
    return _bytes(turn, access, columns[0])


def _columns(turn: Turn, access: Access) -> tuple[int, ...]:
    buffer = turn.program.buffers[access.buffer]
    return buffer.columns if isinstance(buffer, L2Buffer) else (0,)


def _bytes(turn: Turn, access: Access, column: int) -> Bytes:
    buffer = turn.program.buffers[access.buffer]
    if not isinstance(buffer, L2Buffer):
        memory = turn.regions[buffer.region]
    elif column < turn.program.unit_columns:
        memory = turn.l2[turn.first_column + column, buffer.memory_tile]
    else:
        raise SnapshotError(f"its unit has no column {column} with buffer {access.buffer}")
    end = buffer.offset_bytes + math.prod(buffer.dims)
    if end > memory.size:
        raise SnapshotError(f"buffer {access.buffer} runs past the end of its memory")
    whole = memory[buffer.offset_bytes : end].reshape(buffer.dims)
    (sample, row, width, byte), (samples, rows, widths, size_bytes) = access.start, access.tile
    tile = whole[sample : sample + samples, row : row + rows, width : width + widths, byte : byte + size_bytes]
    if tile.shape != access.tile:
        raise SnapshotError(f"it reaches outside buffer {access.buffer}")
    return tile
