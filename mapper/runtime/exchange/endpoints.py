"""The tensors that an application gives and gets, and the forms that each may take."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

import msgspec
import numpy as np

from mapper.errors import MapperError
from mapper.io.user_files import suggestion
from mapper.runtime.exchange.layouts import layout_name, transposition
from mapper.runtime.native import from_native, host_dtype, quantize, to_native, unquantize
from mapper.target.arithmetic import Array, storage_dtype
from snapshot_format.layout import HostLayout
from snapshot_format.manifest import HostValue, Manifest, NpuPort, NpuStep, Step, step_inputs, step_outputs
from snapshot_format.state import State

Form = Literal["model", "quantized", "native"]
"""The model's numbers and layout; the NPU's numbers in the model's layout; the NPU's numbers and layout."""


@dataclass(frozen=True)
class Endpoint:
    value: HostValue
    port: NpuPort | None
    """None unless it goes straight to or from the NPU, in one form. Then it has only the model's."""
    axes: tuple[int, ...] | None = None
    """Where the application has another layout than the model: the model's axis for each of its own."""

    @property
    def layout(self) -> str:
        """In the model."""
        return layout_name(self.value, self.port)

    def in_layout(self, wanted: str | None) -> "Endpoint":
        return replace(self, axes=transposition(self.layout, wanted))

    def shape(self, form: Form) -> tuple[int, ...] | None:
        """For one execution, as the application has it."""
        if form == "native" and self.port:
            return (1, *self.port.native_shape)
        if self.axes and self.value.shape:
            return tuple(self.value.shape[axis] for axis in self.axes)
        return self.value.shape

    def to_model_layout(self, array: Array, form: Form) -> Array:
        """A view of the application's array."""
        return array.transpose(np.argsort(self.axes).tolist()) if self.axes and form != "native" else array

    def from_model_layout(self, array: Array, form: Form) -> Array:
        return array.transpose(self.axes) if self.axes and form != "native" else array

    @property
    def own_port(self) -> NpuPort | None:
        """The port as seen from the application's layout, from which a board's host would reorder in one pass."""
        shape = self.shape("model")
        if self.port is None or self.axes is None or shape is None:
            return self.port
        order = tuple(self.axes.index(self.layout.index(axis)) for axis in "NHWC")
        is_plain_image = self.port.shape == tuple(shape[axis] for axis in order[1:])
        return msgspec.structs.replace(self.port, layout=HostLayout(shape, order)) if is_plain_image else self.port

    def is_bf16(self, form: Form) -> bool:
        return form != "model" and self.port is not None and self.port.type.dtype == "bf16"

    def batch_shape(self, form: Form, executions: int) -> tuple[int, ...] | None:
        shape = self.shape(form)
        if shape is None or executions == 1:
            return shape
        return (executions * shape[0], *shape[1:]) if shape else (executions,)

    def dtype(self, form: Form) -> np.dtype[np.generic]:
        return storage_dtype(self.port.type) if form != "model" and self.port else host_dtype(self.value)

    @property
    def codes_are_values(self) -> bool:
        """Whether a code is the very number that the model takes or gives, so that nobody need say which is meant."""
        return self.port is not None and (self.port.holds_codes or not self.port.type.is_integer)

    def as_native(self, values: Array) -> Array:
        """One execution's values in the native form, if it has one."""
        return to_native(quantize(values, self.port), self.port)[None] if self.port else values

    def from_native(self, native: Array) -> Array:
        if self.port is None or self.value.shape is None:
            return native
        return unquantize(from_native(native[0], self.port, self.value.shape), self.port, self.dtype("model"))


@dataclass(frozen=True)
class Interface:
    steps: tuple[Step, ...]
    inputs: tuple[Endpoint, ...]
    outputs: tuple[Endpoint, ...]
    states: tuple[State, ...] = ()

    @property
    def own_ports(self) -> dict[NpuPort, NpuPort]:
        return {each.port: own for each in (*self.inputs, *self.outputs) if each.port and (own := each.own_port)}

    def with_outputs(self, names: Sequence[str]) -> "Interface":
        """Only the named outputs, in that order."""
        known = {each.value.name: each for each in self.outputs}
        for name in names:
            if not isinstance(name, str) or name not in known:
                raise MapperError(
                    f"there is no output {name!r}.{suggestion(str(name), known)} Choose output_names from {[*known]}."
                )
        return replace(self, outputs=tuple(known[name] for name in names))

    def in_layouts(self, input_layout: str | None, output_layout: str | None) -> "Interface":
        return replace(
            self,
            inputs=tuple(each.in_layout(input_layout) for each in self.inputs),
            outputs=tuple(each.in_layout(output_layout) for each in self.outputs),
        )


def interface_of(manifest: Manifest, npu_only: bool = False, *, keeps_states: bool = True) -> Interface:
    """With `npu_only`, what the NPU subgraphs exchange with the application or with CPU subgraphs.

    Then no state is kept, and each is an input like any other.
    """
    states = manifest.states if keeps_states and not npu_only else ()
    steps: tuple[Step, ...] = manifest.steps
    inputs = [value.name for value in manifest.inputs if all(value.name != state.input for state in states)]
    outputs = [value.name for value in manifest.outputs]
    if npu_only:
        steps = manifest.npu_steps
        if not steps:
            raise MapperError(f"{manifest.network} has no NPU subgraph, so there is nothing to run. Drop npu_only.")
        made = dict.fromkeys(name for step in steps for name in step_outputs(step))
        read = dict.fromkeys(name for step in steps for name in step_inputs(step))
        outputs += [name for state in manifest.states for name in state.needs]
        outputs += [name for step in manifest.cpu_steps for name in step.inputs]
        inputs = [name for name in dict.fromkeys((*inputs, *read)) if name in read and name not in made]
        outputs = [name for name in dict.fromkeys(outputs) if name in made]

    consumers: defaultdict[str, set[NpuPort | None]] = defaultdict(set, {name: {None} for name in outputs})
    producers: dict[str, NpuPort] = {}
    for step in steps:
        for index, name in enumerate(step_inputs(step)):
            consumers[name].add(step.inputs[index] if isinstance(step, NpuStep) else None)
        if isinstance(step, NpuStep):
            producers |= {port.value: port for port in step.outputs}
    values = manifest.values()
    return Interface(
        steps,
        tuple(Endpoint(values[name], consumers[name].pop() if len(consumers[name]) == 1 else None) for name in inputs),
        tuple(Endpoint(values[name], producers.get(name)) for name in outputs),
        states,
    )
