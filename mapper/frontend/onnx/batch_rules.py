"""Where the samples lie after each operator. One that is not known here is taken to mix them."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Final, NamedTuple

import numpy as np

from mapper.frontend.model import Array, Node


class MixesSamplesError(Exception):
    """One sample's result may depend on another's, or on its place in the batch."""


class Spot(NamedTuple):
    """An index along `axis` belongs to sample `index // inner % batch`."""

    axis: int
    inner: int

    def sample_shape(self, shape: Sequence[int], batch: int) -> tuple[int, ...]:
        return tuple(size // batch if axis == self.axis else size for axis, size in enumerate(shape))

    def shifted(self, axes: int) -> "Spot":
        return Spot(self.axis + axes, self.inner)


@dataclass
class Cut:
    """A node, and the constants that it needs instead for one sample, by their position among its inputs."""

    node: Node
    batch: int
    spots: Mapping[str, Spot]
    new_constants: dict[int, Array] = field(default_factory=dict)

    def spot(self, position: int) -> Spot | None:
        return self.spots.get(self.node.proto.input[position])

    def only_first(self, *touched: int) -> Spot:
        """The spot in the first input, which must be the only variable, and not on a touched axis."""
        spot = self.spot(0)
        _require(all(operand.is_constant for operand in self.node.inputs[1:]))
        if spot is None or spot.axis in touched:
            raise MixesSamplesError
        return spot

    def shared(self, positions: Iterable[int]) -> Spot:
        """The spot in the result, on which all these inputs agree once broadcast to it."""
        node = self.node
        offsets = {each: node.output.rank - node.input(each).rank for each in positions if node.optional(each)}
        found = {spot.shifted(offset) for each, offset in offsets.items() if (spot := self.spot(each))}
        _require(len(found) == 1)
        result = found.pop()
        for position, offset in offsets.items():
            self.cut_constant(position, result.shifted(-offset))
        return result

    def cut_constant(self, position: int, spot: Spot) -> None:
        """A constant that spans the batch must be the same for every sample."""
        values = self.node.constant(position)
        if values is None or spot.axis < 0 or values.shape[spot.axis] == 1:
            return
        _require(values.size > 0)
        apart = values.reshape(*values.shape[: spot.axis], -1, self.batch, spot.inner, *values.shape[spot.axis + 1 :])
        first = apart.take([0], spot.axis + 1)
        _require(bool((apart == first).all()))
        self.new_constants[position] = first.reshape(spot.sample_shape(values.shape, self.batch))

    def give_shape(self, position: int, spot: Spot) -> Spot:
        self.new_constants[position] = np.array(spot.sample_shape(self.node.output.shape, self.batch), np.int64)
        return spot


def spot_after(cut: Cut) -> Spot:
    kind = cut.node.kind.removeprefix("com.microsoft.")
    _require(kind in _RULES and not cut.node.too_large_to_fold and all(operand.size for operand in cut.node.outputs))
    _require(len(cut.node.outputs) == 1 or kind in ("Split", "TopK"))
    return _RULES[kind](cut)


def _require(condition: bool) -> None:
    if not condition:
        raise MixesSamplesError


def _pointwise(cut: Cut) -> Spot:
    return cut.shared(range(len(cut.node.proto.input)))


def _quantizer(cut: Cut) -> Spot:
    return cut.only_first(*([cut.node.axis(1)] if cut.node.input(1).size > 1 else []), *_blocked_axes(cut.node))


def _blocked_axes(node: Node) -> range:
    return range(node.input(0).rank if node.input(1).rank > 1 else 0)


def _by_image(cut: Cut) -> Spot:
    _require(not cut.node.attribute("training_mode"))
    return cut.only_first(*range(1, cut.node.input(0).rank))


def _reshape(cut: Cut) -> Spot:
    spot, shape = cut.only_first(), cut.node.output.shape
    stride = spot.inner * math.prod(cut.node.input(0).shape[spot.axis + 1 :])
    for axis, size in enumerate(shape):
        inner, rest = divmod(stride, math.prod(shape[axis + 1 :]))
        if inner and not rest and size % (inner * cut.batch) == 0:
            return cut.give_shape(1, Spot(axis, inner)) if cut.node.kind == "Reshape" else Spot(axis, inner)
    raise MixesSamplesError


def _transpose(cut: Cut) -> Spot:
    spot = cut.only_first()
    return Spot(cut.node.permutation().index(spot.axis), spot.inner)


def _expand(cut: Cut) -> Spot:
    return cut.give_shape(1, cut.only_first().shifted(cut.node.output.rank - cut.node.input(0).rank))


def _concat(cut: Cut) -> Spot:
    _require(all(spot.axis != cut.node.axis(0) for name in cut.node.reads if (spot := cut.spots.get(name))))
    return _pointwise(cut)


def _changed_axes(node: Node) -> list[int]:
    return [axis for axis, size in enumerate(node.input(0).shape) if size != node.output.shape[axis]]


def _slice(cut: Cut) -> Spot:
    steps = cut.node.argument("steps", 4) or []
    reversed_axes = [axis for axis, step in zip(cut.node.axes(3) or range(len(steps)), steps, strict=False) if step < 0]
    return cut.only_first(*_changed_axes(cut.node), *reversed_axes)


def _resize(cut: Cut) -> Spot:
    node = cut.node
    spot = cut.only_first(*_changed_axes(node))
    _require(node.attribute("coordinate_transformation_mode") != "tf_crop_and_resize")
    axes = [axis % node.output.rank for axis in node.attribute("axes", range(node.output.rank))]
    if spot.axis in axes and (sizes := node.constant(3)) is not None and sizes.size:
        _require(node.attribute("keep_aspect_ratio_policy", "stretch") == "stretch")
        cut.new_constants[3] = np.where(np.array(axes) == spot.axis, sizes // cut.batch, sizes)
    elif spot.axis in axes:
        _require((node.argument("scales", 2 if node.optional(2) else 1) or [])[axes.index(spot.axis)] == 1)
    return spot


def _gather(cut: Cut) -> Spot:
    axis = cut.node.axis(0)
    if cut.node.input(0).is_constant and (indices := cut.spot(1)) is not None:
        return indices.shifted(axis)
    spot = cut.only_first(axis)
    return spot.shifted(cut.node.input(1).rank - 1) if spot.axis > axis else spot


def _reduce(cut: Cut) -> Spot:
    node = cut.node
    axes = [node.axis(0)] if node.kind.startswith("Arg") else node.axes(1) or range(node.input(0).rank)
    spot = cut.only_first(*axes)
    return spot if node.attribute("keepdims", 1) else spot.shifted(-sum(axis < spot.axis for axis in axes))


def _layer_norm(cut: Cut) -> Spot:
    spot = _pointwise(cut)
    _require(cut.spot(0) == spot and spot.axis < cut.node.axis(-1))
    return spot


def _matmul(cut: Cut) -> Spot:
    node, first, second = cut.node, cut.spot(0), cut.spot(1)
    _require(node.input(0).rank > 1 and node.input(1).rank > 1)
    if first is not None and first.axis == node.input(0).rank - 2:
        return cut.only_first().shifted(node.output.rank - node.input(0).rank)
    _require(all(spot is None or spot.axis < node.input(i).rank - 2 for i, spot in enumerate((first, second))))
    return cut.shared((0, 1))


def _gemm(cut: Cut) -> Spot:
    _require(not cut.node.attribute("transA") and cut.node.input(1).is_constant)
    _require((rows := cut.spot(0)) is not None and rows.axis == 0)
    return cut.shared((0, 2))


def _einsum(cut: Cut) -> Spot:
    terms, result = cut.node.einsum_terms()
    found = {(term[spot.axis], spot.inner) for position, term in enumerate(terms) if (spot := cut.spot(position))}
    letter, inner = min(found)
    _require(len(found) == 1 and letter in result)
    _require(all(term.count(letter) == (cut.spot(position) is not None) for position, term in enumerate(terms)))
    return Spot(result.index(letter), inner)


def _recurrent(cut: Cut) -> Spot:
    """Only the sequence of outputs, as (time, direction, batch, features)."""
    node, spot = cut.node, cut.only_first(0, 2)
    _require(bool(node.proto.output[0]) and not node.attribute("layout"))
    for position, axis in ((4, 0), (5, 1), (6, 1)):
        cut.cut_constant(position, Spot(axis, spot.inner))
    return spot.shifted(1)


_GROUPS: Final[dict[str, Callable[[Cut], Spot]]] = {
    "Abs Add And Cast Ceil Celu Clip Cos Div Elu Equal Erf Exp Floor Gelu Greater GreaterOrEqual HardSigmoid "
    "HardSwish Identity IsInf IsNaN LeakyRelu Less LessOrEqual Log Max Mean Min Mish Mod Mul Neg Not Or PRelu Pow "
    "QuickGelu Reciprocal Relu Round Selu Sigmoid Sign Sin Softplus Softsign Sqrt Sub Sum Swish Tan Tanh "
    "ThresholdedRelu Where Xor Dropout": _pointwise,
    "Conv ConvTranspose MaxPool AveragePool LpPool GlobalAveragePool GlobalMaxPool BatchNormalization "
    "InstanceNormalization GroupNormalization LRN DepthToSpace SpaceToDepth": _by_image,
    "ReduceMean ReduceSum ReduceMax ReduceMin ReduceProd ReduceL1 ReduceL2 ReduceSumSquare ReduceLogSumExp "
    "ArgMax ArgMin": _reduce,
    "QuantizeLinear DequantizeLinear": _quantizer,
    "Reshape Flatten Squeeze Unsqueeze": _reshape,
    "Softmax LogSoftmax": lambda cut: cut.only_first(*cut.node.softmax_axes()),
    "LayerNormalization RMSNormalization SimplifiedLayerNormalization": _layer_norm,
    "Resize Upsample": _resize,
    "LSTM GRU RNN": _recurrent,
    "Transpose": _transpose,
    "Expand": _expand,
    "Concat": _concat,
    "Slice": _slice,
    "Pad": lambda cut: cut.only_first(*(axis for axis, *pads in cut.node.pads() if any(pads))),
    "Gather": _gather,
    "MatMul": _matmul,
    "Gemm": _gemm,
    "Einsum": _einsum,
    "Split": lambda cut: cut.only_first(cut.node.axis(0)),
    "TopK LpNormalization": lambda cut: cut.only_first(cut.node.axis(-1)),
    "Tile": lambda cut: cut.only_first(*_changed_axes(cut.node)),
    "CumSum": lambda cut: cut.only_first(*(axis % cut.node.output.rank for axis in cut.node.argument("", 1) or ())),
}
_RULES: Final = {kind: rule for kinds, rule in _GROUPS.items() for kind in kinds.split()}
