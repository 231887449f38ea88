"""Collects the layers of one subgraph, and moves data only when a rule needs another layout."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Final

import numpy as np

from mapper.frontend.lowering.layout import Layout, nearest_layout, whole_axes, with_channels
from mapper.frontend.lowering.strided import Strided, length
from mapper.frontend.model import CODE_TYPES, Array, Node, Operand
from mapper.ir.graph import FloatWeights, Layer, Stage, Tensor, Weights
from mapper.ir.moves import slice_start
from mapper.ir.names import UniqueNames
from mapper.ir.sizes import MAX_FOOTPRINT_ELEMENTS
from snapshot_format import operators as ops
from snapshot_format.numbers import NumberType, Shape

LARGEST_CONSTANT: Final = 2.0**126
"""Masks of -inf or float32's lowest are cut to this: it is finite in BF16, and so is the sum of two."""

Source = Strided | Operand
"""A value on the NPU, or a constant."""


class Builder:
    def __init__(self, tensor_names: UniqueNames, layer_names: UniqueNames) -> None:
        self.tensors: dict[str, Tensor] = {}
        self.layers: dict[str, Layer] = {}
        """By the name of their result."""
        self.values: dict[str, Strided] = {}
        self.result_tensors: dict[str, str] = {}
        """For an ONNX value that is all of a layer's result, that result."""
        self._tensor_names = tensor_names
        self._layer_names = layer_names
        self._moves: dict[tuple[str, ops.Move], str] = {}
        self._weight_values: dict[tuple[str, tuple[int, ...]], list[Array]] = {}
        self._unattributed: dict[str, list[str]] = {}
        """For each value, the nodes before it that needed no layer. They are attributed to the next one."""
        self._node_name = ""
        self._result_name = ""
        self._source_nodes: list[str] = []
        self._emitted: list[str] = []

    def start(self, node_name: str, result_name: str, reads: Sequence[str]) -> None:
        self._node_name, self._result_name, self._emitted = node_name, result_name, []
        self._source_nodes = [name for value in reads for name in self._unattributed.pop(value, ())]

    def finish(self, node: Node, results: Sequence[Strided]) -> None:
        for output, view in zip(node.outputs, results, strict=True):
            assert view.shape == output.shape, f"{node.name} lowers to {view.shape}, not {output.shape}"
            self.values[output.name] = view
            if view.tensor in self._emitted and view.is_whole:
                self.result_tensors[output.name] = view.tensor
        if not self._emitted:
            self._unattributed[node.output.name] = [*self._source_nodes, node.name]

    def attribute_to_producer(self, value: str, tensor: str) -> None:
        """Attributes the nodes between a subgraph's last layer and its output to that layer."""
        layer = self.layers[tensor]
        self.layers[tensor] = replace(layer, nodes=(*layer.nodes, *self._source_nodes))
        self.result_tensors.pop(value, None)
        self.result_tensors[value] = tensor

    def source(self, operand: Operand) -> Source:
        return operand if operand.is_constant else self.values[operand.name]

    def view(self, source: Source) -> Strided:
        """A constant becomes a tensor of its own."""
        if isinstance(source, Strided):
            return source
        if source.data is None:
            return self.values[source.name]
        layout = with_channels(source.shape, source.rank - 1)
        return layout.view(self.arrange(source, layout))

    def emit(
        self,
        operator: ops.Operator,
        inputs: Sequence[str],
        shape: Shape,
        *,
        weights: Weights | None = None,
        weights_name: str = "",
        minimum: float | None = None,
        maximum: float | None = None,
        given_type: NumberType | None = None,
    ) -> str:
        """Adds a layer, and returns the name of its result."""
        kind = ops.kind_of(operator)
        name = self._tensor_names.fresh(f"{self._result_name}/{kind}")
        operands = tuple(range(len(inputs)))
        stage = Stage(name, operator, operands, minimum=minimum, maximum=maximum, given_type=given_type)
        if weights is not None:
            stage = replace(stage, weights=self._interned(weights_name, weights), weights_name=weights_name)
        layer_name = self._layer_names.fresh(f"{self._node_name}/move" if kind == "move" else self._node_name)
        self.layers[name] = Layer(layer_name, tuple(inputs), (stage,), (*self._source_nodes, self._node_name))
        self.tensors[name] = Tensor(name, shape, given_type=given_type)
        self._emitted.append(name)
        return name

    def _interned(self, name: str, weights: Weights) -> Weights:
        """The turns of a loop hold one array of values between them."""
        if not name or not isinstance(weights, FloatWeights):
            return weights
        known = self._weight_values.setdefault((name, weights.values.shape), [])
        if (values := next((each for each in known if np.array_equal(each, weights.values)), None)) is None:
            known.append(weights.values)
            return weights
        return replace(weights, values=values)

    def constant(self, values: Array, given_type: NumberType | None = None) -> str:
        name = self._tensor_names.fresh(f"{self._result_name}/constant")
        rows, width, channels = values.shape
        self.tensors[name] = Tensor(name, (rows, width, channels), data=bounded(values), given_type=given_type)
        return name

    def arrange(self, source: Source, layout: Layout, *, broadcast: bool = False) -> str:
        """A tensor that holds `source` in `layout`. With `broadcast`, NPU axes along which it repeats have length 1."""
        if isinstance(source, Operand):
            values = layout.arrange(source.values)
            return self.constant(
                values if broadcast else np.broadcast_to(values, layout.tensor_shape), _type_of(source)
            )
        view = source.with_rank(layout.rank)
        move = _move(view, layout, broadcast)
        if move is None:
            return self.arrange(self.with_whole_axes(view), layout, broadcast=broadcast)
        rows, width, channels = (length(digits) for digits in move.digits)
        if (rows, width, channels) == view.tensor_shape and slice_start(move, view.tensor_shape):
            return view.tensor
        if (view.tensor, move) not in self._moves:
            given_type = self.tensors[view.tensor].given_type
            self._moves[view.tensor, move] = self.emit(
                move, [view.tensor], (rows, width, channels), given_type=given_type
            )
        return self._moves[view.tensor, move]

    def cost(self, source: Source, layout: Layout, *, broadcast: bool = False) -> tuple[int, int]:
        """The Moves that `arrange` would add, and the elements that they would move. Plain slices are free."""
        if isinstance(source, Operand):
            return 0, 0
        move = _move(source.with_rank(layout.rank), layout, broadcast)
        if move is None:
            return 2, 2 * math.prod(layout.tensor_shape)
        if slice_start(move, source.tensor_shape) or (source.tensor, move) in self._moves:
            return 0, 0
        return 1, math.prod(length(digits) for digits in move.digits)

    def materialize(self, view: Strided, layout: Layout | None = None) -> Strided:
        """The same value, filling a tensor in `layout`; by default, the nearest to its present one."""
        layout = layout or nearest_layout(view)
        return layout.view(self.arrange(view, layout))

    def with_whole_axes(self, view: Strided) -> Strided:
        return self.materialize(view, Layout.of_axes(view.shape, *whole_axes(view)))

    def reshape(self, view: Strided, shape: Sequence[int]) -> Strided:
        if (result := view.reshaped(shape)) is not None:
            return result
        old, new = ([axis for axis, size in enumerate(sizes) if size > 1] for sizes in (view.shape, shape))
        result = self.materialize(view, Layout.of_axes(view.shape, old[:-1], (), old[-1:])).reshaped(shape)
        assert result is not None
        if math.prod(shape) <= MAX_FOOTPRINT_ELEMENTS:
            return result
        # Its axes now cut across the tensor's, so a Move that also transposed it would read all of it at once.
        return self.materialize(result, Layout.of_axes(shape, new[:-2], new[-2:-1], new[-1:]))

    def slice(self, view: Strided, axis: int, indexes: range) -> Strided:
        result = view.sliced(axis, indexes) or self.with_whole_axes(view).sliced(axis, indexes)
        assert result is not None
        return result

    def rebind(self, operand: Operand, view: Strided) -> None:
        """Later consumers of the value take it from here."""
        if not operand.is_constant:
            self.values[operand.name] = view


def bounded(values: Array) -> Array:
    wide = values if values.dtype == np.float64 else values.astype(np.float32, copy=False)
    return np.ascontiguousarray(np.clip(wide, -LARGEST_CONSTANT, LARGEST_CONSTANT), np.float32)


def literal(values: Array | float) -> Operand:
    return Operand.constant("", np.asarray(values, np.float64))


def _move(view: Strided, layout: Layout, broadcast: bool) -> ops.Move | None:
    digits = layout.digits_in(view)
    if digits is None:
        return None
    pairs = zip(digits, layout.tensor_shape, strict=True)
    rows, width, channels = (each if broadcast or length(each) == size else ((size, 0),) for each, size in pairs)
    return ops.Move(view.first, (rows, width, channels))


def _type_of(constant: Operand) -> NumberType | None:
    codes = constant.codes
    if codes is None or codes.scales.size > 1 or codes.values.dtype.name not in CODE_TYPES or codes.scales.item() <= 0:
        return None
    dtype = codes.values.dtype
    return NumberType(
        "int8" if dtype == np.int8 else "uint8", float(codes.scales.item()), int(codes.zero_points.item())
    )
