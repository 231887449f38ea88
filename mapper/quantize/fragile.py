"""Finds the tensors that 8 bits would ruin, whatever calibration happened to see."""

from collections.abc import Iterator

from mapper.ir.graph import Graph, Layer, Stage
from mapper.quantize.structure import is_recurrent, multiplies, needs_float, only_selects, stage_inputs
from snapshot_format import operators as ops
from snapshot_format.layer import PREVIOUS


def fragile_tensors(graph: Graph) -> set[str]:
    """What feeds a Softmax, a normalisation or a steep function; a Softmax's masks and outputs; a cell's tensors."""
    fragile: set[str] = set()
    for layer in graph.layers:
        for stage in layer.stages:
            if _amplifies(stage):
                operand = stage.operands[-1]
                if operand != PREVIOUS:
                    fragile.add(layer.inputs[operand])
                elif not multiplies(layer.stages[0]):
                    fragile.update(stage_inputs(layer, layer.stages[0]))
    for layer in graph.layers:
        if _reduces(layer) and layer.inputs[0] in fragile:
            fragile.update(_earlier_steps(graph, layer))
        if is_recurrent(layer):
            fragile.update((*layer.inputs, layer.output))
    producers = (graph.producers[name] for name in graph.outputs)
    fragile.update(layer.output for layer in producers if isinstance(layer.stages[0].operator, ops.Softmax))
    return fragile | _masks(graph)


def _reduces(layer: Layer) -> bool:
    return isinstance(layer.stages[0].operator, ops.Reduce)


def _earlier_steps(graph: Graph, last: Layer) -> Iterator[str]:
    """What a long reduction's earlier steps read. For a large map's variance: the squares, deviations and the map."""
    first = last
    while True:
        step = graph.producers.get(first.inputs[0])
        if step is not None and isinstance(step.stages[0].operator, ops.Move):
            step = graph.producers.get(step.inputs[0])
        if step is None or not _reduces(step):
            break
        yield from (step.output, step.inputs[0])
        first = step
    squaring = graph.producers.get(first.inputs[0])
    if first is not last and squaring is not None and isinstance(squaring.stages[0].operator, ops.Lookup):
        yield squaring.inputs[0]
        centring = graph.producers.get(squaring.inputs[0])
        if centring is not None and centring.stages[0].operator == ops.Elementwise("sub"):
            yield centring.inputs[0]


def _amplifies(stage: Stage) -> bool:
    """A small absolute error in its last operand can be a large relative one in its result."""
    operator = stage.operator
    if not isinstance(operator, ops.Lookup):
        return needs_float(stage)
    constants = {index + 1: step.constant for index, step in enumerate(operator.steps) if step.function == "constant"}
    return any(
        step.function in ("log", "sqrt")
        or (step.function == "div" and step.operands[1] not in constants)
        or (step.function == "pow" and constants.get(step.operands[1], 0) < 1)
        for step in operator.steps
    )


def _masks(graph: Graph) -> set[str]:
    """Tensors between an input and a Softmax with no Conv or MatMul on the way.

    Calibration data with nothing masked shows nothing of their range.
    """
    raw = set(graph.inputs)
    for layer in graph.layers:
        if any(name in raw for name in _pointwise_inputs(layer)):
            raw.add(layer.output)
    masks: set[str] = set()
    for layer in reversed(graph.layers):
        if layer.output in masks or isinstance(layer.stages[0].operator, ops.Softmax):
            masks.update(name for name in _pointwise_inputs(layer) if name in raw)
    return masks


def _pointwise_inputs(layer: Layer) -> list[str]:
    if only_selects(layer):
        return list(layer.inputs)
    pointwise = (
        stage for stage in layer.stages if isinstance(stage.operator, ops.Elementwise | ops.Lookup | ops.Softmax)
    )
    return [name for stage in pointwise for name in stage_inputs(layer, stage)]
