"""A Where that masks a tensor becomes arithmetic, so that it does not cut the NPU's work in two."""

from typing import Final

import numpy as np
import onnx

from mapper.frontend.model import Array, Node, Operand
from mapper.frontend.scope import Protos, Replacement, Scope

_SWAMPS: Final = -1e30
"""Adding a number below this to any feature map gives that number, in float32."""
_MAX_MASK_NODES: Final = 64
_HEAVY: Final = ("Conv", "ConvTranspose", "MatMul", "Gemm", "Einsum", "Softmax")
_BOUNDED: Final = (*_HEAVY[:-1], "LayerNormalization", "RMSNormalization", "BatchNormalization", "DequantizeLinear")
_MAY_NOT_BE_FINITE: Final = ("Log", "Sqrt", "Reciprocal", "Pow", "Exp", "Div", "Softmax", "LogSoftmax")


def where_as_arithmetic(node: Node, scope: Scope) -> Protos | None:
    """`Where(mask, x, fill)` is `x * Where(mask, 1, 0) + Where(mask, 0, fill)`, whose two Wheres do not wait for x."""
    if len(node.inputs) != 3 or any(operand.known_shape is None for operand in node.inputs):
        return None
    condition, first, second = node.inputs
    kept, fill = (second, first) if first.is_constant else (first, second)
    if not kept.is_float or kept.is_constant or fill.data is None or not fill.size:
        return None
    if kept is second and not fill.data.any() and (guarded := _guarded_softmax(node, scope)) is not None:
        return guarded
    swamps = kept.dtype == "float32" and float(fill.data.max()) < _SWAMPS
    if not is_light(condition, scope) or is_light(kept, scope) or not _is_finite(kept, scope):
        return None
    new = Replacement(node, scope)
    mask = _unexpanded(condition, kept, scope)

    def choose(for_kept: float, for_filled: str) -> str:
        branches = [new.constant(np.array(for_kept, kept.dtype)), for_filled]
        return new.add("Where", [mask.name, *(branches[::-1] if kept is second else branches)])

    if swamps:
        return new.finish("Add", [kept.name, choose(0, fill.name)])
    factors = [kept.name, choose(1, new.constant(np.array(0, kept.dtype)))]
    if fill.size == 1 and fill.rank <= kept.rank and not fill.data.any():
        return new.finish("Mul", factors)
    return new.finish("Add", [new.add("Mul", factors), choose(0, fill.name)])


def _guarded_softmax(node: Node, scope: Scope) -> Protos | None:
    """PyTorch turns the NaN of a wholly masked row into zeros. The mask alone shows which rows those are."""
    tested = _maker(node.input(0), scope)
    softmax = _maker(node.input(2), scope)
    if tested is None or softmax is None or (tested.kind, softmax.kind) != ("IsNaN", "Softmax") or softmax.opset < 13:
        return None
    if (
        _maker(tested.input(0), scope) is not softmax
        or node.input(1).size > 1
        or node.input(1).rank > softmax.output.rank
    ):
        return None
    new = Replacement(node, scope)
    if _is_finite(softmax.input(0), scope, with_masks=True):
        return new.finish("Identity", [node.input(2).name])
    total = _maker(softmax.input(0), scope)
    if total is None or total.kind != "Add" or softmax.axis(-1) != softmax.output.rank - 1:
        return None
    scores, mask = total.inputs if is_light(total.input(1), scope) else total.inputs[::-1]
    if not mask.rank or not is_light(mask, scope) or is_light(scores, scope) or not _is_finite(scores, scope):
        return None
    nothing, lowest = np.array(-np.inf, mask.dtype), np.array(np.finfo(mask.dtype).min, mask.dtype)
    finite = new.add("Where", [new.add("Greater", [mask.name, new.constant(nothing)]), mask.name, new.constant(lowest)])
    shares = new.add("Softmax", [new.add("Add", [scores.name, finite])], axis=-1)
    guarded = new.add("Mul", [shares, rows_above(new, mask.name, nothing, node.opset)])
    return new.finish("Cast", [guarded], main=False, to=node.input(2).type.tensor_type.elem_type)


def _maker(operand: Operand, scope: Scope) -> Node | None:
    """The node before any changes of float type, which a conversion to float16 scatters about."""
    producer = scope.producers.get(operand.name)
    while producer is not None and producer.kind == "Cast" and producer.input(0).is_float and producer.output.is_float:
        producer = scope.producers.get(producer.input(0).name)
    return producer


def rows_above(new: Replacement, mask: str, bound: Array, opset: int) -> str:
    """1 for each row of the mask that has an element above `bound`, else 0."""
    above = new.add("Cast", [new.add("Greater", [mask, new.constant(bound)])], to=onnx.TensorProto.INT32)
    if opset < 18:
        counts = new.add("ReduceMax", [above], axes=[-1])
    else:
        counts = new.add("ReduceMax", [above, new.constant(np.array([-1], np.int64))])
    return new.add("Cast", [counts], to=onnx.helper.np_dtype_to_tensor_dtype(bound.dtype))


def is_light(operand: Operand, scope: Scope) -> bool:
    """It follows from the model's inputs by a few nodes, none of them heavy."""
    pending, seen = [operand.name], set()
    while pending:
        producer = scope.producers.get(pending.pop())
        if producer is not None and producer.name not in seen:
            seen.add(producer.name)
            if producer.kind in _HEAVY or len(seen) > _MAX_MASK_NODES:
                return False
            pending += producer.reads
    return True


def _is_finite(operand: Operand, scope: Scope, *, with_masks: bool = False) -> bool:
    """A Where may be there to hide an infinity or a NaN, which arithmetic would spread.

    What joins it from constants and inputs is taken on trust, unless `with_masks` says to doubt that too.
    """
    pending, seen = [operand], set()
    while pending:
        value = pending.pop()
        if is_light(value, scope):
            if with_masks and (value.data is None or (value.is_float and _is_huge(value.data))):
                return False
            continue
        producer = scope.producers[value.name]
        if producer.name in seen or producer.kind in _BOUNDED:
            continue
        seen.add(producer.name)
        if len(seen) > _MAX_MASK_NODES or not _keeps_finite(producer):
            return False
        pending += producer.inputs
    return True


def _is_huge(values: Array) -> bool:
    """Adding a feature map to it could overflow."""
    return not (np.abs(values) < np.finfo(values.dtype).max / 4).all()


def _keeps_finite(node: Node) -> bool:
    if node.kind in ("Div", "Pow") and (second := node.constant(1)) is not None:
        return bool((second != 0).all() if node.kind == "Div" else np.isin(second, (1, 2, 3)).all())
    return node.kind not in _MAY_NOT_BE_FINITE


def _unexpanded(condition: Operand, kept: Operand, scope: Scope) -> Operand:
    producer = scope.producers.get(condition.name)
    while producer is not None and producer.kind == "Cast" and producer.input(0).dtype == "bool":
        producer = scope.producers.get(producer.input(0).name)
    if producer is not None and producer.kind == "Expand" and condition.shape == kept.shape:
        return producer.input(0)
    return condition
