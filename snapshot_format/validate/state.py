"""Whether a manifest's states and decoder agree with its values and ports."""

import math
from collections.abc import Iterator, Mapping, Sequence

from snapshot_format.manifest import HostValue, Manifest, NpuStep, Step
from snapshot_format.state import State
from snapshot_format.state.residence import resident_values


def state_faults(manifest: Manifest) -> Iterator[str]:
    """Each check may rely on those before it."""
    values, inputs = manifest.values(), {value.name for value in manifest.inputs}
    names = [state.input for state in manifest.states]
    if len(set(names)) < len(names) or not inputs.issuperset(names):
        yield "its states are not distinct inputs"
    for state in manifest.states:
        if not _fits(state, values):
            yield f"the state {state.input!r} does not fit the values that update it"
    shapes = {name: value.shape for name, value in values.items()}
    outputs = {value.name for value in manifest.outputs}
    resident = resident_values(manifest.states, manifest.steps, shapes, outputs)
    for port in (port for step in manifest.npu_steps for port in (*step.inputs, *step.outputs)):
        if port.resident != (port.value in resident):
            yield f"the port of {port.value!r} is wrong about staying in DDR"
    decoder = manifest.decoder
    if decoder and not (inputs.issuperset(decoder.inputs) and decoder.logits in outputs):
        yield "its decoder names values that are no inputs or outputs"


def _fits(state: State, values: Mapping[str, HostValue]) -> bool:
    expected = {"held": 0, "scattered": 2}.get(state.kind, 1)
    shapes = [values[name].shape if name in values else None for name in (state.input, *state.needs)]
    if len(state.needs) != expected or (state.update is None and state.needs) or None in shapes:
        return False
    whole, *others = (shape or () for shape in shapes)
    if not state.takes_rows:
        return all(shape == whole for shape in others)
    rows, axis = others[0], state.axis
    if not axis < len(whole) == len(rows) or (whole[:axis], whole[axis + 1 :]) != (rows[:axis], rows[axis + 1 :]):
        return False
    return state.kind == "appended" or math.prod(others[1]) == rows[axis]


def prefill_fault(*calls: tuple[Sequence[State], Sequence[Step]]) -> str | None:
    """Why a decoder's two kinds of call, each given by its states and steps, cannot share those states."""
    forms = [
        (
            [(state.input, state.kind, state.axis) for state in states],
            {port for step in steps if isinstance(step, NpuStep) for port in step.inputs if port.resident},
        )
        for states, steps in calls
    ]
    return None if forms[0] == forms[1] else "a prompt's steps keep the cache in another form than a token's"
