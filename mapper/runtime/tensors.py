"""What an application can ask about a snapshot's inputs and outputs."""

from collections.abc import Mapping, Sequence

import numpy as np

from mapper.errors import MapperError
from mapper.python_warnings import WarningProgress
from mapper.runtime.endpoints import Endpoint, Form, Interface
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
        self._input_forms = _forms(interface.inputs, False, "input")
        self._output_forms = _forms(interface.outputs, False, "output")
        self._asked: set[str] = set()
        """Which of the coefficients and zero points the application has read."""

    def set_input_native(self, native: bool = True) -> None:
        """From now on, inputs that have a native format come in it."""
        self._input_forms = _forms(self.interface.inputs, native, "input")

    def set_output_native(self, native: bool = True) -> None:
        """From now on, outputs that have a native format are returned in it."""
        self._output_forms = _forms(self.interface.outputs, native, "output")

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
        self._asked.add("input_coeffs")
        return [1 / each.port.type.scale if each.port else None for each in self.interface.inputs]

    @property
    def output_coeffs(self) -> list[float | None]:
        """A value is (code - zero point) / coefficient."""
        self._asked.add("output_coeffs")
        return [1 / each.port.type.scale if each.port else None for each in self.interface.outputs]

    @property
    def input_zero_points(self) -> list[int | None]:
        self._asked.add("input_zero_points")
        return [each.port.type.zero_point if each.port else None for each in self.interface.inputs]

    @property
    def output_zero_points(self) -> list[int | None]:
        self._asked.add("output_zero_points")
        return [each.port.type.zero_point if each.port else None for each in self.interface.outputs]

    def _warn_of_unread_zero_points(self, role: str, endpoints: Sequence[Endpoint], forms: Mapping[str, Form]) -> None:
        """AMD's codes have no zero point, so an application written for them would be wrong here in silence."""
        if f"{role}_coeffs" not in self._asked or f"{role}_zero_points" in self._asked:
            return
        for each in endpoints:
            if each.port and each.port.type.zero_point and forms[each.value.name] != "model":
                self._asked.add(f"{role}_zero_points")
                WarningProgress().warn(
                    f"the codes of {role} {each.value.name!r} have the zero point {each.port.type.zero_point}, so "
                    f"{role}_coeffs alone gives wrong values. A code is round(value * coeff) + zero_point: read "
                    f"{role}_zero_points, or compile with --power-of-two-scales, which keeps them at 0."
                )

    def _shapes(self, endpoints: Sequence[Endpoint], form: Form) -> Shapes:
        return [each.batch_shape(form, self.manifest.executions) for each in endpoints]


def _forms(endpoints: Sequence[Endpoint], native: bool, role: str) -> tuple[Form, ...]:
    if native not in (True, False):
        raise MapperError(f"set_{role}_native is for every {role}, and got {native!r}. Give True, False or nothing.")
    if native and not any(each.port for each in endpoints):
        raise MapperError(
            f"no {role} has a native format, since each passes through a CPU subgraph or is used in two forms. "
            "Run the NPU's part alone, with npu_only or --npu-only."
        )
    return tuple("native" if native and each.port else "model" for each in endpoints)
