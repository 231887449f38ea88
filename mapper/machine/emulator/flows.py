"""Runs a control program: every word is taken from, and put at, the address that a descriptor gives it."""

import functools
import math
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from mapper.machine.checker.control import Flow
from mapper.machine.ddr import Bytes
from mapper.machine.emulator.turn import UNWRITTEN, Turn
from mapper.machine.kernels.call import require_room
from mapper.machine.parts import call_offsets_words, call_reads
from mapper.machine.walks import end_words, walk_levels
from mapper.target.dma import Levels
from snapshot_format.control import INTERFACE_ROW, TaskGroup, Walk
from snapshot_format.errors import SnapshotError
from snapshot_format.numbers import WORD_BYTES
from snapshot_format.program import DdrBuffer, Kernel, Program, Transfer

_Words = NDArray[np.uint32]


def flows_by_unit(program: Program, flows: list[Flow]) -> list[list[Flow]]:
    """Units share only streams of weights, which nothing writes. So each can take its turn alone, or stay idle."""
    if program.units == 1:
        return [flows]
    found: list[list[Flow]] = [[] for _ in range(program.units)]
    for flow in flows:
        instruction = program.instructions[flow.instruction]
        source = program.buffers[instruction.source.buffer] if isinstance(instruction, Transfer) else None
        if not (isinstance(source, DdrBuffer) and program.regions[source.region].kind == "weights"):
            found[flow.unit].append(flow)
            continue
        shares: dict[int, list[TaskGroup]] = {}
        for group in flow.receivers:
            column = group.column + group.tasks[0].descriptors[0].walk.place
            shares.setdefault(min(column // program.unit_columns, program.units - 1), []).append(group)
        for unit, receivers in shares.items():
            found[unit].append(Flow(flow.instruction, unit, flow.senders, receivers))
    return found


def run_flows(turn: Turn, flows: list[Flow]) -> None:
    instructions = turn.program.instructions
    for index, _, senders, receivers in flows:
        try:
            if isinstance(instruction := instructions[index], Kernel):
                _call(turn, instruction, senders, receivers)
            else:
                _stream(turn, senders[0], receivers)
        except SnapshotError as error:
            raise turn.failure(index, error) from None


def _stream(turn: Turn, sender: TaskGroup, receivers: list[TaskGroup]) -> None:
    words = _words(turn, sender, sender.tasks[0].descriptors[0].walk)
    if len(receivers) > 1:
        words = words.copy()  # A receiver may write what the sender has read.
    for group in receivers:
        walk = group.tasks[0].descriptors[0].walk
        if group.row == INTERFACE_ROW and turn.program.regions[walk.place].kind in ("input", "weights"):
            raise SnapshotError(f"it writes region {walk.place}, which is only to be read")
        if group.discards:
            # Its steps overlap, so all that it leaves is rubbish.
            _memory(turn, group, walk)[walk.offset_words * WORD_BYTES : end_words(walk) * WORD_BYTES] = UNWRITTEN
        else:
            written = _words(turn, group, walk)
            written[...] = words.reshape(written.shape)


def _call(turn: Turn, kernel: Kernel, senders: list[TaskGroup], receivers: list[TaskGroup]) -> None:
    accesses = call_reads(kernel)
    offsets = call_offsets_words(accesses)
    delivered = _blank(offsets[-1] * WORD_BYTES)
    for in_l2, in_call in _pieces(turn, senders, delivered):
        in_call[...] = in_l2
    reads = []
    for access, offset_words in zip(accesses, offsets, strict=False):
        if access.tile[-1] % WORD_BYTES:
            raise SnapshotError(f"it takes part of a word from buffer {access.buffer}")
        reads.append(np.ndarray(access.tile, np.uint8, delivered, offset_words * WORD_BYTES))
    result = _blank(math.prod(kernel.output.access.tile))
    turn.call(kernel, reads, result.reshape(kernel.output.access.tile))
    for in_l2, in_call in _pieces(turn, receivers, result):
        in_l2[...] = in_call


def _blank(size_bytes: int) -> Bytes:
    require_room(size_bytes)
    return np.empty(size_bytes, np.uint8)


def _pieces(turn: Turn, groups: list[TaskGroup], call_bytes: Bytes) -> Iterator[tuple[_Words, _Words]]:
    """Each descriptor's words in L2, and in all that a call reads or writes, which they must cover exactly."""
    pieces = [(descriptor, group) for group in groups for task in group.tasks for descriptor in task.descriptors]
    pieces.sort(key=lambda piece: piece[0].call_offset_words)
    done_bytes = 0
    for descriptor, group in pieces:
        in_l2 = _words(turn, group, descriptor.walk)
        if descriptor.call_offset_words * WORD_BYTES != done_bytes or done_bytes + in_l2.nbytes > call_bytes.size:
            break
        yield in_l2, np.ndarray(in_l2.shape, np.uint32, call_bytes, done_bytes)
        done_bytes += in_l2.nbytes
    else:
        if done_bytes == call_bytes.size:
            return
    raise SnapshotError(f"its streams do not carry each word of the call once, from byte {done_bytes} on")


def _memory(turn: Turn, group: TaskGroup, walk: Walk) -> Bytes:
    if group.row == INTERFACE_ROW:
        return turn.regions[walk.place]
    return turn.l2[group.column + walk.place, group.row - 1]


def _words(turn: Turn, group: TaskGroup, walk: Walk) -> _Words:
    """A view, whose row-major order is the stream's. Loading has shown that it lies inside its memory."""
    if (levels := walk_levels(walk)) is None:
        raise SnapshotError("a descriptor stops part of the way through a line")
    shape, strides = _geometry(levels)
    return np.ndarray(shape, np.uint32, _memory(turn, group, walk), walk.offset_words * WORD_BYTES, strides)


@functools.lru_cache(maxsize=1 << 16)
def _geometry(levels: Levels) -> tuple[tuple[int, ...], tuple[int, ...]]:
    outermost_first = levels[::-1] or ((1, 1),)
    require_room(math.prod(count for count, _ in levels))
    return tuple(count for count, _ in outermost_first), tuple(step * WORD_BYTES for _, step in outermost_first)
