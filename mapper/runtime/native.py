"""One execution's tensor, between the model's numbers and layout and the NPU's."""

import numpy as np

from mapper.errors import MapperError
from mapper.target.arithmetic import Array, decode, encode, storage_dtype
from snapshot_format.manifest import HostValue, NpuPort
from snapshot_format.numbers import CHANNEL_GROUP, CHANNELS, padded_channels


def host_dtype(value: HostValue) -> np.dtype[np.generic]:
    try:
        return np.dtype(value.dtype)
    except TypeError:
        raise MapperError(f"{value.name!r} has the type {value.dtype}, which numpy lacks. Upgrade numpy.") from None


def is_native_layout(port: NpuPort) -> bool:
    """Whether the codes in the model's layout are already the bytes that the NPU reads or writes."""
    rows, width, channels = port.shape
    in_planes = port.format == "NC8HW8" and rows * width > 1 and channels > CHANNEL_GROUP
    return not port.layout.reorders and not in_planes and channels == padded_channels(channels)


def quantize(values: Array, port: NpuPort) -> Array:
    if port.holds_codes:
        return values
    if port.type.is_integer and values.dtype.kind not in "iub" and np.isnan(values).any():
        raise MapperError(f"{port.value!r} holds NaN, which {port.type.dtype} cannot carry. Repair the input data.")
    return encode(values.astype(np.float32) if values.dtype == np.float16 else values, port.type)


def unquantize(codes: Array, port: NpuPort, dtype: np.dtype[np.generic]) -> Array:
    if port.holds_codes:
        return codes.astype(dtype, copy=False)
    values = decode(np.atleast_1d(codes), port.type).reshape(codes.shape)
    if np.issubdtype(dtype, np.integer):
        limits = np.iinfo(dtype.name)
        values = np.asarray(np.clip(np.rint(values), limits.min, limits.max))
    with np.errstate(over="ignore"):
        return values.astype(dtype, copy=False)


def to_native(codes: Array, port: NpuPort) -> Array:
    rows, width, channels = port.shape
    padded = np.zeros((rows, width, padded_channels(channels)), storage_dtype(port.type))
    padded[..., :channels] = codes.reshape(port.layout.dims).transpose(port.layout.order).reshape(port.shape)
    if port.format == "NC8HW8":
        return np.ascontiguousarray(padded.reshape(rows, width, -1, CHANNEL_GROUP).transpose(2, 0, 1, 3))
    return padded


def from_native(native: Array, port: NpuPort, shape: tuple[int, ...]) -> Array:
    if port.format == "NC8HW8":
        native = native.transpose(1, 2, 0, 3).reshape(*port.shape[:CHANNELS], -1)
    dims, order = port.layout.dims, port.layout.order
    ordered = native[..., : port.shape[CHANNELS]].reshape([dims[axis] for axis in order])
    return np.ascontiguousarray(ordered.transpose(np.argsort(order).tolist())).reshape(shape)
