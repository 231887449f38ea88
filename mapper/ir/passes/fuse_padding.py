"""An explicit Pad that becomes the padding of the window that reads it."""

from dataclasses import dataclass, replace

import msgspec

from mapper.ir.graph import Layer
from mapper.ir.passes.fuse_editor import Editor, nodes_of
from snapshot_format import operators as ops
from snapshot_format.numbers import CHANNELS

_LOWEST = -1e37


@dataclass(frozen=True)
class _Padding:
    source: str
    axis: int
    before: int
    after: int
    value: float


def absorb_padding(editor: Editor, layer: Layer) -> None:
    while isinstance(operator := layer.stages[0].operator, ops.Conv | ops.Pool):
        producer = editor.layers.get(layer.inputs[0])
        padding = _padding(editor, producer) if producer else None
        widened = _widened(editor, layer, operator, padding) if padding else None
        if producer is None or padding is None or widened is None:
            return
        layer = Layer(
            layer.name, (padding.source,), (replace(layer.stages[0], operator=widened),), nodes_of(producer, layer)
        )
        editor.put(layer)


def _padding(editor: Editor, layer: Layer) -> _Padding | None:
    operator = layer.stages[0].operator
    tensors = [editor.tensors[name] for name in layer.inputs]
    variables = [tensor for tensor in tensors if tensor.data is None]
    if not isinstance(operator, ops.Concat) or operator.axis == CHANNELS or len(variables) != 1:
        return None
    values = {
        float(end) for tensor in tensors if tensor.data is not None for end in (tensor.data.min(), tensor.data.max())
    }
    if len(values) != 1 or layer.stages[0].given_type != variables[0].given_type:
        return None
    lengths, index = [tensor.shape[operator.axis] for tensor in tensors], tensors.index(variables[0])
    return _Padding(variables[0].name, operator.axis, sum(lengths[:index]), sum(lengths[index + 1 :]), values.pop())


def _widened(editor: Editor, layer: Layer, operator: ops.Conv | ops.Pool, padding: _Padding) -> ops.Operator | None:
    pads = list(operator.window.pad_before)
    pads[padding.axis] += padding.before
    window = msgspec.structs.replace(operator.window, pad_before=(pads[0], pads[1]))
    if isinstance(operator, ops.Conv):
        return ops.Conv(window, operator.groups, operator.blocks) if padding.value == 0 else None
    if not _always_reads_input(editor, layer, window, padding):
        return None
    if operator.function == "max":
        return ops.Pool("max", window) if padding.value <= _least_value(editor, padding.source) else None
    counted = list(operator.counted_pads)
    counted[padding.axis] += padding.before
    counted[padding.axis + 2] += padding.after
    return ops.Pool("average", window, (counted[0], counted[1], counted[2], counted[3])) if padding.value == 0 else None


def _always_reads_input(editor: Editor, layer: Layer, window: ops.Window, padding: _Padding) -> bool:
    axis = padding.axis
    last_start = (editor.tensors[layer.output].shape[axis] - 1) * window.stride[axis] - window.pad_before[axis]
    fits = window.pad_before[axis] < window.size[axis] and last_start < editor.tensors[padding.source].shape[axis]
    return fits and window.dilation[axis] == 1


def _least_value(editor: Editor, tensor: str) -> float:
    """A bound from the clamp that made the tensor, seen through padding along the other axis."""
    producer = editor.layers.get(tensor)
    filling = 0.0
    if producer is not None and (padding := _padding(editor, producer)) is not None:
        producer, filling = editor.layers.get(padding.source), padding.value
    minimum = None if producer is None else producer.stages[0].minimum
    return _LOWEST if minimum is None else max(min(minimum, filling), _LOWEST)
