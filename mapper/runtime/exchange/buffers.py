"""An application's buffers in the emulated DDR, and what their addresses stand for."""

import math
import numbers
import weakref
from collections.abc import Sequence

import numpy as np

from mapper.errors import MapperError
from mapper.machine.ddr import Ddr
from mapper.runtime.exchange.endpoints import Endpoint, Form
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

    def allocate_array(self, shape: tuple[int, ...], dtype: np.dtype[np.generic]) -> Array:
        """Zeros that are freed with the array and the last view of it."""
        size_bytes = math.prod(shape) * dtype.itemsize
        if dtype.hasobject or not size_bytes:
            return np.zeros(shape, dtype)
        address = self.ddr.allocate(0, size_bytes)
        self._views[address] = {}
        # numpy makes a view's base the last array in the chain of bases. The memoryview ends that chain at `owner`.
        owner = np.frombuffer(self.ddr.view(address, size_bytes).data, np.uint8)
        weakref.finalize(owner, self._release, address)
        return owner.view(dtype).reshape(shape)

    def free(self, buffer: Array | int) -> None:
        address = int(buffer) if isinstance(buffer, numbers.Integral) else self.address_of(buffer)
        if not self._release(address):
            raise MapperError(f"no buffer of this runner starts at {address:#x}. Free each buffer once.")

    def free_all(self) -> None:
        for address in self._views.copy():
            self._release(address)

    def _release(self, address: int) -> bool:
        is_live = self._views.pop(address, None) is not None
        if is_live:
            self.ddr.free(address)
        return is_live

    def address_of(self, buffer: object) -> int:
        if not isinstance(buffer, np.ndarray) or (address := self.ddr.address_of(buffer)) is None:
            raise MapperError("this is not a contiguous part of a live DDR buffer. Get one from malloc_buffer.")
        start, _ = self.ddr.allocation_at(address)
        self._views.get(start, {})[address] = self._twin(buffer, address)
        return address

    def _twin(self, buffer: Array, address: int) -> Array:
        """The same bytes, shape and type, without keeping the application's array alive."""
        return self.ddr.view(address, buffer.nbytes).view(buffer.dtype).reshape(buffer.shape)

    def check_codes(self, addresses: Sequence[int], endpoint: Endpoint, form: Form, where: str) -> None:
        wanted = endpoint.dtype(form)
        for _, array in map(self._array_at, addresses):
            if array.dtype not in (wanted, np.uint8, np.uint16 if endpoint.is_bf16(form) else wanted):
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
            is_native = sides == port.native_shape and sides != (endpoint.shape("model") or ())[1:]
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
