"""A Where that masks a tensor becomes arithmetic, so that it does not cut the NPU's work in two."""

from typing import Final

import numpy as np
import onnx

from mapper.frontend.model import FLOAT_TYPES, Array, Node, Operand
from mapper.frontend.onnx.rewrites.cheap_values import is_cheap, is_plain_mask
from mapper.frontend.onnx.rewrites.finiteness import Worst
from mapper.frontend.onnx.scope import Protos, Replacement, Scope

_ABSORBING: Final = -1e30
"""Adding a number below this to any feature map gives that number, in float32."""


def where_as_arithmetic(node: Node, scope: Scope) -> Protos | None:
    """`Where(mask, x, fill)` is `x * Where(mask, 1, 0) + Where(mask, 0, fill)`, whose two Wheres do not wait for x."""
    if len(node.inputs) != 3 or not node.has_fixed_inputs:
        return None
    condition, first, second = node.inputs
    if not first.is_constant and not second.is_constant:
        return _blend(node, scope)
    kept, fill = (second, first) if first.is_constant else (first, second)
    if not kept.is_float or kept.is_constant or fill.data is None or not fill.size:
        return None
    if kept is second and not fill.data.any() and (guarded := _guarded_softmax(node, scope)) is not None:
        return guarded
    absorbs = kept.dtype == "float32" and float(fill.data.max()) < _ABSORBING
    if not is_plain_mask(condition, scope) or is_cheap(kept, scope):
        return None
    new = Replacement(node, scope)
    is_safe = scope.finiteness.is_within(kept, Worst.MINUS_INFINITY if absorbs else Worst.HUGE)
    if (finite := kept.name if is_safe else _finite_softmax(new, kept, scope)) is None:
        return None
    scope.finiteness.rely_on(kept)
    mask = _unexpanded(condition, kept, scope)

    def choose(for_kept: float, for_filled: str) -> str:
        branches = [new.constant(for_kept, kept.dtype), for_filled]
        return new.add("Where", [mask.name, *(branches[::-1] if kept is second else branches)])

    if absorbs:
        return new.finish("Add", [finite, choose(0, fill.name)])
    factors = [finite, choose(1, new.constant(0, kept.dtype))]
    if fill.size == 1 and fill.rank <= kept.rank and not fill.data.any():
        return new.finish("Mul", factors)
    return new.finish("Add", [new.add("Mul", factors), choose(0, fill.name)])


def _blend(node: Node, scope: Scope) -> Protos | None:
    """A choice between two feature maps."""
    condition, *branches = node.inputs
    if not is_plain_mask(condition, scope) or not all(each.is_float for each in branches):
        return None
    if any(is_cheap(each, scope) or not scope.finiteness.is_within(each) for each in branches):
        return None
    scope.finiteness.rely_on(*branches)
    new = Replacement(node, scope)
    one, zero = (new.constant(each, branches[0].dtype) for each in (1, 0))
    factors = (new.add("Where", [condition.name, *pair]) for pair in ((one, zero), (zero, one)))
    return new.finish("Add", [new.add("Mul", [each.name, by]) for each, by in zip(branches, factors, strict=True)])


def _guarded_softmax(node: Node, scope: Scope) -> Protos | None:
    """PyTorch turns the NaN of a wholly masked row into zeros. The mask alone shows which rows those are."""
    tested, softmax = (scope.producer_before_casts(node.input(each).name, FLOAT_TYPES) for each in (0, 2))
    if tested is None or softmax is None or (tested.kind, softmax.kind) != ("IsNaN", "Softmax"):
        return None
    zero, new = node.input(1), Replacement(node, scope)
    source = scope.producer_before_casts(tested.input(0).name, FLOAT_TYPES)
    if source is not softmax or zero.size > 1 or zero.rank > softmax.output.rank:
        return None
    if scope.finiteness.is_within(softmax.input(0), Worst.FINITE):
        scope.finiteness.rely_on(softmax.input(0))
        return new.finish("Identity", [node.input(2).name])
    terms = _scores_and_mask(softmax, scope)
    # With a second mask among the scores, a row may be wholly masked though neither mask shows it.
    if terms is None or not scope.finiteness.is_within(terms[0], Worst.FINITE):
        return None
    if (result := _finite_softmax(new, node.input(2), scope)) is None:
        return None
    scope.finiteness.rely_on(terms[0])
    rows = rows_above(new, terms[1].name, np.array(-np.inf, terms[1].dtype))
    return new.finish("Mul", [result, new.add("Cast", [rows], to=zero.type.tensor_type.elem_type)])


def _scores_and_mask(softmax: Node, scope: Scope) -> tuple[Operand, Operand] | None:
    """The terms of the sum that a Softmax over the last axis reads."""
    total = scope.producer_before_casts(softmax.input(0).name, FLOAT_TYPES)
    if total is None or total.kind != "Add" or softmax.axis(-1 if softmax.opset >= 13 else 1) != total.output.rank - 1:
        return None
    scores, mask = total.inputs if is_cheap(total.input(1), scope) else total.inputs[::-1]
    if not mask.rank or not is_cheap(mask, scope) or is_cheap(scores, scope):
        return None
    masked = scope.finiteness.is_within(mask, Worst.MINUS_INFINITY)
    return (scores, mask) if masked and scope.finiteness.is_within(scores) else None


def _finite_softmax(new: Replacement, output: Operand, scope: Scope) -> str | None:
    """The same Softmax, with equal probabilities in place of NaN where a row is wholly masked."""
    softmax = scope.producer_before_casts(output.name, FLOAT_TYPES)
    if softmax is None or softmax.kind != "Softmax" or (terms := _scores_and_mask(softmax, scope)) is None:
        return None
    scores, mask = terms
    nothing, lowest = (new.constant(each, mask.dtype) for each in (-np.inf, np.finfo(mask.dtype).min))
    finite = new.add("Where", [new.add("Greater", [mask.name, nothing]), mask.name, lowest])
    result = new.add("Softmax", [new.add("Add", [scores.name, finite])], axis=output.rank - 1)
    return result if output.dtype == mask.dtype else new.add("Cast", [result], to=output.type.tensor_type.elem_type)


def rows_above(new: Replacement, mask: str, bound: Array) -> str:
    """1 for each row of the mask that has an element above `bound`, else 0."""
    above = new.add("Cast", [new.add("Greater", [mask, new.constant(bound)])], to=onnx.TensorProto.INT32)
    return new.add("Cast", [new.row_maxima(above)], to=onnx.helper.np_dtype_to_tensor_dtype(bound.dtype))


def _unexpanded(condition: Operand, kept: Operand, scope: Scope) -> Operand:
    producer = scope.producer_before_casts(condition.name, ["bool"])
    if producer is not None and producer.kind == "Expand" and condition.shape == kept.shape:
        return producer.input(0)
    return condition
