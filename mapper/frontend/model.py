"""A model whose nodes know their operands' shapes, types and constant values."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Final, TypeVar

import numpy as np
import onnx
from numpy.typing import NDArray

from mapper.frontend.blocks import BlockCodes
from mapper.ir.dataflow import Dataflow
from snapshot_format.state import Decoder, State

Array = NDArray[Any]
T = TypeVar("T")
FLOAT_TYPES: Final = ("float32", "float16", "float64")
CODE_TYPES: Final = ("int8", "uint8")
NOT_A_TENSOR: Final = "other"
SHAPE_ARGUMENT_ELEMENTS: Final = 1024
"""A larger constant is taken to be data, whose values no shape depends on."""
ONLY_SELECTS: Final = "It multiplies by zeros and ones only to select."
"""The doc string of a product that a rewrite adds. Its MACs are not the model's."""


class OpenShapeError(LookupError):
    """A shape that depends on the data was asked for."""


@dataclass(frozen=True, eq=False)
class Codes:
    """What a constant was dequantized from. All three arrays have its rank, and broadcast to it."""

    values: Array
    scales: Array
    zero_points: Array

    def reshaped(self, shape: Sequence[int]) -> "Codes":
        scales, zero_points = (
            each.reshape((1,) * len(shape))
            if each.size == 1
            else np.broadcast_to(each, self.values.shape).reshape(shape)
            for each in (self.scales, self.zero_points)
        )
        return Codes(self.values.reshape(shape), scales, zero_points)

    def dequantized(self) -> Array:
        steps = self.values.astype(np.float32) - self.zero_points.astype(np.float32)
        return np.asarray(steps * self.scales.astype(np.float32))


@dataclass(frozen=True, eq=False)
class Operand:
    """An ONNX value. `dtype` is numpy's name for its type, or NOT_A_TENSOR."""

    name: str
    type: onnx.TypeProto
    dtype: str
    known_shape: tuple[int, ...] | None
    """None where it depends on the data."""
    data: Array | None = None
    codes: Codes | None = None
    must_be_finite: bool = False
    """A model's input that reaches a mask which has become arithmetic."""
    fixed_value: int | None = None
    """Of a model's input that the nodes read as a constant."""
    blocks: BlockCodes | None = None
    was_quantized: bool = False
    """A constant that follows from codes of 8 bits or fewer, even if neither `codes` nor `blocks` can hold those."""

    @staticmethod
    def of_type(name: str, kind: onnx.TypeProto) -> "Operand":
        tensor = kind.tensor_type
        if not tensor.elem_type:
            return Operand(name, kind, NOT_A_TENSOR, None)
        dims = tuple(dim.dim_value if dim.HasField("dim_value") else -1 for dim in tensor.shape.dim)
        fixed = tensor.HasField("shape") and all(dim >= 0 for dim in dims)
        dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type).name
        return Operand(name, kind, dtype, dims if fixed else None)

    @staticmethod
    def constant(name: str, data: Array, codes: Codes | None = None) -> "Operand":
        kind = onnx.helper.make_tensor_type_proto(onnx.helper.np_dtype_to_tensor_dtype(data.dtype), data.shape)
        return Operand(name, kind, data.dtype.name, data.shape, data, codes)

    def with_shape(self, shape: tuple[int, ...] | None) -> "Operand":
        kind = onnx.helper.make_tensor_type_proto(self.type.tensor_type.elem_type, shape)
        return replace(
            Operand.of_type(self.name, kind), must_be_finite=self.must_be_finite, fixed_value=self.fixed_value
        )

    def reshaped(self, shape: Sequence[int]) -> "Operand":
        """Of a constant."""
        if tuple(shape) == self.shape:
            return self
        codes = self.codes.reshaped(shape) if self.codes else None
        return Operand.constant(self.name, self.values.reshape(shape), codes)

    def transposed(self, order: Sequence[int] | None) -> "Operand":
        """Of a constant."""
        codes = self.codes and Codes(*(each.transpose(order) for each in vars(self.codes).values()))
        blocks = self.blocks.transposed() if self.blocks and (order is None or order[0]) else self.blocks
        return replace(Operand.constant(self.name, self.values.transpose(order), codes), blocks=blocks)

    @property
    def values(self) -> Array:
        """Of a constant."""
        return np.asarray(self.data)

    @property
    def shape(self) -> tuple[int, ...]:
        if self.known_shape is None:
            raise OpenShapeError(self.name)
        return self.known_shape

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def size_bytes(self) -> int:
        return self.size * np.dtype(self.dtype).itemsize

    @property
    def is_constant(self) -> bool:
        return self.data is not None

    @property
    def is_plain(self) -> bool:
        """Not a sequence, an optional, or a tensor of a type that onnxruntime cannot pass as a numpy array."""
        return self.dtype != NOT_A_TENSOR and np.dtype(self.dtype).isbuiltin == 1

    @property
    def is_float(self) -> bool:
        return self.dtype in FLOAT_TYPES


@dataclass(frozen=True, eq=False)
class Node:
    """Omitted inputs and outputs keep their places in `proto`, and are left out of the tuples here."""

    name: str
    proto: onnx.NodeProto
    opset: int
    reads: Mapping[str, Operand]
    """Its inputs, and the outer values that its subgraphs use."""
    outputs: tuple[Operand, ...] = ()
    attributes: Mapping[str, Any] = field(default_factory=dict)
    too_large_to_fold: bool = False
    """It computes constants, but is left for run time."""
    exact_reason: str | None = None
    """Why it must run on the CPU just as the model has it."""
    bodies: "tuple[tuple[Node, ...], ...] | None" = None
    """The nodes of each branch of an If, or of a turn of a Loop or Scan, if their shapes are the same in all turns."""
    turns: int | None = None
    """Of a Loop or Scan, if they do not depend on the data."""

    @property
    def op_type(self) -> str:
        return self.proto.op_type

    @property
    def kind(self) -> str:
        """The operator's name, after its domain unless that is ONNX's own."""
        return f"{self.proto.domain}.{self.op_type}" if self.proto.domain else self.op_type

    @property
    def inputs(self) -> tuple[Operand, ...]:
        return tuple(self.reads[name] for name in self.proto.input if name)

    @property
    def variables(self) -> tuple[Operand, ...]:
        """What it reads that is not constant."""
        return tuple(operand for operand in self.reads.values() if operand.data is None)

    @property
    def has_fixed_inputs(self) -> bool:
        return all(operand.known_shape is not None for operand in self.reads.values())

    @property
    def output(self) -> Operand:
        return self.outputs[0]

    def input(self, position: int) -> Operand:
        return self.reads[self.proto.input[position]]

    def optional(self, position: int) -> Operand | None:
        given = position < len(self.proto.input) and self.proto.input[position]
        return self.input(position) if given else None

    def constant(self, position: int) -> Array | None:
        operand = self.optional(position)
        return None if operand is None else operand.data

    def attribute(self, name: str, default: Any = None) -> Any:
        return self.attributes.get(name, default)

    def argument(self, name: str, position: int) -> list[Any] | None:
        """Numbers that older opsets give as an attribute, and newer ones as a constant input."""
        value = self.attributes.get(name, self.constant(position))
        return None if value is None else np.ravel(value).tolist()

    def axis(self, default: int) -> int:
        axis = int(self.attribute("axis", default))
        return axis + self.input(0).rank if axis < 0 else axis

    def axes(self, position: int) -> list[int] | None:
        axes = self.argument("axes", position)
        return None if axes is None else [axis % max(self.input(0).rank, 1) for axis in axes]

    def permutation(self) -> list[int]:
        """Of a Transpose."""
        return list(self.attribute("perm", range(self.input(0).rank)[::-1]))

    def softmax_axes(self) -> list[int]:
        """Before opset 13, everything from the axis on counts as one."""
        return [self.axis(-1)] if self.opset >= 13 else list(range(self.axis(1), self.input(0).rank))

    def pads(self) -> list[tuple[int, int, int]]:
        """Each axis of a Pad, with what is added before and after it."""
        pads = self.argument("pads", 1) or []
        axes = self.axes(3) or range(len(pads) // 2)
        return [(axis, pads[index], pads[index + len(axes)]) for index, axis in enumerate(axes)]

    def scale_and_zero_point(self) -> tuple[float, int] | None:
        """Of a QuantizeLinear or DequantizeLinear, if each is one constant number."""
        if any(each.data is None or each.size != 1 for each in self.inputs[1:]):
            return None
        zero_point = self.constant(2)
        return float(self.input(1).values.item()), 0 if zero_point is None else int(zero_point.item())

    def output_entry(self, by_name: Mapping[str, T]) -> T | None:
        """The entry of the first output that has one."""
        return next((by_name[output.name] for output in self.outputs if output.name in by_name), None)

    def einsum_terms(self) -> tuple[list[str], str]:
        """A letter for each axis of each operand, and of the result. Digits stand for an ellipsis."""
        given, arrow, result = self.attribute("equation").replace(" ", "").partition("->")
        terms, dots = [], ""
        for term, operand in zip(given.split(","), self.inputs, strict=True):
            spread = "".join(chr(ord("0") + axis) for axis in reversed(range(operand.rank - len(term) + 3)))
            terms.append(term.replace("...", spread))
            dots = max(dots, spread if "..." in term else "", key=len)
        if not arrow:
            result = "..." + "".join(sorted(each for each in given if each.isalpha() and given.count(each) == 1))
        return terms, result.replace("...", dots)


def node_dataflow(nodes: Sequence[Node]) -> Dataflow[Node]:
    return Dataflow(nodes, lambda node: node.reads, lambda node: node.proto.output)


@dataclass(frozen=True)
class RowWrite:
    """A value is the value `target`, with `rows` written along `axis` at `positions`.

    With an `order`, the value is that once it is transposed so.
    """

    target: str
    rows: str
    axis: int
    positions: str
    order: tuple[int, ...] | None = None
    blind: frozenset[str] = frozenset()
    """The values made from `target` to which the old content of those rows makes no difference."""


@dataclass(frozen=True)
class Versions:
    """A model's opsets and IR version, which any model made of some of its nodes must keep."""

    opsets: Mapping[str, int]
    ir_version: int


@dataclass(frozen=True, eq=False)
class Model:
    """One execution. Nodes are in a valid order, have distinct names, and none is dead."""

    name: str
    versions: Versions
    inputs: tuple[Operand, ...]
    outputs: tuple[Operand, ...]
    nodes: tuple[Node, ...]
    folded: tuple[tuple[str, str], ...] = ()
    """The name and operator of each node that folded away."""
    unrolled: tuple[str, ...] = ()
    """The Loops and Scans whose turns became nodes, which are named after them."""
    dropped_scales: tuple[tuple[str, str], ...] = ()
    """The name of each node whose scales a rewrite dropped, and what they were the scales of."""
    warnings: tuple[str, ...] = ()
    """Of what had to be assumed to read the model."""
    model_batch: int = 1
    samples_per_execution: int = 1
    states: tuple[State, ...] = ()
    state_outputs: int = 0
    """How many of the outputs, at their end, serve only to update the states."""
    decoder: Decoder | None = None
    prefill: "Model | None" = None
    """A decoder's same graph, for many tokens a call."""
