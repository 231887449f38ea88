"""Spelled-out LayerNorm, RMS and L2 normalisation, and Softmax.

Exporters spell these in many ways. So a small region of reductions and pointwise layers is multiplied out
symbolically, and is replaced only if the result is the primitive's own formula.
"""

import contextlib
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Final

import numpy as np

from mapper.ir.formula import NO_EPSILON, VARIABLE
from mapper.ir.graph import Layer, Stage, Tensor
from mapper.ir.passes import algebra
from mapper.ir.passes.algebra import MEAN, ONE, SOURCE, Exp, Polynomial, UnprovedError, Variance, are_equal, product
from mapper.ir.passes.fuse_editor import Editor, nodes_of
from mapper.ir.sizes import normalizes_at_once
from snapshot_format import operators as ops
from snapshot_format.expression import Reals, Step
from snapshot_format.numbers import Axis, Shape

_MAX_REGION: Final = 20


@dataclass(frozen=True, eq=False)
class _Match:
    """`operator(source) * gain + bias`."""

    operator: ops.Softmax | ops.Normalize
    gain: Reals
    bias: Reals


def recognise_normalization(editor: Editor, layer: Layer) -> None:
    if not isinstance(layer.stages[0].operator, ops.Elementwise):
        return
    matches = [
        (source, region, match)
        for source, region in _regions(editor, layer)
        if (match := _match(editor, source, region))
    ]
    if matches:
        _replace(editor, *matches[-1])


def _regions(editor: Editor, last: Layer) -> Iterator[tuple[str, list[Layer]]]:
    """Ever longer runs of layers up to `last` that depend on one tensor of its shape."""
    region: list[Layer] = []
    frontier = {last.output}
    while frontier and len(region) < _MAX_REGION:
        layer = editor.layers.get(max(frontier, key=editor.place))
        if layer is None or layer.stages[0].given_type is not None:
            return
        if not isinstance(layer.stages[0].operator, ops.Elementwise | ops.Lookup | ops.Reduce):
            return
        region = [layer, *region]
        frontier = frontier - {layer.output} | {name for name in layer.inputs if editor.tensors[name].data is None}
        if len(frontier) == 1 and editor.tensors[min(frontier)].shape == editor.tensors[last.output].shape:
            yield min(frontier), region


def _match(editor: Editor, source: str, region: Sequence[Layer]) -> _Match | None:
    operators = [layer.stages[0].operator for layer in region]
    reduced = {operator.axes for operator in operators if isinstance(operator, ops.Reduce)}
    functions = {step.function for operator in operators if isinstance(operator, ops.Lookup) for step in operator.steps}
    shape = editor.tensors[source].shape
    if (
        len(reduced) != 1
        or not functions & {"sqrt", "pow", "exp"}
        or not normalizes_at_once(shape, axes := reduced.pop())
    ):
        return None
    try:
        with np.errstate(all="ignore"):
            result = _result(editor, source, region, axes)
            return _as_softmax(result, axes, shape) if "exp" in functions else _as_normalize(result, axes)
    except UnprovedError:
        return None


def _result(editor: Editor, source: str, region: Sequence[Layer], axes: tuple[Axis, ...]) -> Polynomial:
    values = {source: algebra.of_symbol(algebra.Source())}
    for layer in region:
        stage, tensors = layer.stages[0], [editor.tensors[name] for name in layer.inputs]
        operands = [values[each.name] if each.data is None else algebra.constant(each.data) for each in tensors]
        match stage.operator:
            case ops.Elementwise(function):
                value = _applied(function, operands, axes)
            case ops.Lookup(steps):
                value = _through(steps, operands[0], axes)
            case ops.Reduce("mean" | "sum" as reduction):
                count = math.prod(tensors[0].shape[axis] for axis in axes) if reduction == "sum" else 1
                value = algebra.mean(operands[0], axes) * algebra.constant(count)
            case ops.Reduce(reduction):
                value = algebra.of_symbol(algebra.Statistic(f"reduce_{reduction}", tuple(operands)))
            case _:
                raise UnprovedError
        values[layer.output] = _through(VARIABLE.clamped(stage.minimum, stage.maximum).steps(), value, axes)
    return values[region[-1].output]


def _through(steps: Sequence[Step], variable: Polynomial, axes: tuple[Axis, ...]) -> Polynomial:
    values = [variable]
    for step in steps:
        operands = [values[index] for index in step.operands]
        values.append(_applied(step.function, operands, axes) if operands else algebra.constant(step.constant))
    return values[-1]


def _applied(function: str, operands: Sequence[Polynomial], axes: tuple[Axis, ...]) -> Polynomial:
    if function in _FUNCTIONS:
        with contextlib.suppress(UnprovedError):
            return _FUNCTIONS[function](*operands)
    if all(algebra.is_statistic(each, axes) for each in operands):
        return algebra.of_symbol(algebra.Statistic(function, tuple(operands)))
    raise UnprovedError


def _larger(first: Polynomial, second: Polynomial) -> Polynomial:
    value, bound = (first, second) if first.without(ONE).terms else (second, first)
    return algebra.at_least(value, algebra.number(bound))


_FUNCTIONS: Final[dict[str, Callable[..., Polynomial]]] = {
    "add": Polynomial.__add__,
    "sub": Polynomial.__sub__,
    "mul": Polynomial.__mul__,
    "div": Polynomial.__truediv__,
    "neg": Polynomial.__neg__,
    "pow": lambda base, power: base ** algebra.number(power),
    "sqrt": lambda value: value**0.5,
    "exp": lambda value: algebra.of_symbol(Exp(value)),
    "abs": lambda value: algebra.of_symbol(algebra.Abs(value)),
    "max": _larger,
}


def _as_softmax(result: Polynomial, axes: tuple[Axis, ...], shape: Shape) -> _Match | None:
    """`exp(x - s) / sum(exp(x - s))`, where s is the same all along the axes and so cancels."""
    factors, factor = algebra.only_term(result)
    powers = next((symbol for symbol, _ in factors if isinstance(symbol, Exp)), None)
    if powers is None or factors != product((powers, 1), (algebra.Mean(product((powers, 1))), -1)):
        return None
    proved = (
        are_equal(factor * math.prod(shape[axis] for axis in axes), 1)
        and (powers.of.coefficient(SOURCE) == 1).all()
        and algebra.is_statistic(powers.of.without(SOURCE), axes)
    )
    return _Match(ops.Softmax(axes), np.ones((1, 1, 1)), np.zeros((1, 1, 1))) if proved else None


def _as_normalize(result: Polynomial, axes: tuple[Axis, ...]) -> _Match | None:
    """`(x - mean) * gain / sqrt(variance) + bias`, with the mean only if the variance is centred."""
    variance = next((symbol for factors in result.terms for symbol, _ in factors if isinstance(symbol, Variance)), None)
    if variance is None:
        return None
    scaled, scaled_mean = (product(*each, (variance, -0.5)) for each in (SOURCE, MEAN))
    gain = result.coefficient(scaled)
    if result.without(ONE, scaled, scaled_mean).terms:
        return None
    if not are_equal(-result.coefficient(scaled_mean), gain if variance.centred else 0):
        return None
    epsilon = variance.epsilon if variance.epsilon or variance.floor else NO_EPSILON
    return _Match(ops.Normalize(axes, epsilon, variance.centred, variance.floor), gain, result.coefficient(ONE))


def _replace(editor: Editor, source: str, region: Sequence[Layer], match: _Match) -> None:
    last, nodes = region[-1], nodes_of(*region)
    steps: list[tuple[ops.Operator, tuple[str, ...]]] = [(match.operator, ())]
    for operator, values, neutral in ((ops.Elementwise("mul"), match.gain, 1), (ops.Elementwise("add"), match.bias, 0)):
        if not are_equal(values, neutral):
            name = editor.names.fresh(f"{last.output}/constant")
            rows, width, channels = values.shape
            editor.tensors[name] = Tensor(name, (rows, width, channels), data=values.astype(np.float32))
            steps.append((operator, (name,)))
    for index, (step, constants) in enumerate(steps):
        stage = Stage(editor.names.fresh(f"{last.output}/{ops.kind_of(step)}"), step, (0, 1)[: 1 + len(constants)])
        name = editor.names.fresh(f"{last.name}/{ops.kind_of(step)}")
        if index == len(steps) - 1:
            editor.put(Layer(last.name, (source, *constants), (replace(stage, name=last.output),), nodes))
        else:
            editor.insert(Layer(name, (source, *constants), (stage,), nodes), last, editor.tensors[last.output].shape)
            source = stage.name
