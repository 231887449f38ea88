"""The maps of L2 and L3: every buffer's address and lifetime, and what it is to each layer."""

import math
from collections import defaultdict

from mapper.report.details.lifetimes import Times, reads_of, write_of
from mapper.report.details.tables import Vectors, table_of
from snapshot_format.details.mapping import PHASES, ROLES, Buffers, Uses
from snapshot_format.program import Kernel, L2Buffer, Program, Role

_SINGLE, _PING = PHASES.index("single"), PHASES.index("ping")


def buffer_table(program: Program, lifetimes: Times, vectors: Vectors) -> Buffers:
    born, dead = lifetimes
    phases = _phases(program)
    rows = []
    for buffer, phase, start, end in zip(program.buffers, phases, born.tolist(), dead.tolist(), strict=True):
        if isinstance(buffer, L2Buffer):
            place = (0, buffer.memory_tile, vectors[buffer.columns], buffer.offset_bytes)
        else:
            place = (1, buffer.region, vectors[()], buffer.offset_bytes)
        content = (math.prod(buffer.dims), vectors[buffer.dims], buffer.tensor, ROLES.index(buffer.role))
        rows.append((*place, *content, phase, start, end))
    return table_of(Buffers, rows)


def use_table(program: Program) -> Uses:
    uses: dict[tuple[int, int], tuple[Role, bool]] = {}
    for each in program.instructions:
        for access in reads_of(each):
            if (each.layer, access.buffer) not in uses:
                buffer = program.buffers[access.buffer]
                left_in_l2 = isinstance(buffer, L2Buffer) and buffer.role != "weights"
                uses[each.layer, access.buffer] = ("ifm", True) if left_in_l2 else (buffer.role, False)
        written = write_of(each).buffer
        if isinstance(each, Kernel):
            uses[each.layer, written] = ("ofm", False)
        else:
            uses.setdefault((each.layer, written), (program.buffers[written].role, False))
    return table_of(Uses, ((*key, ROLES.index(role), int(resident)) for key, (role, resident) in sorted(uses.items())))


def _phases(program: Program) -> list[int]:
    """Where a layer's calls on a column each bring new buffers of a tensor, these alternate."""
    turns: dict[tuple[int, int, int], dict[int, list[int]]] = defaultdict(lambda: defaultdict(list))
    seen = set()
    for index, kernel in enumerate(program.instructions):
        if isinstance(kernel, Kernel):
            for access in (*reads_of(kernel), write_of(kernel)):
                if access.buffer not in seen:
                    seen.add(access.buffer)
                    tensor = program.buffers[access.buffer].tensor
                    turns[kernel.layer, kernel.column, tensor][index].append(access.buffer)
    phases = [_SINGLE] * len(program.buffers)
    for calls in turns.values():
        for turn, buffers in enumerate(calls.values() if len(calls) > 1 else ()):
            for buffer in buffers:
                phases[buffer] = _PING + turn % 2
    return phases
