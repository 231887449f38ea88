"""A function of one tensor that is written in pieces, as `Where(x > 20, x, Softplus(x))`, becomes arithmetic.

Fusion then makes one lookup of it.
"""

from typing import Final

import numpy as np

from mapper.frontend.model import Node, Operand
from mapper.frontend.onnx.rewrites.cheap_values import is_cheap
from mapper.frontend.onnx.scope import Protos, Replacement, Scope

_COMPARISONS: Final = {
    "Greater": (1, False),
    "Less": (-1, False),
    "LessOrEqual": (1, True),
    "GreaterOrEqual": (-1, True),
}
"""The sign of the difference that a strict comparison looks for, and whether the result is then negated."""
_NEVER_NAN: Final = frozenset((
    "Add", "Sub", "Mul", "Div", "Neg", "Abs", "Exp", "Softplus", "Sigmoid", "Tanh", "Erf", "Relu", "Identity", "Cast",
))  # fmt: skip
_MAX_NODES: Final = 8
_STEEP: Final = 1e30


def where_as_pieces(node: Node, scope: Scope) -> Protos | None:
    test = scope.producer_before_casts(node.proto.input[0], ["bool"])
    if test is None or test.kind not in _COMPARISONS or len(test.variables) != 1 or node.opset < 11:
        return None
    branches = node.inputs[1:]
    if all(each.is_constant for each in branches) or any(each.dtype != "float32" for each in (*test.inputs, *branches)):
        return None
    roots = [_sources(each, scope) for each in (*test.inputs, *branches) if not _is_number(each)]
    shared = [scope.operands[name] for name in set.intersection(*roots)]
    if is_cheap(test.variables[0], scope) or not any(map(scope.finiteness.is_within, shared)):
        return None
    scope.finiteness.rely_on(*shared)
    new, (sign, negated) = Replacement(node, scope), _COMPARISONS[test.kind]
    zero, one, steep, least = (new.constant(each, np.float32) for each in (0, 1, _STEEP, -_STEEP))
    difference = new.add("Sub", [each.name for each in test.inputs[::sign]])
    step = new.add("Clip", [new.add("Mul", [difference, steep]), zero, one])
    weights = [step, new.add("Sub", [one, step])][:: -1 if negated else 1]
    # The branch that is not taken may overflow, and zero times infinity is NaN.
    bounded = (new.add("Clip", [each.name, least, steep]) for each in branches)
    return new.finish("Add", [new.add("Mul", pair) for pair in zip(bounded, weights, strict=True)])


def _is_number(operand: Operand) -> bool:
    return operand.data is not None and operand.size == 1 and abs(operand.data.item()) < _STEEP


def _sources(operand: Operand, scope: Scope) -> set[str]:
    """The tensors of which the operand is a function, through a few nodes that make no NaN of a finite number."""
    found = {operand.name}
    while len(found) <= _MAX_NODES and (producer := scope.producers.get(operand.name)) is not None:
        if producer.kind not in _NEVER_NAN or len(producer.variables) != 1 or not producer.variables[0].is_float:
            break
        constants = [each for each in producer.inputs if each.is_constant]
        if not all(_is_number(each) and each.values.all() for each in constants):
            break
        if producer.kind == "Div" and not producer.input(1).is_constant:
            break
        operand = producer.variables[0]
        found.add(operand.name)
    return found
