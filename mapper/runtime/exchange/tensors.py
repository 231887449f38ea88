"""What an application can ask about a snapshot's inputs and outputs."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Final

import numpy as np

from mapper.runtime.exchange.endpoints import Endpoint, Form, Interface
from mapper.runtime.exchange.tensor_group import TensorGroup
from snapshot_format.manifest import Manifest

Shapes = list[tuple[int, ...] | None]
Types = list[np.dtype[np.generic]]

_ARCHITECTURES: Final = {"vitis-ai": "AIEML_V1C"}
"""By the profile of the device's software."""


class Tensors:
    """Each property is a list with an entry for each input or output. Shapes are of a whole batch, in the model.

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

    def set_input_zero_copy(self, zero_copy: bool = True) -> None:
        """From now on, inputs that have a native format come in it and lie in DDR, where the NPU reads them."""
        self._inputs.zero_copy = self._inputs.checked("zero_copy", zero_copy)
        self._note_amd_member()

    def set_output_zero_copy(self, zero_copy: bool = True) -> None:
        """From now on, outputs that have a native format are returned as new native arrays that lie in DDR."""
        self._outputs.zero_copy = self._outputs.checked("zero_copy", zero_copy)
        self._note_amd_member()

    @property
    def architecture(self) -> str:
        """AMD's name for the back end, or the device's name where that is not known."""
        device = self.manifest.target.device
        return _ARCHITECTURES.get(device.profile.name, device.name)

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
    def input_shape_formats(self) -> list[str]:
        """The layouts of `input_shapes`, whatever the application's own."""
        return [each.layout for each in self.interface.inputs]

    @property
    def output_shape_formats(self) -> list[str]:
        return [each.layout for each in self.interface.outputs]

    @property
    def input_native_shape(self) -> Shapes:
        self._note_amd_member()
        return self.input_native_shapes

    @property
    def input_native_strides(self) -> list[tuple[int, ...]]:
        """In bytes."""
        return [
            tuple(math.prod(shape[axis + 1 :]) * each.dtype("native").itemsize for axis in range(len(shape)))
            for each, shape in zip(self.interface.inputs, (each or () for each in self.input_native_shape), strict=True)
        ]

    @property
    def input_native_shape_formats(self) -> list[str]:
        """As `input_native_formats`, with the model's layout for a tensor that has none."""
        self._note_amd_member()
        return [each.port.format if each.port else each.layout for each in self.interface.inputs]

    @property
    def output_native_shape_formats(self) -> list[str]:
        self._note_amd_member()
        return [each.port.format if each.port else each.layout for each in self.interface.outputs]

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
        self._outputs.usage.read_types = True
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
        return [replace(each, axes=None).batch_shape(form, self.manifest.executions) for each in endpoints]

    def _note_amd_member(self) -> None:
        self._inputs.usage.holds_bf16_as_bits = self._outputs.usage.holds_bf16_as_bits = True

    @property
    def _returns_bf16_as_bits(self) -> bool:
        return self._inputs.usage.holds_bf16_as_bits or self._outputs.usage.holds_bf16_as_bits
