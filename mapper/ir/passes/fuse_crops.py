"""Pointwise layers behind a crop move ahead of it, where they can join the layer that makes the data.

A transposed convolution ends in a Move and a crop, and nothing may be fused behind a crop.
"""

import math
from dataclasses import replace

import numpy as np

from mapper.ir.graph import FloatWeights, Layer, Stage
from mapper.ir.moves import moved, slice_start
from mapper.ir.passes.fuse_affine import affine_of
from mapper.ir.passes.fuse_editor import Editor
from snapshot_format import operators as ops
from snapshot_format.numbers import CHANNELS

_MAX_UNCROPPED_RATIO = 2
"""How many times larger than the crop the tensor may be that the layer then computes on."""


def hoist_above_crop(editor: Editor, layer: Layer) -> None:
    must_be_crop = True
    while (hoisted := _hoist(editor, layer, must_be_crop)) is not None:
        layer, must_be_crop = hoisted, False


def _hoist(editor: Editor, layer: Layer, must_be_crop: bool) -> Layer | None:
    variables = [name for name in layer.inputs if editor.tensors[name].data is None]
    mover = editor.single_use_producer(variables[0]) if len(variables) == 1 else None
    if mover is None or not isinstance(move := mover.stages[0].operator, ops.Move):
        return None
    source, result = editor.tensors[mover.inputs[0]], editor.tensors[layer.output]
    if editor.single_use_producer(source.name) is None or math.prod(source.shape) > _MAX_UNCROPPED_RATIO * math.prod(
        result.shape
    ):
        return None
    if must_be_crop and slice_start(move, source.shape) is None:
        return None
    if (stage := _ahead(editor, layer, mover, move)) is None:
        return None
    hoisted = Layer(
        layer.name, mover.inputs, (replace(stage, name=editor.names.fresh(f"{layer.output}/whole")),), layer.nodes
    )
    editor.insert(hoisted, mover, source.shape)
    last = replace(mover.stages[0], name=layer.output, given_type=stage.given_type)
    editor.put(Layer(mover.name, (hoisted.output,), (last,), mover.nodes))
    return hoisted


def _ahead(editor: Editor, layer: Layer, mover: Layer, move: ops.Move) -> Stage | None:
    """The same computation on the Move's input."""
    if isinstance(layer.stages[0].operator, ops.Lookup):
        return layer.stages[0]
    affine = affine_of(editor, layer)
    if affine is None:
        return None
    shape = editor.tensors[mover.inputs[0]].shape
    origins = moved(move, np.broadcast_to(np.arange(shape[CHANNELS], dtype=np.int32), shape))
    targets = np.zeros(shape[CHANNELS], np.int32)
    targets[origins] = np.arange(len(affine.scale))
    if (targets[origins] != np.arange(len(affine.scale))).any():
        return None
    scale, shift = (each[targets].astype(np.float32) for each in (affine.scale, affine.shift))
    return Stage("", ops.Conv(groups=len(targets)), (0,), weights=FloatWeights(scale.reshape(-1, 1, 1, 1), shift))
