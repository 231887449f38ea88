"""Which states can stay in DDR: those that the NPU alone reads and writes, in one form."""

import math
from collections.abc import Collection, Mapping, Sequence

from msgspec.structs import replace

from snapshot_format.layout import HostLayout
from snapshot_format.manifest import NpuPort, NpuStep, Step, step_inputs, step_outputs
from snapshot_format.numbers import ROWS
from snapshot_format.state import State

Shapes = Mapping[str, tuple[int, ...] | None]


def resident_values(
    states: Sequence[State], steps: Sequence[Step], shapes: Shapes, outputs: Collection[str]
) -> set[str]:
    """The inputs and updates of those states. `outputs` are what the application gets."""
    readers: dict[str, set[NpuPort | None]] = {name: {None} for name in outputs}
    writers: dict[str, NpuPort] = {}
    made_in: dict[str | None, int] = {}
    for index, step in enumerate(steps):
        for position, name in enumerate(step_inputs(step)):
            readers.setdefault(name, set()).add(step.inputs[position] if isinstance(step, NpuStep) else None)
        made_in |= dict.fromkeys(step_outputs(step), index)
        writers |= {port.value: port for port in step.outputs} if isinstance(step, NpuStep) else {}
    needed = [name for state in states for name in state.needs]
    found: set[str] = set()
    for state in states:
        read, *others = readers.get(state.input, {None})
        if read is None or others or state.input in needed:
            continue
        if state.update is None:
            found.add(state.input)
        elif state.update in writers and state.update not in readers and needed.count(state.update) == 1:
            is_known = made_in.get(state.positions, -1) < made_in[state.update]
            if is_known and _agree(state, read, writers[state.update], shapes):
                found |= {state.input, state.update}
    return found


def _agree(state: State, read: NpuPort, written: NpuPort, shapes: Shapes) -> bool:
    if not state.takes_rows:
        return replace(written, value=read.value) == read
    forms = {(port.type, port.format, port.holds_codes, port.shape[1:]) for port in (read, written)}
    return len(forms) == 1 and all(
        _has_rows_along(port, shapes[port.value] or (), state.axis) for port in (read, written)
    )


def _has_rows_along(port: NpuPort, shape: tuple[int, ...], axis: int) -> bool:
    """Each index along `axis` is a row, which holds the other axes in order."""
    before, rows, after = math.prod(shape[:axis]), shape[axis], math.prod(shape[axis + 1 :])
    if port.shape[ROWS] != rows:
        return False
    if min(before, rows) == 1:
        return not port.layout.reorders
    return port.layout == (
        HostLayout((before, rows, after), (1, 0, 2)) if after > 1 else HostLayout((before, rows), (1, 0))
    )
