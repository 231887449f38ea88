"""Where the batch dimension is after each operator. One that is not known here is taken to mix them."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Final, NamedTuple

import numpy as np

from mapper.frontend.model import Array, Node


class MixesSamplesError(Exception):
    """One sample's result may depend on another's, or on its place in the batch."""


class BatchDim(NamedTuple):
    """An index along `axis` belongs to sample `index // inner % batch`."""

    axis: int
    inner: int

    def sample_shape(self, shape: Sequence[int], batch: int) -> tuple[int, ...]:
        return tuple(size // batch if axis == self.axis else size for axis, size in enumerate(shape))

    def shifted(self, axes: int) -> "BatchDim":
        return BatchDim(self.axis + axes, self.inner)


@dataclass
class NodeCut:
    """A node, and the constants that it needs instead for one sample, by their position among its inputs."""

    node: Node
    batch: int
    dims: Mapping[str, BatchDim]
    new_constants: dict[int, Array] = field(default_factory=dict)

    def batch_dim(self, position: int) -> BatchDim | None:
        return self.dims.get(self.node.proto.input[position])

    def only_first(self, *touched: int) -> BatchDim:
        """The batch dimension in the first input, which must be the only variable, and not on a touched axis."""
        dim = self.batch_dim(0)
        _require(all(operand.is_constant for operand in self.node.inputs[1:]))
        if dim is None or dim.axis in touched:
            raise MixesSamplesError
        return dim

    def shared(self, positions: Iterable[int]) -> BatchDim:
        """The batch dimension in the result, on which all these inputs agree once broadcast to it."""
        node = self.node
        offsets = {each: node.output.rank - node.input(each).rank for each in positions if node.optional(each)}
        found = {dim.shifted(offset) for each, offset in offsets.items() if (dim := self.batch_dim(each))}
        _require(len(found) == 1)
        result = found.pop()
        for position, offset in offsets.items():
            self.cut_constant(position, result.shifted(-offset))
        return result

    def cut_constant(self, position: int, dim: BatchDim) -> None:
        """A constant that spans the batch must be the same for every sample."""
        values = self.node.constant(position)
        if values is None or dim.axis < 0 or values.shape[dim.axis] == 1:
            return
        _require(values.size > 0)
        apart = values.reshape(*values.shape[: dim.axis], -1, self.batch, dim.inner, *values.shape[dim.axis + 1 :])
        first = apart.take([0], dim.axis + 1)
        _require(bool((apart == first).all()))
        self.new_constants[position] = first.reshape(dim.sample_shape(values.shape, self.batch))

    def give_shape(self, position: int, dim: BatchDim) -> BatchDim:
        self.new_constants[position] = np.array(dim.sample_shape(self.node.output.shape, self.batch), np.int64)
        return dim


def batch_dim_after(cut: NodeCut) -> BatchDim:
    kind = cut.node.kind.removeprefix("com.microsoft.")
    _require(kind in _RULES and not cut.node.too_large_to_fold and all(operand.size for operand in cut.node.outputs))
    _require(len(cut.node.outputs) == 1 or kind in ("Split", "TopK"))
    return _RULES[kind](cut)


def _require(condition: bool) -> None:
    if not condition:
        raise MixesSamplesError


def _pointwise(cut: NodeCut) -> BatchDim:
    return cut.shared(range(len(cut.node.proto.input)))


def _quantizer(cut: NodeCut) -> BatchDim:
    return cut.only_first(*([cut.node.axis(1)] if cut.node.input(1).size > 1 else []), *_blocked_axes(cut.node))


def _blocked_axes(node: Node) -> range:
    return range(node.input(0).rank if node.input(1).rank > 1 else 0)


def _by_image(cut: NodeCut) -> BatchDim:
    _require(not cut.node.attribute("training_mode"))
    return cut.only_first(*range(1, cut.node.input(0).rank))


def _reshape(cut: NodeCut) -> BatchDim:
    dim, shape = cut.only_first(), cut.node.output.shape
    stride = dim.inner * math.prod(cut.node.input(0).shape[dim.axis + 1 :])
    for axis, size in enumerate(shape):
        inner, rest = divmod(stride, math.prod(shape[axis + 1 :]))
        if inner and not rest and size % (inner * cut.batch) == 0:
            return cut.give_shape(1, BatchDim(axis, inner)) if cut.node.kind == "Reshape" else BatchDim(axis, inner)
    raise MixesSamplesError


def _transpose(cut: NodeCut) -> BatchDim:
    dim = cut.only_first()
    return BatchDim(cut.node.permutation().index(dim.axis), dim.inner)


def _expand(cut: NodeCut) -> BatchDim:
    return cut.give_shape(1, cut.only_first().shifted(cut.node.output.rank - cut.node.input(0).rank))


def _concat(cut: NodeCut) -> BatchDim:
    _require(all(dim.axis != cut.node.axis(0) for name in cut.node.reads if (dim := cut.dims.get(name))))
    return _pointwise(cut)


def _changed_axes(node: Node) -> list[int]:
    return [axis for axis, size in enumerate(node.input(0).shape) if size != node.output.shape[axis]]


def _slice(cut: NodeCut) -> BatchDim:
    steps = cut.node.argument("steps", 4) or []
    reversed_axes = [axis for axis, step in zip(cut.node.axes(3) or range(len(steps)), steps, strict=False) if step < 0]
    return cut.only_first(*_changed_axes(cut.node), *reversed_axes)


def _resize(cut: NodeCut) -> BatchDim:
    node = cut.node
    dim = cut.only_first(*_changed_axes(node))
    _require(node.attribute("coordinate_transformation_mode") != "tf_crop_and_resize")
    axes = [axis % node.output.rank for axis in node.attribute("axes", range(node.output.rank))]
    if dim.axis in axes and (sizes := node.constant(3)) is not None and sizes.size:
        _require(node.attribute("keep_aspect_ratio_policy", "stretch") == "stretch")
        cut.new_constants[3] = np.where(np.array(axes) == dim.axis, sizes // cut.batch, sizes)
    elif dim.axis in axes:
        _require((node.argument("scales", 2 if node.optional(2) else 1) or [])[axes.index(dim.axis)] == 1)
    return dim


def _gather(cut: NodeCut) -> BatchDim:
    axis = cut.node.axis(0)
    if cut.node.input(0).is_constant and (indices := cut.batch_dim(1)) is not None:
        return indices.shifted(axis)
    dim = cut.only_first(axis)
    return dim.shifted(cut.node.input(1).rank - 1) if dim.axis > axis else dim


def _reduce(cut: NodeCut) -> BatchDim:
    node = cut.node
    axes = [node.axis(0)] if node.kind.startswith("Arg") else node.axes(1) or range(node.input(0).rank)
    dim = cut.only_first(*axes)
    return dim if node.attribute("keepdims", 1) else dim.shifted(-sum(axis < dim.axis for axis in axes))


def _layer_norm(cut: NodeCut) -> BatchDim:
    dim = _pointwise(cut)
    _require(cut.batch_dim(0) == dim and dim.axis < cut.node.axis(-1))
    return dim


def _matmul(cut: NodeCut) -> BatchDim:
    node, first, second = cut.node, cut.batch_dim(0), cut.batch_dim(1)
    _require(node.input(0).rank > 1 and node.input(1).rank > 1)
    if first is not None and first.axis == node.input(0).rank - 2:
        return cut.only_first().shifted(node.output.rank - node.input(0).rank)
    _require(all(dim is None or dim.axis < node.input(i).rank - 2 for i, dim in enumerate((first, second))))
    return cut.shared((0, 1))


def _gemm(cut: NodeCut) -> BatchDim:
    _require(not cut.node.attribute("transA") and cut.node.input(1).is_constant)
    _require((rows := cut.batch_dim(0)) is not None and rows.axis == 0)
    return cut.shared((0, 2))


def _einsum(cut: NodeCut) -> BatchDim:
    terms, result = cut.node.einsum_terms()
    found = {(term[dim.axis], dim.inner) for position, term in enumerate(terms) if (dim := cut.batch_dim(position))}
    letter, inner = min(found)
    _require(len(found) == 1 and letter in result)
    _require(all(term.count(letter) == (cut.batch_dim(position) is not None) for position, term in enumerate(terms)))
    return BatchDim(result.index(letter), inner)


def _grid_sample(cut: NodeCut) -> BatchDim:
    dim = cut.shared((0, 1))
    _require(dim.axis == 0)
    return dim


def _affine_grid(cut: NodeCut) -> BatchDim:
    dim = cut.only_first(1, 2)
    size = cut.node.input(1).values
    cut.new_constants[1] = np.array([size[0] // cut.batch, *size[1:]])
    return dim


def _recurrent(cut: NodeCut) -> BatchDim:
    """Only the sequence of outputs, as (time, direction, batch, features)."""
    node, dim = cut.node, cut.only_first(0, 2)
    _require(bool(node.proto.output[0]) and not node.attribute("layout"))
    for position, axis in ((4, 0), (5, 1), (6, 1)):
        cut.cut_constant(position, BatchDim(axis, dim.inner))
    return dim.shifted(1)


_GROUPS: Final[dict[str, Callable[[NodeCut], BatchDim]]] = {
    "Abs Add And Cast Ceil Celu Clip Cos Div Elu Equal Erf Exp Floor Gelu Greater GreaterOrEqual HardSigmoid "
    "HardSwish Identity IsInf IsNaN LeakyRelu Less LessOrEqual Log Max Mean Min Mish Mod Mul Neg Not Or PRelu Pow "
    "QuickGelu Reciprocal Relu Round Selu Sigmoid Sign Sin Softplus Softsign Sqrt Sub Sum Swish Tan Tanh "
    "ThresholdedRelu Where Xor Dropout": _pointwise,
    "Conv ConvTranspose MaxPool AveragePool LpPool GlobalAveragePool GlobalMaxPool BatchNormalization "
    "GlobalLpPool Col2Im "
    "InstanceNormalization GroupNormalization LRN DepthToSpace SpaceToDepth": _by_image,
    "ReduceMean ReduceSum ReduceMax ReduceMin ReduceProd ReduceL1 ReduceL2 ReduceSumSquare ReduceLogSumExp "
    "ReduceLogSum ArgMax ArgMin": _reduce,
    "QuantizeLinear DequantizeLinear": _quantizer,
    "Reshape Flatten Squeeze Unsqueeze": _reshape,
    "Softmax LogSoftmax": lambda cut: cut.only_first(*cut.node.softmax_axes()),
    "LayerNormalization RMSNormalization SimplifiedLayerNormalization": _layer_norm,
    "Resize Upsample": _resize,
    "LSTM GRU RNN": _recurrent,
    "GridSample": _grid_sample,
    "AffineGrid": _affine_grid,
    "Transpose": _transpose,
    "Expand": _expand,
    "Concat": _concat,
    "Slice": _slice,
    "Pad": lambda cut: cut.only_first(*(axis for axis, *pads in cut.node.pads() if any(pads))),
    "Gather": _gather,
    "MatMul": _matmul,
    "MatMulNBits": lambda cut: cut.only_first(cut.node.input(0).rank - 1),
    "Gemm": _gemm,
    "Einsum": _einsum,
    "Split": lambda cut: cut.only_first(cut.node.axis(0)),
    "TopK LpNormalization": lambda cut: cut.only_first(cut.node.axis(-1)),
    "Tile": lambda cut: cut.only_first(*_changed_axes(cut.node)),
    "CumSum": lambda cut: cut.only_first(*(axis % cut.node.output.rank for axis in cut.node.argument("", 1) or ())),
}
_RULES: Final = {kind: rule for kinds, rule in _GROUPS.items() for kind in kinds.split()}
