"""Scales and shifts that fold into the weights of a convolution, or the factor of a matmul."""

from dataclasses import dataclass, replace

import msgspec
import numpy as np
from numpy.typing import NDArray

from mapper.ir.formula import as_line
from mapper.ir.graph import BlockWeights, FloatWeights, IntegerWeights, Layer
from mapper.ir.passes.fuse_editor import Editor, is_exact, nodes_of
from snapshot_format import operators as ops
from snapshot_format.numbers import CHANNELS, INTEGER_RANGES

Vector = NDArray[np.float64]
_LARGEST = 1e9
"""A larger scale or shift is a mask, which would drown out the weights or the bias that it joined."""


@dataclass(frozen=True, eq=False)
class Affine:
    """`source * scale + shift`, by channel."""

    source: str
    scale: Vector
    shift: Vector


def affine_of(editor: Editor, layer: Layer) -> Affine | None:
    shape = editor.tensors[layer.output].shape
    found = _terms(editor, layer) if is_exact(layer.stages[0]) else None
    if found is None or editor.tensors[found[0]].shape != shape:
        return None
    scale, shift = (np.broadcast_to(np.asarray(each, np.float64), shape[CHANNELS]) for each in found[1:])
    return Affine(found[0], scale, shift) if np.abs([scale, shift]).max() < _LARGEST else None


def _terms(editor: Editor, layer: Layer) -> tuple[str, Vector | float, Vector | float] | None:
    stage = layer.stages[0]
    if isinstance(stage.operator, ops.Lookup) and (line := as_line(stage.operator.steps)):
        return layer.inputs[0], *line
    if isinstance(stage.weights, FloatWeights) and stage.operator == ops.Conv(groups=len(stage.weights.bias)):
        return layer.inputs[0], stage.weights.values.ravel().astype(np.float64), stage.weights.bias.astype(np.float64)
    if not isinstance(stage.operator, ops.Elementwise):
        return None
    first = editor.tensors[layer.inputs[0]].data is not None
    constant, source = layer.inputs if first else layer.inputs[::-1]
    data = editor.tensors[constant].data
    if data is None or data.shape[:CHANNELS] != (1, 1):
        return None
    vector = data.ravel().astype(np.float64)
    match stage.operator.function:
        case "add":
            return source, 1.0, vector
        case "sub":
            return (source, -1.0, vector) if first else (source, 1.0, -vector)
        case "mul":
            return source, vector, 0.0
        case "div" if not first and vector.all():
            return source, 1 / vector, 0.0
    return None


def _uniform_scale(affine: Affine) -> float | None:
    return None if affine.shift.any() or np.ptp(affine.scale) or affine.scale[0] <= 0 else float(affine.scale[0])


def fold_into_producer(editor: Editor, layer: Layer) -> None:
    affine = affine_of(editor, layer)
    producer = editor.single_use_producer(affine.source) if affine else None
    if affine is None or producer is None or not is_exact(stage := producer.stages[0]):
        return
    if isinstance(stage.weights, FloatWeights):
        values = stage.weights.values
        if (affine.scale != 1).any():
            values = values * affine.scale.astype(np.float32)[:, None, None, None]
        stage = replace(
            stage, weights=FloatWeights(values, (stage.weights.bias * affine.scale + affine.shift).astype(np.float32))
        )
    elif isinstance(stage.weights, BlockWeights):
        scales, bias = stage.weights.scales * affine.scale[:, None], stage.weights.bias * affine.scale + affine.shift
        stage = replace(
            stage, weights=replace(stage.weights, scales=scales.astype(np.float32), bias=bias.astype(np.float32))
        )
    elif isinstance(stage.weights, IntegerWeights) and (weights := _shifted(editor, producer, stage.weights, affine)):
        stage = replace(stage, weights=weights)
    elif isinstance(stage.operator, ops.MatMul) and (factor := _uniform_scale(affine)):
        stage = replace(stage, operator=msgspec.structs.replace(stage.operator, factor=stage.operator.factor * factor))
    else:
        return
    editor.put(Layer(producer.name, producer.inputs, (replace(stage, name=layer.output),), nodes_of(producer, layer)))


def _shifted(editor: Editor, producer: Layer, weights: IntegerWeights, affine: Affine) -> IntegerWeights | None:
    """The model's own codes and scales are kept, so only a shift can fold."""
    input_type = editor.tensors[producer.inputs[0]].given_type
    if input_type is None or (affine.scale != 1).any():
        return None
    bias = weights.bias + np.rint(affine.shift / (weights.scales * input_type.scale))
    return replace(weights, bias=bias.astype(np.int32)) if np.abs(bias).max() <= INTEGER_RANGES["int32"][1] else None


def fold_into_consumer(editor: Editor, layer: Layer) -> None:
    if isinstance(layer.stages[0].operator, ops.Conv | ops.MatMul):
        for position in range(len(layer.inputs)):
            while (folded := _without_affine(editor, layer, position)) is not None:
                editor.put(folded)
                layer = folded


def _without_affine(editor: Editor, layer: Layer, position: int) -> Layer | None:
    producer = editor.single_use_producer(layer.inputs[position])
    affine = affine_of(editor, producer) if producer else None
    if producer is None or affine is None:
        return None
    stage = layer.stages[0]
    operator, weights = stage.operator, stage.weights
    if isinstance(operator, ops.MatMul) and (factor := _uniform_scale(affine)):
        stage = replace(stage, operator=msgspec.structs.replace(operator, factor=operator.factor * factor))
    elif isinstance(operator, ops.Conv) and isinstance(weights, FloatWeights):
        if affine.shift.any() and reads_padding(editor, layer, operator.window):
            return None
        stage = replace(stage, weights=_before(affine, weights, operator.groups))
    else:
        return None
    inputs = (*layer.inputs[:position], affine.source, *layer.inputs[position + 1 :])
    return Layer(layer.name, inputs, (stage,), nodes_of(producer, layer))


def reads_padding(editor: Editor, layer: Layer, window: ops.Window) -> bool:
    source, result = editor.tensors[layer.inputs[0]].shape, editor.tensors[layer.output].shape
    last = ((result[i] - 1) * window.stride[i] + (window.size[i] - 1) * window.dilation[i] - source[i] for i in (0, 1))
    return any(window.pad_before) or max(last) >= 0


def _before(affine: Affine, weights: FloatWeights, groups: int) -> FloatWeights:
    inputs = weights.values.shape[-1]
    grouped = weights.values.reshape(groups, len(weights.bias) // groups, -1, inputs)
    added = np.einsum("goi,gi->go", grouped.sum(axis=2, dtype=np.float64), affine.shift.reshape(groups, inputs))
    values = grouped * affine.scale.astype(np.float32).reshape(groups, 1, 1, inputs)
    return FloatWeights(values.reshape(weights.values.shape), (weights.bias + added.ravel()).astype(np.float32))
