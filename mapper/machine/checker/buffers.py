"""Whether the units lie inside the IP, and each buffer inside its memory."""

import math
from collections.abc import Iterator

from mapper.machine.checker.faults import Fault, buffer_fault
from snapshot_format.numbers import WORD_BYTES
from snapshot_format.program import L2Buffer, Program
from snapshot_format.target import Target


def unit_faults(program: Program, target: Target) -> Iterator[Fault]:
    if program.units * program.unit_columns > target.columns:
        units = f"{program.units} units of {program.unit_columns} columns"
        yield Fault("column", f"{units} do not fit the IP's {target.columns} columns")


def buffer_faults(program: Program, target: Target) -> Iterator[Fault]:
    device = target.device
    for index, buffer in enumerate(program.buffers):
        if isinstance(buffer, L2Buffer):
            home, size_bytes = "memory tile", device.memory_tile_bytes
            if min(buffer.columns) < 0 or max(buffer.columns) >= program.unit_columns:
                what = f"is in columns {buffer.columns}, and a unit has {program.unit_columns}"
                yield buffer_fault(program, "column", index, what)
            if not 0 <= buffer.memory_tile < device.memory_rows:
                what = f"is in memory tile {buffer.memory_tile}, and a column has {device.memory_rows}"
                yield buffer_fault(program, "bounds", index, what)
        else:
            home, size_bytes = "region", program.regions[buffer.region].size_bytes
        end = buffer.offset_bytes + math.prod(buffer.dims)
        if not 0 <= buffer.offset_bytes < end <= size_bytes:
            what = f"takes bytes {buffer.offset_bytes} to {end} of a {home} of {size_bytes}"
            yield buffer_fault(program, "bounds", index, what)
        if buffer.offset_bytes % WORD_BYTES or buffer.dims[-1] % WORD_BYTES:
            what = f"starts at byte {buffer.offset_bytes} with lines of {buffer.dims[-1]} bytes: not whole words"
            yield buffer_fault(program, "alignment", index, what)
