"""Whether resident weights are still there when the next inference begins."""

import math
from collections import defaultdict
from collections.abc import Iterator

from mapper.machine.checker.faults import Fault, buffer_fault, buffer_name, instruction_fault
from snapshot_format.program import DdrBuffer, Kernel, L2Buffer, Program, Transfer
from snapshot_format.target import Target


def residence_faults(program: Program, _target: Target) -> Iterator[Fault]:
    """They come from a weights region, into buffers that nothing else writes and no other buffer overlaps."""
    transfers, kept = frozenset(program.resident), set()
    for index in transfers:
        transfer = program.instructions[index]
        source = program.buffers[transfer.source.buffer] if isinstance(transfer, Transfer) else None
        if (
            isinstance(transfer, Transfer)
            and isinstance(source, DdrBuffer)
            and program.regions[source.region].kind == "weights"
        ):
            kept.add(transfer.target.buffer)
        else:
            yield instruction_fault(program, "mismatch", index, "is marked as resident, and is no transfer of weights")
    if not kept:
        return
    for index, instruction in enumerate(program.instructions):
        written = instruction.output.access if isinstance(instruction, Kernel) else instruction.target
        if written.buffer in kept and index not in transfers:
            yield instruction_fault(program, "overlap", index, "writes {}, which is resident", written.buffer)
    yield from _overlaps(program, kept)


def _overlaps(program: Program, kept: set[int]) -> Iterator[Fault]:
    tiles: dict[tuple[int, int], list[tuple[int, int, int]]] = defaultdict(list)
    for index, buffer in enumerate(program.buffers):
        for column in buffer.columns if isinstance(buffer, L2Buffer) else ():
            assert isinstance(buffer, L2Buffer)
            tiles[column, buffer.memory_tile].append((buffer.offset_bytes, math.prod(buffer.dims), index))
    for spans in tiles.values():
        # Of all the buffers so far and of the resident ones, that which reaches furthest.
        furthest = {False: (0, 0), True: (0, 0)}
        for offset_bytes, size_bytes, index in sorted(spans):
            end_bytes, other = furthest[index not in kept]
            if offset_bytes < end_bytes:
                what = f"shares bytes with {buffer_name(program, other)}, and one of them is resident"
                yield buffer_fault(program, "overlap", index, what)
            for only_resident in {False, index in kept}:
                furthest[only_resident] = max(furthest[only_resident], (offset_bytes + size_bytes, index))
