"""Whether a program makes sense at all: indexes in range, layers consistent, sizes bounded.

A program that passes cannot crash the checker. Whether it is legal on its target, and so safe
to emulate, simulate or list, is the checker's question.
"""

from collections.abc import Iterator
from typing import Final

from snapshot_format.errors import SnapshotError
from snapshot_format.limits import MAX_BATCH, MAX_SNAPSHOT_BYTES
from snapshot_format.program import DdrBuffer, Instruction, Program, Transfer
from snapshot_format.validate.control import control_faults
from snapshot_format.validate.layer import layer_fault

MAX_COLUMNS: Final = 1024
MAX_PORTS: Final = 1 << 16
MAX_INSTRUCTIONS: Final = 1 << 22
MAX_DDR_BYTES: Final = 2 * MAX_SNAPSHOT_BYTES
"""Of all regions, over all units."""


def validate_program(program: Program) -> None:
    """Raises SnapshotError with the first thing that is wrong."""
    for faults in (_size_faults, _region_faults, _layer_faults, _buffer_faults, _instruction_faults, control_faults):
        for fault in faults(program):
            raise SnapshotError(fault)


def _size_faults(program: Program) -> Iterator[str]:
    if program.samples > MAX_BATCH:
        yield f"the program runs {program.samples} samples, past the limit of {MAX_BATCH}"
    if program.samples % program.unit_samples:
        yield f"the program's {program.samples} samples are no multiple of a unit's {program.unit_samples}"
    if program.units * program.unit_columns > MAX_COLUMNS:
        yield f"the program takes {program.units * program.unit_columns} columns, past the limit of {MAX_COLUMNS}"
    if len(program.instructions) > MAX_INSTRUCTIONS:
        yield f"the program has {len(program.instructions)} instructions, past the limit of {MAX_INSTRUCTIONS}"


def _region_faults(program: Program) -> Iterator[str]:
    total_bytes = sum(each.size_bytes * (1 if each.kind == "weights" else program.units) for each in program.regions)
    if total_bytes > MAX_DDR_BYTES:
        yield f"the program's regions take {total_bytes} bytes of DDR, past the limit of {MAX_DDR_BYTES}"
    seen = set()
    sizes: dict[tuple[str, int], int] = {}
    for index, region in enumerate(program.regions):
        if region.kind not in ("input", "output"):
            continue
        name = f"region {index}, {region.kind} {region.port} of sample {region.sample},"
        if region.sample >= program.unit_samples or region.port >= MAX_PORTS:
            yield f"{name} belongs to no sample or port"
        if (region.kind, region.port, region.sample) in seen:
            yield f"{name} is there twice"
        seen.add((region.kind, region.port, region.sample))
        if sizes.setdefault((region.kind, region.port), region.size_bytes) != region.size_bytes:
            yield f"{name} differs in size from the other samples'"


def _layer_faults(program: Program) -> Iterator[str]:
    for layer in program.layers:
        if fault := layer_fault(layer.spec):
            yield f"layer {layer.name!r} is impossible: {fault}"


def _buffer_faults(program: Program) -> Iterator[str]:
    for index, buffer in enumerate(program.buffers):
        if not 0 <= buffer.tensor < len(program.tensors):
            yield f"buffer {index} names tensor {buffer.tensor}, which does not exist"
        if isinstance(buffer, DdrBuffer):
            if not 0 <= buffer.region < len(program.regions):
                yield f"buffer {index} lies in region {buffer.region}, which does not exist"
        elif not 1 <= len(set(buffer.columns)) == len(buffer.columns) <= MAX_COLUMNS:
            yield f"buffer {index} does not name 1 to {MAX_COLUMNS} different columns"


def _instruction_faults(program: Program) -> Iterator[str]:
    for index, instruction in enumerate(program.instructions):
        if fault := _instruction_fault(program, instruction):
            yield f"instruction {index} {fault}"


def _instruction_fault(program: Program, instruction: Instruction) -> str | None:
    if not 0 <= instruction.layer < len(program.layers):
        return f"belongs to layer {instruction.layer}, which does not exist"
    if instruction.after and not 0 <= min(instruction.after) <= max(instruction.after) < len(program.instructions):
        return "waits for an instruction that does not exist"
    if isinstance(instruction, Transfer):
        accesses = [instruction.source, instruction.target]
    else:
        if len(instruction.inputs) != len(program.layers[instruction.layer].spec.inputs):
            return f"has {len(instruction.inputs)} inputs, unlike its layer"
        accesses = [part.access for parts in instruction.inputs for part in parts]
        accesses += (instruction.output.access, instruction.constants or instruction.output.access)
    for access in accesses:
        if not 0 <= access.buffer < len(program.buffers):
            return f"uses buffer {access.buffer}, which does not exist"
    return None
