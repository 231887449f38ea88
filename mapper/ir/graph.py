"""The graph of primitives for one sample of one NPU subgraph.

Lowering makes it in float32, one stage a layer. Fusion joins stages, quantization gives every
result its type, and the view pass turns the layers that addressing can do into views.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from snapshot_format import layer as spec
from snapshot_format.numbers import FLOAT32, NumberType, Shape, ceil_div, padded_channels
from snapshot_format.operators import Operator


@dataclass(frozen=True, eq=False)
class Tensor:
    name: str
    shape: Shape
    type: NumberType = FLOAT32
    data: NDArray[Any] | None = None
    """A constant's values, of `shape`: integer codes for an integer type, else float32."""
    given_type: NumberType | None = None
    """The type that an already quantized model gives it."""
    is_state: bool = False
    """An input that is kept from one call to the next, or the output that updates one."""

    @property
    def size_bytes(self) -> int:
        rows, width, channels = self.shape
        return rows * width * padded_channels(channels) * self.type.element_bytes


@dataclass(frozen=True, eq=False)
class FloatWeights:
    """`values` is (output channels, window rows, window width, input channels of a group)."""

    values: NDArray[np.float32]
    bias: NDArray[np.float32]


@dataclass(frozen=True, eq=False)
class IntegerWeights:
    """A weight is (value - zero_point) * scale, by output channel.

    The bias is in units of the input's scale times the channel's.
    """

    values: NDArray[np.int8]
    scales: NDArray[np.float64]
    zero_points: NDArray[np.int16]
    bias: NDArray[np.int32]


@dataclass(frozen=True, eq=False)
class BlockWeights:
    """A dense layer's, as its `Conv.blocks` describes them. Scales and zero points are (output channels, blocks)."""

    values: NDArray[np.uint8]
    scales: NDArray[np.float32]
    zero_points: NDArray[np.float32]
    bias: NDArray[np.float32]
    size: int

    def unpacked(self) -> FloatWeights:
        inputs = self.values.shape[-1]
        steps = np.zeros((*self.scales.shape, self.size), np.float32)
        values = steps.reshape(len(steps), 1, 1, -1)[..., :inputs]
        values[...] = self.values
        steps -= self.zero_points[..., None]
        steps *= self.scales[..., None]
        return FloatWeights(values, self.bias)

    def of_inputs(self, inputs: range) -> "BlockWeights":
        """`inputs` start at a block's edge, unless there is only one block."""
        blocks = slice(inputs.start // self.size, ceil_div(inputs.stop, self.size))
        values = self.values[..., inputs.start : inputs.stop]
        return BlockWeights(values, self.scales[:, blocks], self.zero_points[:, blocks], self.bias, self.size)


Weights = FloatWeights | IntegerWeights | BlockWeights


@dataclass(frozen=True, eq=False)
class Stage:
    """See `snapshot_format.layer.StageSpec`. `name` names its result, uniquely in the network."""

    name: str
    operator: Operator
    operands: tuple[int, ...]
    result: NumberType = FLOAT32
    arithmetic: spec.Arithmetic = "float"
    minimum: float | None = None
    maximum: float | None = None
    weights: Weights | None = None
    """A Conv's. An already quantized model has IntegerWeights or BlockWeights from the start."""
    given_type: NumberType | None = None
    weights_name: str = ""
    """The model's constant that the weights were made from."""

    @property
    def is_clamped(self) -> bool:
        return self.minimum is not None or self.maximum is not None


@dataclass(frozen=True, eq=False)
class Layer:
    """Its output is the tensor named by its last stage, and has that stage's type."""

    name: str
    inputs: tuple[str, ...]
    stages: tuple[Stage, ...]
    nodes: tuple[str, ...]
    """The ONNX nodes that it came from."""
    prologues: tuple[spec.Prologue, ...] = ()
    """Only a graph that is ready for placement has any."""

    @property
    def output(self) -> str:
        return self.stages[-1].name


@dataclass(frozen=True)
class Piece:
    """The block of `shape` at `start` in `tensor`, which stands at `origin` in a view."""

    tensor: str
    start: tuple[int, int, int]
    shape: Shape
    origin: tuple[int, int, int]


@dataclass(frozen=True)
class View:
    """A Concat or Slice that costs nothing: consumers address its pieces, none of them a view."""

    pieces: tuple[Piece, ...]
    nodes: tuple[str, ...]


class DdrStripe(NamedTuple):
    """Bytes `start` to `end` of some constants lie at `offset_bytes` of a memory's weights."""

    start: int
    end: int
    memory: int
    offset_bytes: int

    def within(self, start: int, end: int) -> "DdrStripe | None":
        start, end = max(start, self.start), min(end, self.end)
        return DdrStripe(start, end, self.memory, self.offset_bytes + start - self.start) if start < end else None


@dataclass(frozen=True, eq=False)
class StoredWeights:
    """What another program has put in each DDR memory, and where in that lie the records of some layers."""

    sizes_bytes: tuple[int, ...]
    records: Mapping[str, tuple[DdrStripe, ...]]


@dataclass(frozen=True, eq=False)
class Graph:
    """Layers are in a valid order, and none is dead. Outputs are distinct, each made by a layer or a slice of one's."""

    tensors: Mapping[str, Tensor]
    layers: tuple[Layer, ...]
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    views: Mapping[str, View] = field(default_factory=dict)
    stored_weights: StoredWeights | None = None

    def pieces(self, tensor: str) -> tuple[Piece, ...]:
        if tensor in self.views:
            return self.views[tensor].pieces
        return (Piece(tensor, (0, 0, 0), self.tensors[tensor].shape, (0, 0, 0)),)

    def sources(self, layer: Layer) -> tuple[str, ...]:
        """The stored tensors that a layer reads, through any views."""
        return tuple(dict.fromkeys(piece.tensor for name in layer.inputs for piece in self.pieces(name)))

    @cached_property
    def producers(self) -> Mapping[str, Layer]:
        return {layer.output: layer for layer in self.layers}

    @cached_property
    def consumers(self) -> Mapping[str, tuple[Layer, ...]]:
        found: dict[str, list[Layer]] = {name: [] for name in self.tensors}
        for layer in self.layers:
            for name in self.sources(layer):
                found[name].append(layer)
        return {name: tuple(layers) for name, layers in found.items()}

    def spec(self, layer: Layer) -> spec.LayerSpec:
        """The layer without its names and weights, as the program stores it."""
        stages = tuple(
            spec.StageSpec(each.operator, each.operands, each.result, each.arithmetic, each.minimum, each.maximum)
            for each in layer.stages
        )
        tensors = (self.tensors[name] for name in layer.inputs)
        inputs = tuple(spec.TensorSpec(each.shape, each.type, each.data is not None) for each in tensors)
        return spec.LayerSpec(stages, inputs, self.tensors[layer.output].shape, layer.prologues)
