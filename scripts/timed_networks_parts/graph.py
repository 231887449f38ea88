"""Tensors that record the ONNX nodes applied to them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Final, Literal

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import TensorProto, helper, numpy_helper

Activation = Literal["relu", "relu6", "silu", "sigmoid"] | None
Shape = tuple[int, ...]

_OPSET: Final = 17
_IR_VERSION: Final = 8
_BIAS_DEVIATION: Final = 0.1


@dataclass
class Graph:
    """Weights are only described until `model`, so that counting MACs is quick."""

    nodes: list[onnx.NodeProto] = field(default_factory=list)
    constants: dict[str, NDArray[Any]] = field(default_factory=dict)
    weights: dict[str, tuple[Shape, float]] = field(default_factory=dict)
    """The shape and the standard deviation of each."""
    macs: int = 0

    def constant(self, values: NDArray[Any]) -> str:
        name = f"constant{len(self.constants)}"
        self.constants[name] = values
        return name

    def integers(self, *values: int) -> str:
        return self.constant(np.array(values, np.int64))

    def weight(self, shape: Shape, deviation: float) -> str:
        name = f"weight{len(self.weights)}"
        self.weights[name] = shape, deviation
        return name

    def model(self, name: str, source: "Tensor", results: Sequence["Tensor"], filter_spread: float) -> onnx.ModelProto:
        """`filter_spread` is the deviation of the logarithms of the sizes of a layer's filters."""
        inputs, outputs = (
            [helper.make_tensor_value_info(tensor.name, TensorProto.FLOAT, tensor.shape) for tensor in tensors]
            for tensors in ([source], results)
        )
        model = helper.make_model(
            helper.make_graph(self.nodes, name, inputs, outputs),
            opset_imports=[helper.make_opsetid("", _OPSET)],
            ir_version=_IR_VERSION,
        )
        stored = model.graph.initializer
        stored.extend(numpy_helper.from_array(values, key) for key, values in self.constants.items())
        random = np.random.default_rng(0)
        for key, (shape, deviation) in self.weights.items():
            values = random.standard_normal(shape, np.float32) * deviation
            if filter_spread and len(shape) > 1:
                values *= random.lognormal(0, filter_spread, (shape[0], *[1] * (len(shape) - 1))).astype(np.float32)
            stored.append(numpy_helper.from_array(values, key))
        return model


@dataclass(frozen=True)
class Tensor:
    """Images are NCHW."""

    graph: Graph
    name: str
    shape: Shape

    @property
    def channels(self) -> int:
        return self.shape[1]

    def apply(self, operator: str, *operands: str, shape: Shape | None = None, **attributes: Any) -> "Tensor":
        name = f"{operator.lower()}{len(self.graph.nodes)}"
        self.graph.nodes.append(helper.make_node(operator, [self.name, *operands], [name], name, **attributes))
        return Tensor(self.graph, name, shape or self.shape)

    def __add__(self, other: "Tensor") -> "Tensor":
        return self.apply("Add", other.name)

    def activate(self, activation: Activation) -> "Tensor":
        match activation:
            case None:
                return self
            case "relu6":
                return self.apply("Clip", *(self.graph.constant(np.array(bound, np.float32)) for bound in (0, 6)))
            case "silu":
                return self.apply("Mul", self.apply("Sigmoid").name)
            case "relu" | "sigmoid":
                return self.apply(activation.capitalize())

    def conv(self, channels: int, size: int, activation: Activation, stride: int = 1, groups: int = 1) -> "Tensor":
        """With a bias, as after a batch normalization is folded in."""
        filters = (channels, self.channels // groups, size, size)
        terms = math.prod(filters[1:])
        operands = self.graph.weight(filters, terms**-0.5), self.graph.weight((channels,), _BIAS_DEVIATION)
        result = self._slide("Conv", channels, size, stride, *operands, group=groups)
        self.graph.macs += math.prod(result.shape) * terms
        return result.activate(activation)

    def max_pool(self, size: int, stride: int = 1) -> "Tensor":
        return self._slide("MaxPool", self.channels, size, stride)

    def _slide(
        self, operator: str, channels: int, size: int, stride: int, *operands: str, **attributes: Any
    ) -> "Tensor":
        shape = (self.shape[0], channels, *(math.ceil(side / stride) for side in self.shape[2:]))
        window = {"kernel_shape": [size] * 2, "strides": [stride] * 2, "pads": [size // 2] * 4}
        return self.apply(operator, *operands, shape=shape, **window, **attributes)

    def product(self, features: int, *, bias: bool = False) -> "Tensor":
        """The last axis times a constant matrix. Only a matrix can take a bias."""
        *leading, terms = self.shape
        self.graph.macs += math.prod(self.shape) * features
        operands = [self.graph.weight((terms, features), terms**-0.5)]
        if bias:
            operands.append(self.graph.weight((features,), _BIAS_DEVIATION))
        return self.apply("Gemm" if bias else "MatMul", *operands, shape=(*leading, features))

    def upsample(self) -> "Tensor":
        samples, channels, rows, width = self.shape
        scales = self.graph.constant(np.array([1, 1, 2, 2], np.float32))
        nearest = {"mode": "nearest", "coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
        return self.apply("Resize", "", scales, shape=(samples, channels, 2 * rows, 2 * width), **nearest)

    def take(self, axis: int, start: int, stop: int, step: int = 1) -> "Tensor":
        operands = (self.graph.integers(value) for value in (start, stop, axis, step))
        return self.apply("Slice", *operands, shape=self._resized(axis, len(range(start, stop, step))))

    def join(self, *others: "Tensor", axis: int = 1) -> "Tensor":
        shape = self._resized(axis, sum(part.shape[axis] for part in (self, *others)))
        return self.apply("Concat", *(other.name for other in others), shape=shape, axis=axis)

    def reshape(self, *shape: int) -> "Tensor":
        return self.apply("Reshape", self.graph.integers(*shape), shape=shape)

    def _resized(self, axis: int, size: int) -> Shape:
        return (*self.shape[:axis], size, *self.shape[axis + 1 :])
