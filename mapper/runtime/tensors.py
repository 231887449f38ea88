"""What an application can ask about a snapshot's inputs and outputs."""

from collections.abc import Sequence

import numpy as np

from mapper.runtime.endpoints import Endpoint, Form, Interface
from mapper.runtime.tensor_group import TensorGroup
from snapshot_format.manifest import Manifest

Shapes = list[tuple[int, ...] | None]
Types = list[np.dtype[np.generic]]


class Tensors:
    """Each property is a list with an entry for each input or output. Shapes are of a whole batch.

    A tensor that does not go straight to or from the NPU has no coefficient, zero point or native
    format, and its native shape and type are the model's.
    """

    def __init__(self, manifest: Manifest, interface: Interface) -> None:
        self.manifest = manifest
        self.interface = interface
        self._inputs = TensorGroup("input", interface.inputs)
        self._outputs = TensorGroup("output", interface.outputs)

    def set_input_quantized(self, quantized: bool = True) -> None:
        """From now on, inputs that have a coefficient hold codes in the model's layout. False says they hold values."""
        self._inputs.quantized = self._inputs.checked("quantized", quantized)

    def set_output_quantized(self, quantized: bool = True) -> None:
        """From now on, outputs that have a coefficient are returned as codes in the model's layout."""
        self._outputs.quantized = self._outputs.checked("quantized", quantized)

    def set_input_native(self, native: bool = True) -> None:
        """From now on, inputs that have a native format come in it, as codes."""
        self._inputs.native = self._inputs.checked("native", native)

    def set_output_native(self, native: bool = True) -> None:
        """From now on, outputs that have a native format are returned in it, as codes."""
        self._outputs.native = self._outputs.checked("native", native)

    @property
    def network(self) -> str:
        return self.manifest.network

    @property
    def ip(self) -> str:
        return self.manifest.target.ip

    @property
    def batch(self) -> int:
        return self.manifest.batch

    @property
    def input_names(self) -> list[str]:
        return [each.value.name for each in self.interface.inputs]

    @property
    def output_names(self) -> list[str]:
        return [each.value.name for each in self.interface.outputs]

    @property
    def input_shapes(self) -> Shapes:
        return self._shapes(self.interface.inputs, "model")

    @property
    def output_shapes(self) -> Shapes:
        """None where the shape depends on the data."""
        return self._shapes(self.interface.outputs, "model")

    @property
    def input_native_shapes(self) -> Shapes:
        return self._shapes(self.interface.inputs, "native")

    @property
    def output_native_shapes(self) -> Shapes:
        return self._shapes(self.interface.outputs, "native")

    @property
    def input_types(self) -> Types:
        return [each.dtype("model") for each in self.interface.inputs]

    @property
    def output_types(self) -> Types:
        return [each.dtype("model") for each in self.interface.outputs]

    @property
    def input_native_types(self) -> Types:
        """The types of quantized and of native inputs."""
        self._inputs.usage.read_types = True
        return [each.dtype("native") for each in self.interface.inputs]

    @property
    def output_native_types(self) -> Types:
        return [each.dtype("native") for each in self.interface.outputs]

    @property
    def input_native_formats(self) -> list[str | None]:
        return [each.port.format if each.port else None for each in self.interface.inputs]

    @property
    def output_native_formats(self) -> list[str | None]:
        return [each.port.format if each.port else None for each in self.interface.outputs]

    @property
    def input_coeffs(self) -> list[float | None]:
        """A code is round(value * coefficient) + zero point."""
        self._inputs.usage.read_coeffs = True
        return [1 / each.port.type.scale if each.port else None for each in self.interface.inputs]

    @property
    def output_coeffs(self) -> list[float | None]:
        """A value is (code - zero point) / coefficient."""
        self._outputs.usage.read_coeffs = True
        return [1 / each.port.type.scale if each.port else None for each in self.interface.outputs]

    @property
    def input_zero_points(self) -> list[int | None]:
        self._inputs.usage.read_zero_points = True
        return [each.port.type.zero_point if each.port else None for each in self.interface.inputs]

    @property
    def output_zero_points(self) -> list[int | None]:
        self._outputs.usage.read_zero_points = True
        return [each.port.type.zero_point if each.port else None for each in self.interface.outputs]

    def _shapes(self, endpoints: Sequence[Endpoint], form: Form) -> Shapes:
        return [each.batch_shape(form, self.manifest.executions) for each in endpoints]
