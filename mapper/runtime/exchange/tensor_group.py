"""A session's inputs, or its outputs, with the form that the application has set for them."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

from mapper.errors import MapperError
from mapper.runtime.exchange.amd_codes import CodeUsage
from mapper.runtime.exchange.endpoints import Endpoint, Form
from snapshot_format.manifest import NpuPort


@dataclass
class TensorGroup:
    role: Literal["input", "output"]
    endpoints: Sequence[Endpoint]
    native: bool = False
    quantized: bool | None = None
    """None until the application says whether its arrays hold codes or values."""
    zero_copy: bool = False
    """Native, and in DDR."""
    usage: CodeUsage = field(default_factory=CodeUsage)

    def form(self, endpoint: Endpoint) -> Form:
        if endpoint.port is None:
            return "model"
        return "native" if self.native or self.zero_copy else "quantized" if self.quantized else "model"

    def converted_ports(self) -> list[NpuPort]:
        """All but those that are exchanged just as the model declares them, as codes of its own."""
        return [
            each.port
            for each in self.endpoints
            if each.port and not (each.port.holds_codes and self.form(each) == "model")
        ]

    def checked(self, setting: Literal["quantized", "native", "zero_copy"], is_on: bool) -> bool:
        """The argument of `set_input_native` or one of its like."""
        if is_on not in (True, False):
            raise MapperError(
                f"set_{self.role}_{setting} is for every {self.role}, and got {is_on!r}. Give True, False or nothing."
            )
        if is_on and not any(each.port for each in self.endpoints):
            form = "quantized" if setting == "quantized" else "native"
            raise MapperError(
                f"no {self.role} has a {form} format, since each passes through a CPU subgraph or is used in two "
                "forms. Run the NPU's part alone, with npu_only or --npu-only."
            )
        return bool(is_on)
