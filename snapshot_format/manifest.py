"""manifest.json: what a snapshot holds, and the host graph that runs it."""

from typing import Annotated, Final, Literal, get_args

import msgspec

from snapshot_format.layout import HostLayout, NativeFormat
from snapshot_format.numbers import CHANNEL_GROUP, NumberType, Shape, padded_channels
from snapshot_format.record import Natural, Positive, Record
from snapshot_format.state import Decoder, State
from snapshot_format.table import Count
from snapshot_format.target import Target

FORMAT_NAME: Final = "mapper-snapshot"
FORMAT_VERSION: Final = 3
FIRST_VERSION_WITH_CONTROL: Final = 2
MANIFEST_FILE: Final = "manifest.json"
DETAILS_FILE: Final = "details.json"
BLANK_SHA256: Final = "0" * 64

SYNTHETIC_NOTICE: Final = (
    "Calibrated on synthetic data: the timings hold, but the accuracy does not. "
    "Compile with --calibration DATA for outputs that can be used."
)

FileName = Annotated[str, msgspec.Meta(pattern=r"^[a-z0-9_]{1,64}\.[a-z]{1,16}$")]
"""A plain name in the snapshot's folder, never a path."""
Sha256 = Annotated[str, msgspec.Meta(pattern=r"^[0-9a-f]{64}$")]
Calibration = Literal["data", "synthetic", "model", "none"]
Precision = Literal["auto", "int8", "bf16", "mixed"]
Exchange = Literal["float", "quantized", "native", "zero-copy"]
"""What the application gives and gets. Each spares the host one more step: converting, reordering, copying."""
EXCHANGES: Final[tuple[Exchange, ...]] = get_args(Exchange)
ChannelOrder = Literal["rgb", "bgr"]
PixelFormat = Literal["rgb", "bgr", "rgbx", "bgrx", "gray"]
ImageFit = Literal["stretch", "crop", "letterbox"]


class StoredFile(Record, frozen=True):
    name: FileName
    size_bytes: Natural
    sha256: Sha256


class HostValue(Record, frozen=True):
    """A tensor of one execution on the host, under its ONNX name.

    `dtype` is numpy's name for its type. `shape` is null where it depends on the data. An input
    `must_be_finite` where the NPU masks it by multiplying, which does not hide NaN or infinity. One with a
    `fixed_value` was compiled as a constant, and every element must have that value.
    """

    name: str
    shape: tuple[Natural, ...] | None
    dtype: Annotated[str, msgspec.Meta(pattern=r"^[a-z][a-z0-9_]{0,31}$")]
    must_be_finite: bool = False
    fixed_value: int | None = None


class ImagePreparation(Record, frozen=True):
    """How an image becomes the model's input. A float input gets (pixel / white - mean) / std.

    `mean` and `std` hold one number, or one for each channel in the model's order. With `pixels`, the NPU
    does that itself: an image input is uint8 NHWC, with the bytes of a pixel in that order.
    """

    mean: Annotated[tuple[Annotated[float, msgspec.Meta(ge=-1, le=1)], ...], msgspec.Meta(min_length=1)]
    std: Annotated[tuple[Annotated[float, msgspec.Meta(gt=0)], ...], msgspec.Meta(min_length=1)]
    channel_order: ChannelOrder
    fit: ImageFit
    pixels: PixelFormat | None = None


class NpuPort(Record, frozen=True):
    """Where a host value enters or leaves an NPU subgraph.

    `layout` turns the value into `shape` (rows, width, channels), which lies in DDR as `format`,
    with zero bytes in the padding channels. The host converts between the value's numbers and
    `type`, unless the value already `holds_codes` of that type. A `resident` port lies in a state's buffer, which
    the host only gives the address of.
    """

    value: str
    shape: Shape
    type: NumberType
    layout: HostLayout
    format: NativeFormat
    holds_codes: bool = False
    resident: bool = False

    @property
    def native_shape(self) -> tuple[int, ...]:
        rows, width, channels = self.shape
        if self.format == "NC8HW8":
            return (padded_channels(channels) // CHANNEL_GROUP, rows, width, CHANNEL_GROUP)
        return (rows, width, padded_channels(channels))

    @property
    def size_bytes(self) -> int:
        rows, width, channels = self.shape
        return rows * width * padded_channels(channels) * self.type.element_bytes


class NpuStep(Record, frozen=True, tag="npu", tag_field="kind"):
    """Runs `program` once a batch. The `port` of its regions indexes `inputs` or `outputs`."""

    program: FileName
    weights: FileName
    inputs: tuple[NpuPort, ...]
    outputs: tuple[NpuPort, ...]


class OperatorWork(Record, frozen=True, kw_only=True):
    """What CPU operators do in one execution."""

    nodes: Count = 0
    moved_bytes: Count = 0
    """Read and written. Bytes that are found by index count several times."""
    function_values: Count = 0
    """Values that go through an exponential, a sort or the like."""
    macs: Count = 0
    unsized_nodes: Count = 0
    """Nodes whose work depends on the data, and is counted only in part."""

    def __add__(self, other: "OperatorWork") -> "OperatorWork":
        return OperatorWork(**{name: getattr(self, name) + getattr(other, name) for name in self.__struct_fields__})


class CpuStep(Record, frozen=True, tag="cpu", tag_field="kind"):
    """Runs an ONNX model once an execution. `data` holds its large tensors, if they are apart."""

    model: FileName
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    data: FileName | None = None
    work: OperatorWork | None = None
    """Null in older snapshots."""


Step = NpuStep | CpuStep


class Prefill(Record, frozen=True, kw_only=True):
    """A decoder's call for many tokens. It stands in for these fields of the manifest, and shares its large files."""

    inputs: tuple[HostValue, ...]
    outputs: tuple[HostValue, ...]
    intermediates: tuple[HostValue, ...]
    steps: tuple[Step, ...]
    states: tuple[State, ...]


class Manifest(Record, frozen=True, kw_only=True):
    """`sha256` is that of this file's own bytes, with 64 zeros in its place.

    A batch is `batch` samples, in executions of `samples_per_execution`. `steps` run in order, and
    each value is made once: it is an input, or a step's output. `intermediates` lists the values
    that are neither inputs nor outputs of the model. `images` is null where the compile was given
    neither images nor an image flag. `inputs` include the `states`, and `outputs` lack their next values.
    """

    format: Literal["mapper-snapshot"]
    format_version: Positive
    sha256: Sha256
    compiler_version: str
    network: str
    strategy: str
    precision: Precision
    calibration: Calibration
    notices: tuple[str, ...]
    batch: Positive
    samples_per_execution: Positive
    target: Target
    inputs: tuple[HostValue, ...]
    outputs: tuple[HostValue, ...]
    intermediates: tuple[HostValue, ...]
    steps: tuple[Step, ...]
    files: tuple[StoredFile, ...]
    images: ImagePreparation | None = None
    states: tuple[State, ...] = ()
    decoder: Decoder | None = None
    prefill: Prefill | None = None

    def of_prefill(self) -> "Manifest | None":
        if self.prefill is None:
            return None
        used = {DETAILS_FILE, *(name for step in self.prefill.steps for name in step_files(step))}
        files = tuple(file for file in self.files if file.name in used)
        return msgspec.structs.replace(self, **msgspec.structs.asdict(self.prefill), files=files, prefill=None)

    @property
    def has_control(self) -> bool:
        return self.format_version >= FIRST_VERSION_WITH_CONTROL

    @property
    def executions(self) -> int:
        return self.batch // self.samples_per_execution

    @property
    def npu_steps(self) -> tuple[NpuStep, ...]:
        return tuple(step for step in self.steps if isinstance(step, NpuStep))

    @property
    def cpu_steps(self) -> tuple[CpuStep, ...]:
        return tuple(step for step in self.steps if isinstance(step, CpuStep))

    def values(self) -> dict[str, HostValue]:
        return {value.name: value for value in (*self.inputs, *self.intermediates, *self.outputs)}


def step_files(step: Step) -> tuple[str, ...]:
    if isinstance(step, NpuStep):
        return (step.program, step.weights)
    return (step.model,) if step.data is None else (step.model, step.data)


def step_inputs(step: Step) -> tuple[str, ...]:
    return tuple(port.value for port in step.inputs) if isinstance(step, NpuStep) else step.inputs


def step_outputs(step: Step) -> tuple[str, ...]:
    return tuple(port.value for port in step.outputs) if isinstance(step, NpuStep) else step.outputs
