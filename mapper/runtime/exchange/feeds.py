"""What an application passes for each tensor, checked and cut into executions."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import ml_dtypes
import numpy as np

from mapper.errors import MapperError
from mapper.io.data.executions import shape_text
from mapper.runtime.exchange.amd_codes import AMD_FLAGS, could_be_bf16_bits
from mapper.runtime.exchange.buffers import DdrBuffers, is_plain_bytes
from mapper.runtime.exchange.endpoints import Endpoint, Form
from mapper.runtime.exchange.tensor_group import TensorGroup
from mapper.target.arithmetic import Array


@dataclass(frozen=True)
class TensorFeed:
    """A tensor in one form, as an array for each execution. Unless native, those have the model's layout."""

    form: Form
    arrays: tuple[Array, ...]
    joined: Array | None = None
    """The one array that they are views of, if there is one."""
    given: tuple[Array, ...] = ()
    """The same executions in the application's own layout and type."""

    def first(self, executions: int) -> Array | list[Array]:
        """The first executions, joined if they came so."""
        if self.joined is None:
            return list(self.given[:executions])
        if executions == len(self.arrays):
            return self.joined
        return self.joined[: len(self.joined) // len(self.arrays) * executions]


@dataclass(frozen=True)
class FeedReader:
    """Reads the inputs, or the buffers for the outputs, of one call."""

    group: TensorGroup
    executions: int
    """The most that a batch holds, and the number that a lone address stands for."""
    buffers: DdrBuffers

    def read(self, given: object) -> list[TensorFeed | None]:
        """A list with an entry for each tensor, or a lone tensor's entry. None is an output that has no buffer."""
        if len(self.group.endpoints) != 1 or isinstance(given, Mapping):
            return self._entries(given)
        if not isinstance(given, list | tuple):
            return self._entries([given])
        try:
            return self._entries(given)
        except MapperError:
            if not self._is_nested_input(given, self.group.endpoints[0]):
                raise
        return self._entries([np.asarray(given)])

    def _is_nested_input(self, given: Sequence[object], endpoint: Endpoint) -> bool:
        """Whether a list is the input itself: its numbers, or its samples."""
        try:
            found = np.asarray(given)
        except (TypeError, ValueError):
            return False
        shape = endpoint.shape(self.group.form(endpoint)) or (1,)
        return self.group.role == "input" and found.ndim == len(shape) and found.shape[1:] == shape[1:]

    def _entries(self, given: object) -> list[TensorFeed | None]:
        role, endpoints = self.group.role, self.group.endpoints
        names = [each.value.name for each in endpoints]
        if not isinstance(given, list | tuple) or len(given) != len(names):
            found = f"{len(given)}" if isinstance(given, list | tuple) else f"a {type(given).__name__}"
            raise MapperError(f"give a list with one array for each {role} of {names}, not {found}.")
        return [
            None if each is None and role == "output" else self._feed(each, endpoint, self.group.form(endpoint))
            for each, endpoint in zip(given, endpoints, strict=True)
        ]

    def _feed(self, given: Any, endpoint: Endpoint, form: Form) -> TensorFeed:
        where = f"{self.group.role} {endpoint.value.name!r}"
        if endpoint.value.shape is None:
            raise MapperError(f"the shape of {where} depends on the data, so it takes no buffer. Give None for it.")
        one_by_one = isinstance(given, list | tuple) and all(self._is_execution(each, endpoint, form) for each in given)
        entries, executions = (given, 1) if one_by_one else ([given], self.executions)
        addresses = [int(each) for each in entries if self._is_address(each, endpoint)]
        held = form
        if form != "model":
            self.buffers.check_codes(addresses, endpoint, form, where)
        elif addresses:
            forms = self._forms(endpoint, form)
            held = self.buffers.form_at(addresses, len(addresses) * executions, endpoint, forms, where)
        parts = [
            self._part(each, endpoint, held if self._is_address(each, endpoint) else form, executions, where)
            for each in entries
        ]
        arrays = tuple(array for part in parts for array in part.arrays)
        if not 1 <= len(arrays) <= self.executions:
            raise MapperError(
                f"{where} holds {len(arrays)} executions, and a batch here has 1 to {self.executions}. "
                "Cut it into batches, or compile with a larger --batch."
            )
        if len({part.form for part in parts}) > 1:
            raise MapperError(f"{where} mixes quantized arrays with others. Give every execution in one type.")
        if self.group.role == "input" and self.group.zero_copy and endpoint.port:
            self._check_in_ddr(arrays, where)
        as_given = tuple(array for part in parts for array in part.given)
        return TensorFeed(parts[0].form, arrays, None if one_by_one else parts[0].joined, as_given)

    def _is_execution(self, given: object, endpoint: Endpoint, form: Form) -> bool:
        """Whether an item of a list stands by itself, and is not a row of an array that is written as a list."""
        if not isinstance(given, np.ndarray):
            return self._is_address(given, endpoint)
        shape = endpoint.shape(form)
        is_row = self.group.role == "input" and bool(shape) and given.shape == (shape or ())[1:]
        return not is_row or self.buffers.ddr.address_of(given) is not None

    def _check_in_ddr(self, arrays: Sequence[Array], where: str) -> None:
        if any(self.buffers.ddr.address_of(array) is None for array in arrays):
            raise MapperError(
                f"{where} is set zero copy, and does not lie in DDR. Write into an array from alloc_ddr_bufs(), "
                "as in `buffer[...] = codes`, and give that array."
            )

    def _part(self, given: Any, endpoint: Endpoint, form: Form, executions: int, where: str) -> TensorFeed:
        if self._is_address(given, endpoint):
            dtype, shape = endpoint.dtype(form), endpoint.batch_shape(form, executions) or ()
            array = self.buffers.ddr.view(int(given), math.prod(shape) * dtype.itemsize).view(dtype).reshape(shape)
        elif self.group.role == "output" and not (isinstance(given, np.ndarray) and given.flags.writeable):
            raise MapperError(f"the buffer for {where} cannot be written. Give a writable array, or None.")
        else:
            array = self._array(given, where)
            typed, form = self._typed(array, endpoint, form, executions, where)
            array = self._shaped(typed, endpoint, form) if typed is array and not is_plain_bytes(array) else typed
        executions_given = _split(array, endpoint.shape(form) or (), where, _layout_text(endpoint, form))
        arrays = (each.view(ml_dtypes.bfloat16) if endpoint.is_bf16(form) else each for each in executions_given)
        return TensorFeed(form, tuple(endpoint.to_model_layout(each, form) for each in arrays), array, executions_given)

    def _forms(self, endpoint: Endpoint, form: Form) -> tuple[Form, ...]:
        """The forms that an array may have where the application has set `form`.

        Codes may come unannounced only where they cannot be mistaken: they equal the values, or they are
        yet to be written, into a buffer whose type cannot hold the values.
        """
        if endpoint.port is None or form != "model":
            return (form,)
        if endpoint.port.holds_codes:
            return ("quantized",)
        is_clear = endpoint.codes_are_values or (self.group.role == "output" and self.group.quantized is None)
        return ("model", "quantized") if is_clear else ("model",)

    def _typed(self, array: Array, endpoint: Endpoint, form: Form, executions: int, where: str) -> tuple[Array, Form]:
        """The array in its form's type, or as the bits of BF16."""
        if is_plain_bytes(array) and (read := self._from_bytes(array, endpoint, form, executions)):
            return read
        for each in self._forms(endpoint, form):
            if array.dtype == endpoint.dtype(each):
                return array, each
        codes: Form = "quantized" if form == "model" else form
        if self._holds_amd_codes(array, endpoint, form):
            self.group.usage.holds_bf16_as_bits |= endpoint.is_bf16(codes)
            return array, codes
        wanted = endpoint.dtype(form)
        if form != "model":
            raise MapperError(f"{where} is set {form}, and has the type {array.dtype}. Give its codes as {wanted}.")
        if self.group.role == "output" or not _converts_safely(array, wanted):
            raise MapperError(f"{where} has the type {array.dtype}. Give it as {wanted}.")
        if self._may_hold_codes(array, endpoint):
            raise MapperError(
                f"{where} has the type {array.dtype}, and may hold values or codes. Say which: call "
                f"set_input_quantized() for codes, which are {endpoint.dtype('quantized')} here, "
                f"or set_input_quantized(False) for values. For AMD's int8 codes, compile with {AMD_FLAGS}."
            )
        return array.astype(wanted), form

    def _holds_amd_codes(self, array: Array, endpoint: Endpoint, form: Form) -> bool:
        """AMD's applications do not announce codes: their type says it. That serves where nothing else fits."""
        if endpoint.port is None:
            return False
        if array.dtype == np.uint16 and endpoint.is_bf16("quantized"):
            is_unsaid = self.group.quantized is None and (self.group.role == "output" or could_be_bf16_bits(array))
            return form != "model" or is_unsaid
        is_symmetric_int8 = array.dtype == np.int8 == endpoint.dtype("quantized") and not endpoint.port.type.zero_point
        return is_symmetric_int8 and self.group.quantized is None and self.group.usage.read_coeffs

    def _may_hold_codes(self, array: Array, endpoint: Endpoint) -> bool:
        """Whether taking an integer input for values would be a guess."""
        if endpoint.port is None or self.group.quantized is not None or array.dtype.kind not in "iu":
            return False
        if endpoint.port.holds_codes:
            return self.group.usage.read_coeffs
        has_amd_type = array.dtype == np.int8 or (array.dtype == np.uint16 and endpoint.port.type.dtype == "bf16")
        is_bytes_in_ddr = is_plain_bytes(array) and self.buffers.ddr.address_of(array) is not None
        return self.group.usage.read_coeffs or has_amd_type or is_bytes_in_ddr

    def _shaped(self, array: Array, endpoint: Endpoint, form: Form) -> Array:
        """A DDR buffer that was given a type but no shape gets its tensor's."""
        values = math.prod(endpoint.shape(form) or ())
        if array.ndim != 1 or not values or array.size % values or self.buffers.ddr.address_of(array) is None:
            return array
        return array.reshape(endpoint.batch_shape(form, array.size // values) or ())

    def _from_bytes(self, data: Array, endpoint: Endpoint, form: Form, executions: int) -> tuple[Array, Form] | None:
        """What the plain bytes that malloc_buffer gives must stand for, if their size shows it."""
        if form == "native" and endpoint.port and data.flags.c_contiguous:
            # Bytes past a whole batch are spare.
            count = min(data.size // endpoint.port.size_bytes, executions)
            if count == executions or data.size == count * endpoint.port.size_bytes:
                whole = data[: count * endpoint.port.size_bytes]
                return whole.view(endpoint.dtype(form)).reshape(count, *endpoint.port.native_shape), form
        elif self.buffers.ddr.address_of(data) is not None:
            shape = endpoint.batch_shape(form, executions) or ()
            for each in self._forms(endpoint, form):
                dtype = endpoint.dtype(each)
                if data.size == math.prod(shape) * dtype.itemsize and not dtype.hasobject:
                    return data.view(dtype).reshape(shape), each
        return None

    @staticmethod
    def _array(given: object, where: str) -> Array:
        try:
            return np.asarray(given)
        except (TypeError, ValueError) as error:
            raise MapperError(f"{where} is not an array: {error}. Give a numpy array.") from None

    @staticmethod
    def _is_address(given: object, endpoint: Endpoint) -> bool:
        return isinstance(given, int | np.int64 | np.uint64) and endpoint.port is not None


def _converts_safely(array: Array, wanted: np.dtype[np.generic]) -> bool:
    kinds = ("f" if array.dtype == ml_dtypes.bfloat16 else array.dtype.kind) + wanted.kind
    if kinds[0] in "biuf" and kinds[1] in "iu":
        with np.errstate(invalid="ignore"):
            return bool(np.array_equal(array.astype(wanted), array))
    return kinds in ("bf", "if", "uf", "ff") or set(kinds) <= set("OU")


def _layout_text(endpoint: Endpoint, form: Form) -> str:
    if form == "native":
        return "native"
    return "".join(endpoint.layout[axis] for axis in endpoint.axes) if endpoint.axes else "model"


def _split(array: Array, shape: tuple[int, ...], where: str, layout: str) -> tuple[Array, ...]:
    """Views of the array, one for each execution."""
    if array.shape == shape:
        return (array,)
    rows, *rest = shape or (1,)
    if array.ndim and list(array.shape[1:]) == rest and rows and array.shape[0] % rows == 0:
        return tuple(array[first : first + rows].reshape(shape) for first in range(0, array.shape[0], rows))
    raise MapperError(
        f"{where} has the shape {shape_text(array.shape)}. Give {shape_text(shape)} for one execution, "
        f"in the {layout} layout, with more joined on axis 0."
    )
