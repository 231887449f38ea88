"""An application's buffers in the emulated DDR, and what their addresses stand for."""

import math
import numbers
from collections.abc import Sequence

import numpy as np

from mapper.errors import MapperError
from mapper.machine.ddr import Ddr
from mapper.runtime.endpoints import Endpoint, Form
from mapper.runtime.native import is_native_layout
from mapper.target.arithmetic import Array


class DdrBuffers:
    """An address carries no type, so it is read as the array that it was taken from."""

    def __init__(self, ddr: Ddr) -> None:
        self.ddr = ddr
        self._views: dict[int, dict[int, Array]] = {}
        """For each live buffer, the arrays whose addresses were asked for. Both are keyed by address."""

    def allocate(self, memory: int, size_bytes: int) -> Array:
        address = self.ddr.allocate(memory, size_bytes)
        self._views[address] = {}
        return self.ddr.view(address, size_bytes)

    def free(self, buffer: Array | int) -> None:
        address = int(buffer) if isinstance(buffer, numbers.Integral) else self.address_of(buffer)
        if self._views.pop(address, None) is None:
            raise MapperError(f"no buffer of this runner starts at {address:#x}. Free each buffer once.")
        self.ddr.free(address)

    def free_all(self) -> None:
        while self._views:
            self.ddr.free(self._views.popitem()[0])

    def address_of(self, buffer: object) -> int:
        if not isinstance(buffer, np.ndarray) or (address := self.ddr.address_of(buffer)) is None:
            raise MapperError("this is not a contiguous part of a live DDR buffer. Get one from malloc_buffer.")
        start, _ = self.ddr.allocation_at(address)
        self._views.get(start, {})[address] = buffer
        return address

    def check_codes(self, addresses: Sequence[int], endpoint: Endpoint, form: Form, where: str) -> None:
        wanted = endpoint.dtype(form)
        for _, array in map(self._array_at, addresses):
            if array.dtype not in (wanted, np.uint8):
                raise MapperError(f"{where} is set {form}, and its address is of {array.dtype}. Give it as {wanted}.")

    def form_at(
        self, addresses: Sequence[int], executions: int, endpoint: Endpoint, forms: Sequence[Form], where: str
    ) -> Form:
        """Which of `forms` a tensor has that is set neither quantized nor native. `executions` is for all together."""
        port = endpoint.port
        assert port is not None
        arrays = dict(map(self._array_at, addresses)).values()
        typed = [array for array in arrays if not is_plain_bytes(array)]
        size_bytes = sum(array.nbytes for array in arrays)
        values = math.prod(port.shape)
        if typed:
            sides = typed[0].shape[1:]
            is_native = sides == port.native_shape and sides != (endpoint.value.shape or ())[1:]
            fitting = [form for form in forms if all(array.dtype == endpoint.dtype(form) for array in typed)]
            if fitting and (is_native_layout(port) or not is_native):
                return fitting[0]
        else:
            for form in forms:
                if size_bytes == executions * values * endpoint.dtype(form).itemsize:
                    return form
            may_be_floats = not port.holds_codes and size_bytes >= values * endpoint.dtype("model").itemsize
            if "quantized" in forms and not may_be_floats and size_bytes != executions * port.size_bytes:
                return "quantized"
        raise MapperError(
            f"the address for {where} does not show what its buffer holds. For codes, first call set_input_quantized, "
            "set_input_native or their like for outputs. For values, take the address of a view in the model's "
            f"shape, as {endpoint.dtype('model')}."
        )

    def _array_at(self, address: int) -> tuple[int, Array]:
        """The array that the address was taken from, or counted on from, and where that starts."""
        start, whole = self.ddr.allocation_at(address)
        views = self._views.get(start, {})
        if address in views:
            return address, views[address]
        first = views.get(start, whole)
        return start, first if address < start + first.nbytes else whole


def is_plain_bytes(array: Array) -> bool:
    """As `malloc_buffer` gives them."""
    return array.dtype == np.uint8 and array.ndim == 1
