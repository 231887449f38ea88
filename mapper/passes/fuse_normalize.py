"""Spelled-out LayerNorm, RMS and L2 normalisation, and Softmax.

Exporters spell these in many ways. So a small region of reductions and pointwise layers is recognised by
what it computes: it is run on probes of every magnitude, and must match on all of them.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Final

import numpy as np

from mapper.ir.graph import Layer, Stage, Tensor
from mapper.ir.reference import Values, run_stage
from mapper.ir.sizes import normalizes_at_once
from mapper.passes.fuse_editor import Editor, nodes_of
from snapshot_format import operators as ops
from snapshot_format.numbers import Axis

_MAX_REGION: Final = 20
_MAGNITUDES: Final = (1e-7, 1e-4, 1e-2, 1.0, 30.0, 1e3, 1e6)
_TOLERANCE: Final = 1e-5
_LEAST_EPSILON: Final = 1e-30


@dataclass(frozen=True, eq=False)
class _Match:
    """`operator(source) * gain + bias`."""

    operator: ops.Softmax | ops.Normalize
    gain: Values
    bias: Values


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
    constants = {
        name: data for layer in region for name in layer.inputs if (data := editor.tensors[name].data) is not None
    }
    varying = np.broadcast_shapes((1, 1, 1), *(data.shape for data in constants.values()))

    def run(probe: Values) -> Values:
        values = {name: data.astype(np.float64) for name, data in constants.items()} | {source: probe}
        for layer in region:
            values[layer.output] = run_stage(layer.stages[0], [values[name] for name in layer.inputs], shape)
        return values[region[-1].output]

    random = np.random.default_rng(0)
    probe_shape = [size if axis in axes else max(varying[axis], min(size, 2)) for axis, size in enumerate(shape)]
    probes = [(random.normal(size=probe_shape) + random.normal()) * magnitude for magnitude in _MAGNITUDES]
    with np.errstate(all="ignore"):
        guesses = [_fit_normalize(run, probes, axes, centred, varying) for centred in (True, False)]
        guesses.append(_Match(ops.Softmax(axes), np.ones(1), np.zeros(1)))
        return next((guess for guess in guesses if all(_agrees(guess, probe, run(probe)) for probe in probes)), None)


def _apply(operator: ops.Operator, probe: Values) -> Values:
    return run_stage(Stage("", operator, (0,)), [probe], (1, 1, 1))


def _fit_normalize(
    run: Callable[[Values], Values],
    probes: Sequence[Values],
    axes: tuple[Axis, ...],
    centred: bool,
    varying: Sequence[int],
) -> _Match:
    """The largest probe shows the gain and bias, since epsilon is then nothing. A small one shows epsilon."""
    exact = ops.Normalize(axes, 0.0, centred)
    large, small = probes[-1], probes[1]
    corner = tuple(slice(size) for size in varying)
    bias = ((run(large) + run(-large)) / 2)[corner]
    gain = ((run(large) - run(-large)) / (2 * _apply(exact, large)))[corner]
    unshrunk = _apply(exact, small) * gain
    place = np.unravel_index(np.argmax(np.abs(unshrunk)), unshrunk.shape)
    variance = small.var(axes, keepdims=True) if centred else (small**2).mean(axes, keepdims=True)
    epsilon = (variance * ((unshrunk / (run(small) - bias)) ** 2 - 1))[place]
    return _Match(ops.Normalize(axes, max(float(f"{epsilon:.6g}"), _LEAST_EPSILON), centred), gain, bias)


def _agrees(match: _Match, probe: Values, actual: Values) -> bool:
    expected = _apply(match.operator, probe) * match.gain + match.bias
    overflowed = isinstance(match.operator, ops.Softmax) and np.abs(probe).max() > np.log(np.finfo(np.float64).max)
    close = np.abs(actual - expected) <= _TOLERANCE * np.abs(expected).max()
    return bool((close | (np.isnan(actual) & overflowed)).all())


def _replace(editor: Editor, source: str, region: Sequence[Layer], match: _Match) -> None:
    last, nodes = region[-1], nodes_of(*region)
    steps: list[tuple[ops.Operator, tuple[str, ...]]] = [(match.operator, ())]
    for operator, values, neutral in ((ops.Elementwise("mul"), match.gain, 1), (ops.Elementwise("add"), match.bias, 0)):
        if np.abs(values - neutral).max() > _TOLERANCE * np.abs(match.gain).max():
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
