"""What the checker reports."""

from dataclasses import dataclass
from typing import Final, Literal

from snapshot_format.control import Control
from snapshot_format.program import Program

FaultKind = Literal[
    "malformed", "column", "bounds", "alignment", "overlap", "unwritten", "race", "read_only", "deadlock",
    "channel", "route", "dma", "footprint", "constants", "l1", "limit",
    "port", "packet", "arbiter", "slot", "queue", "lock", "controller", "mismatch", "unfinished",
]  # fmt: skip
MAX_FAULTS: Final = 100


@dataclass(frozen=True)
class Fault:
    kind: FaultKind
    message: str
    """A whole sentence, which names the instruction, layer and buffer that there are."""
    instruction: int | None = None
    layer: str | None = None
    buffer: int | None = None

    def __str__(self) -> str:
        return f"{self.kind}: {self.message}"


def buffer_name(program: Program, index: int) -> str:
    buffer = program.buffers[index]
    return f"buffer {index} ({buffer.role} {program.tensors[buffer.tensor]!r})"


def instruction_name(program: Program, index: int) -> str:
    instruction = program.instructions[index]
    return f"{instruction.__struct_config__.tag} {index} of layer {program.layers[instruction.layer].name!r}"


def buffer_fault(program: Program, kind: FaultKind, index: int, what: str) -> Fault:
    return Fault(kind, f"{buffer_name(program, index)} {what}", buffer=index)


def instruction_fault(program: Program, kind: FaultKind, index: int, what: str, buffer: int | None = None) -> Fault:
    """`what` follows the instruction's name. If there is a buffer, its name stands in for the first `{}`."""
    if buffer is not None:
        what = what.replace("{}", buffer_name(program, buffer), 1)
    layer = program.layers[program.instructions[index].layer].name
    return Fault(kind, f"{instruction_name(program, index)} {what}", index, layer, buffer)


def group_name(control: Control, index: int) -> str:
    group = control.groups[index]
    return f"{'sending' if group.sends else 'receiving'} group {index} (column {group.column}, row {group.row})"


def group_fault(program: Program, control: Control, kind: FaultKind, index: int, what: str) -> Fault:
    instruction = control.operations[control.groups[index].operation].instruction
    return instruction_fault(program, kind, instruction, f"has {group_name(control, index)}, which {what}")
