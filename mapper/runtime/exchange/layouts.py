"""The name of a tensor's layout, such as NCHW. ONNX records none, so it is read off the NPU's use of the tensor."""

import math
from typing import Final

from mapper.errors import MapperError
from mapper.io.user_files import choose
from snapshot_format.manifest import HostValue, NpuPort
from snapshot_format.numbers import CHANNELS

_IMAGE_LAYOUTS: Final = ("NCHW", "NHWC")
_AS_THE_MODEL: Final = "from_snapshot"
_SIDES: Final = {2: "", 3: "W", 4: "HW", 5: "DHW"}
"""By rank, the axes that are neither the batch nor the channels."""
_MOST_COLOURS: Final = 4


def layout_name(value: HostValue, port: NpuPort | None) -> str:
    shape = value.shape
    if shape is None or len(shape) not in _SIDES:
        return "GENERIC"
    sides = _SIDES[len(shape)]
    return f"N{sides}C" if _has_channels_last(shape, port) else f"NC{sides}"


def chosen_layout(given: object, argument: str) -> str | None:
    """The Runner's `input_format` or `output_format`. None is the model's."""
    if given is None or given == "":
        return None
    if not isinstance(given, str):
        raise MapperError(f"{argument} is {given!r}. Give NCHW, NHWC or None.")
    name = choose(given, (*_IMAGE_LAYOUTS, _AS_THE_MODEL), argument)
    return None if name == _AS_THE_MODEL else name


def transposition(model_layout: str, wanted: str | None) -> tuple[int, ...] | None:
    """For each axis of the wanted layout, the model's. None if they agree, or if the tensor is not an image."""
    if wanted is None or wanted == model_layout or model_layout not in _IMAGE_LAYOUTS:
        return None
    return tuple(model_layout.index(axis) for axis in wanted)


def _has_channels_last(shape: tuple[int, ...], port: NpuPort | None) -> bool:
    second, last = shape[1], shape[-1]
    # A picture may be cut into patches or planes before the NPU's first layer, which hides its channels.
    if len(shape) == 4 and shape[2] > _MOST_COLOURS and min(second, last) <= _MOST_COLOURS < max(second, last):
        return last < second and not _reads_planes(shape, port)
    if port is None:
        return len(shape) == 3
    return not port.layout.reorders and port.shape[CHANNELS] == last and not _reads_planes(shape, port)


def _reads_planes(shape: tuple[int, ...], port: NpuPort | None) -> bool:
    """Whether the NPU's channels are the tensor's second axis."""
    if port is None or port.shape[CHANNELS] != shape[1]:
        return False
    return port.layout.reorders or shape[1] == 1 or math.prod(shape[2:]) == 1
