"""The mean, scale and order of colours of 8-bit pixels, folded into the convolutions that read them."""

import math
from dataclasses import replace

import msgspec
import numpy as np

from mapper.ir.graph import FloatWeights, Layer
from mapper.ir.moves import moved
from mapper.ir.passes.fuse_affine import reads_padding
from mapper.ir.passes.fuse_editor import Editor, is_exact, nodes_of
from mapper.ir.sizes import MAX_SUM_TERMS
from snapshot_format import operators as ops
from snapshot_format.numbers import CHANNELS, INTEGER_RANGES, PIXELS, ROWS, WIDTH, WORD_BYTES, Shape


def fold_pixel_preparation(editor: Editor, layer: Layer) -> None:
    """The model pads with zeros after its mean is taken off. In pixels that is the mean colour: the Conv's border."""
    stage, producer = layer.stages[0], editor.layers.get(layer.inputs[0])
    conv, weights = stage.operator, stage.weights
    if not (isinstance(conv, ops.Conv) and conv.groups == 1 and isinstance(weights, FloatWeights) and producer):
        return
    folded_layers = [producer]
    if isinstance(move := producer.stages[0].operator, ops.Move) and is_exact(producer.stages[0]):
        mover, producer = producer, editor.layers.get(producer.inputs[0])
        if producer is None or _preparation(editor, producer) is None:
            return
        shapes = editor.tensors[producer.output].shape, editor.tensors[mover.output].shape
        if (wider := _before_move(conv, weights, move, *shapes)) is None:
            return
        (conv, weights), folded_layers = wider, [producer, mover]
    if (preparation := _preparation(editor, producer)) is None:
        return
    mixing, shift = preparation.values[:, 0, 0].astype(np.float64), preparation.bias.astype(np.float64)
    if shift.any() and reads_padding(editor, replace(layer, inputs=producer.inputs), conv.window):
        border = np.rint(np.linalg.lstsq(mixing, -shift)[0])
        least, most = INTEGER_RANGES[PIXELS.dtype]
        if border.min() < least or border.max() > most:
            return
        conv = msgspec.structs.replace(conv, border=tuple(int(each) for each in border))
    bias = weights.bias + weights.values.sum(axis=(1, 2), dtype=np.float64) @ shift
    folded = FloatWeights((weights.values @ mixing).astype(np.float32), bias.astype(np.float32))
    stages = (replace(stage, operator=conv, weights=folded),)
    editor.put(Layer(layer.name, producer.inputs, stages, nodes_of(*folded_layers, layer)))


def _before_move(
    conv: ops.Conv, weights: FloatWeights, move: ops.Move, source: Shape, result: Shape
) -> tuple[ops.Conv, FloatWeights] | None:
    """The same Conv on the Move's input, if that stacks blocks of pixels in the channels, as YOLO's Focus does."""
    (tall, rows_left), (wide, width_left) = (divmod(source[axis], result[axis]) for axis in (ROWS, WIDTH))
    window = conv.window
    taps = math.prod(window.size) * tall * wide
    if rows_left or width_left or window.dilation != (1, 1) or taps * WORD_BYTES > MAX_SUM_TERMS:
        return None
    places = np.arange(math.prod(source), dtype=np.int32).reshape(source)
    origins = moved(move, places)
    down, across, channels = np.unravel_index(origins[0, 0], source)
    if down.max() >= tall or across.max() >= wide or (origins != places[::tall, ::wide, :1] + origins[0, 0]).any():
        return None
    outputs, rows, width, _ = weights.values.shape
    values = np.zeros((outputs, rows, tall, width, wide, source[CHANNELS]), np.float32)
    for index, (row, column, channel) in enumerate(zip(down, across, channels, strict=True)):
        values[:, :, row, :, column, channel] += weights.values[..., index]
    size, stride, pad = ((pair[0] * tall, pair[1] * wide) for pair in (window.size, window.stride, window.pad_before))
    wider = FloatWeights(values.reshape(outputs, *size, -1), weights.bias)
    return ops.Conv(ops.Window(size, stride, pad_before=pad)), wider


def _preparation(editor: Editor, layer: Layer) -> FloatWeights | None:
    """Its weights, if the layer makes each channel of a byte of its own in an input's pixels."""
    stage, source = layer.stages[0], layer.inputs[0]
    if source not in editor.inputs or editor.tensors[source].given_type != PIXELS or not is_exact(stage):
        return None
    if stage.operator != ops.Conv() or not isinstance(stage.weights, FloatWeights):
        return None
    if editor.tensors[source].shape[:2] != editor.tensors[layer.output].shape[:2]:
        return None
    reads = stage.weights.values[:, 0, 0] != 0
    is_selection = reads.shape[1] <= WORD_BYTES and (reads.sum(axis=1) == 1).all() and reads.sum(axis=0).max() == 1
    return stage.weights if is_selection else None
