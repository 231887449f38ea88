"""Functions of one variable."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Final

from mapper.frontend.lowering.builder import Builder
from mapper.frontend.lowering.rule import limit, rule
from mapper.frontend.lowering.strided import Strided
from mapper.frontend.model import Node
from mapper.ir.formula import VARIABLE, Formula, apply, as_line, binary
from snapshot_format import operators as ops
from snapshot_format.numbers import NumberType

_UNBOUNDED: Final = 3e38


def lookup(
    builder: Builder,
    view: Strided,
    formula: Formula = VARIABLE,
    *,
    minimum: float | None = None,
    maximum: float | None = None,
    given_type: NumberType | None = None,
) -> Strided:
    """Computes on the tensor in its present layout, and leaves any reordering to the result's consumers."""
    if as_line(formula.steps()) == (1, 0) and (minimum, maximum, given_type) == (None, None, None):
        return view
    core = view.without_repeats()
    distinct = replace(core, axes=tuple(tuple(digit for digit in digits if digit[1]) for digits in core.axes))
    if not distinct.is_whole:
        core = builder.materialize(core)
    operator = ops.Lookup(formula.steps())
    name = builder.emit(
        operator, [core.tensor], core.tensor_shape, minimum=minimum, maximum=maximum, given_type=given_type
    )
    return replace(core, tensor=name).broadcast(view.shape)


def _gelu(x: Formula, approximate: str) -> Formula:
    if approximate == "tanh":
        return 0.5 * x * (1 + apply("tanh", math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x)))
    return 0.5 * x * (1 + apply("erf", x / math.sqrt(2)))


def elu(x: Formula, alpha: float, width: float = 1.0) -> Formula:
    return apply("if_negative", x, alpha * (apply("exp", x / width) - 1), x)


def _selu(x: Formula, node: Node) -> Formula:
    return elu(x, node.attribute("alpha", 1.6732632423543772)) * float(node.attribute("gamma", 1.0507009873554805))


_FORMULAS: Final[dict[str, Callable[[Formula, Node], Formula]]] = {
    "Abs": lambda x, _: apply("abs", x),
    "Celu": lambda x, node: elu(x, node.attribute("alpha", 1.0), node.attribute("alpha", 1.0)),
    "Cos": lambda x, _: apply("cos", x),
    "Elu": lambda x, node: elu(x, node.attribute("alpha", 1.0)),
    "Erf": lambda x, _: apply("erf", x),
    "Exp": lambda x, _: apply("exp", x),
    "Gelu": lambda x, node: _gelu(x, node.attribute("approximate", "none")),
    "HardSigmoid": lambda x, node: (x * node.attribute("alpha", 0.2) + node.attribute("beta", 0.5)).clamped(0, 1),
    "HardSwish": lambda x, _: x * (x / 6 + 0.5).clamped(0, 1),
    "LeakyRelu": lambda x, node: binary("prelu", x, node.attribute("alpha", 0.01)),
    "Log": lambda x, _: apply("log", x),
    "Mish": lambda x, _: x * apply("tanh", apply("softplus", x)),
    "Neg": lambda x, _: apply("neg", x),
    "Reciprocal": lambda x, _: apply("div", 1, x),
    "Selu": _selu,
    "Sigmoid": lambda x, _: apply("sigmoid", x),
    "Sin": lambda x, _: apply("sin", x),
    "Softplus": lambda x, _: apply("softplus", x),
    "Softsign": lambda x, _: x / (1 + apply("abs", x)),
    "Sqrt": lambda x, _: apply("sqrt", x),
    "Swish": lambda x, node: x * apply("sigmoid", x * node.attribute("alpha", 1.0)),
    "Tanh": lambda x, _: apply("tanh", x),
    "com.microsoft.FastGelu": lambda x, _: _gelu(x, "tanh"),
    "com.microsoft.Gelu": lambda x, _: _gelu(x, "none"),
    "com.microsoft.QuickGelu": lambda x, node: x * apply("sigmoid", x * node.attribute("alpha", 1.702)),
}


@limit("there must be one input")
def _one_input(node: Node) -> str | None:
    return None if len(node.inputs) == 1 else f"it has {len(node.inputs)}"


@rule(*_FORMULAS, becomes="A lookup. Chains of these and of arithmetic with scalars become one", limits=[_one_input])
def _function(builder: Builder, node: Node) -> Strided:
    return lookup(builder, builder.view(node.input(0)), _FORMULAS[node.kind](VARIABLE, node))


@rule("Relu", "Clip", becomes="A clamp on the layer before it")
def _clamp(builder: Builder, node: Node) -> Strided:
    (low,) = [0.0] if node.kind == "Relu" else node.argument("min", 1) or [-math.inf]
    (high,) = node.argument("max", 2) or [math.inf]
    minimum = float(min(low, high)) if low > -_UNBOUNDED else None
    return lookup(
        builder, builder.view(node.input(0)), minimum=minimum, maximum=float(high) if high < _UNBOUNDED else None
    )


@limit("the exponent must be one number")
def _scalar_exponent(node: Node) -> str | None:
    return None if node.input(1).size == 1 else f"it has {node.input(1).size}"


@rule("Pow", becomes="A lookup", limits=[_scalar_exponent])
def _power(builder: Builder, node: Node) -> Strided:
    (exponent,) = node.argument("exponent", 1) or [1.0]
    return lookup(builder, builder.view(node.input(0)), apply("pow", VARIABLE, exponent)).with_rank(node.output.rank)
