"""Each primitive as ONNX nodes on float32 (1, channels, rows, width) tensors.

Calibration runs these in onnxruntime, and the QDQ export is made of them.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, assert_never

import numpy as np
from numpy.typing import NDArray

from mapper.quantize.onnx_export.moves import TO_CHANNELS_LAST, nchw, write_move
from mapper.quantize.onnx_export.recurrent import write_recurrent
from mapper.quantize.onnx_export.writer import OnnxWriter
from snapshot_format import operators as ops
from snapshot_format.expression import Step
from snapshot_format.numbers import CHANNELS, ROWS, WIDTH, Shape

ONNX_AXIS = {ROWS: 2, WIDTH: 3, CHANNELS: 1}


@dataclass(frozen=True)
class OnnxCall:
    """A primitive with its shapes, and the clamp that follows it."""

    operator: ops.Operator
    operand_shapes: tuple[Shape, ...]
    shape: Shape
    minimum: float | None = None
    maximum: float | None = None

    @property
    def has_weights(self) -> bool:
        return isinstance(self.operator, ops.Conv)

    @property
    def is_dense(self) -> bool:
        """A Conv whose window is its whole input. As a Gemm it needs no second copy of its weights."""
        operator = self.operator
        return (
            isinstance(operator, ops.Conv)
            and operator == ops.Conv(ops.Window(self.operand_shapes[0][:2], operator.window.stride))
            and self.shape[:2] == (1, 1)
        )

    def onnx_weights(self, values: NDArray[Any]) -> NDArray[Any]:
        """A Conv's weights in the order that its node takes; output channels stay first."""
        return values.reshape(len(values), -1) if self.is_dense else values.transpose(0, 3, 1, 2)


Prepare = Callable[[str, int], str]


def write_call(writer: OnnxWriter, call: OnnxCall, operands: Sequence[str], prepare: Prepare | None = None) -> str:
    """A Conv's operands are its input, weights and bias.

    `prepare` is applied to a Conv's or MatMul's operand, with its position, once it is in shape.
    """
    value = _write_operator(writer, call, operands, prepare or (lambda operand, _: operand))
    if call.minimum == 0 and call.maximum is None:
        return writer.node("Relu", value)
    if call.minimum is None and call.maximum is None:
        return value
    bounds = ("" if bound is None else writer.constant(bound) for bound in (call.minimum, call.maximum))
    return writer.node("Clip", value, *bounds)


def _write_operator(writer: OnnxWriter, call: OnnxCall, operands: Sequence[str], prepare: Prepare) -> str:
    operator, first = call.operator, operands[0]
    match operator:
        case ops.Conv():
            return _conv(writer, call, operator, operands, prepare)
        case ops.MatMul():
            return _matmul(writer, call, operator, operands, prepare)
        case ops.Pool():
            return _pool(writer, call, operator, first)
        case ops.Elementwise():
            return _elementwise(writer, call, operator, operands)
        case ops.Lookup():
            return _lookup(writer, call, operator, first)
        case ops.Reduce():
            return _reduce(writer, operator.function, first, operator.axes)
        case ops.Softmax():
            return _softmax(writer, operator, first)
        case ops.Normalize():
            return _normalize(writer, operator, first)
        case ops.Recurrent():
            return write_recurrent(writer, operator, operands, call.shape, _steps)
        case ops.Resize():
            return _resize(writer, call, operator, first)
        case ops.Move():
            return write_move(writer, operator, first, call.operand_shapes[0], call.shape)
        case ops.Concat():
            return writer.node("Concat", *operands, axis=ONNX_AXIS[operator.axis])
        case _:
            assert_never(operator)


def _pads(call: OnnxCall, window: ops.Window) -> list[int]:
    """Top, left, bottom and right: just enough for the last window."""
    after = (
        (call.shape[axis] - 1) * window.stride[axis]
        + (window.size[axis] - 1) * window.dilation[axis]
        + 1
        - window.pad_before[axis]
        - call.operand_shapes[0][axis]
        for axis in (ROWS, WIDTH)
    )
    return [*window.pad_before, *after]


def _slide(
    writer: OnnxWriter, op_type: str, call: OnnxCall, window: ops.Window, operands: Sequence[str], **attributes: Any
) -> str:
    pads = _pads(call, window)
    attributes.setdefault("pads", [max(pad, 0) for pad in pads])
    if window.dilation != (1, 1):
        attributes["dilations"] = window.dilation
    value = writer.node(op_type, *operands, kernel_shape=window.size, strides=window.stride, **attributes)
    for axis in (ROWS, WIDTH):
        if -pads[2 + axis] >= window.stride[axis]:
            value = writer.slice(value, ONNX_AXIS[axis], 0, call.shape[axis])
    return value


def _conv(writer: OnnxWriter, call: OnnxCall, conv: ops.Conv, operands: Sequence[str], prepare: Prepare) -> str:
    value, *constants = operands
    if conv.border:
        top, left, bottom, right = (max(pad, 0) for pad in _pads(call, conv.window))
        border = writer.constant(np.reshape(conv.border, (-1, 1, 1)))
        pads = writer.integers([0, 0, top, left, 0, 0, bottom, right])
        value = writer.node("Add", writer.node("Pad", writer.node("Sub", value, border), pads), border)
        return _slide(writer, "Conv", call, conv.window, [prepare(value, 0), *constants], pads=[0] * 4)
    if not call.is_dense:
        return _slide(writer, "Conv", call, conv.window, [prepare(value, 0), *constants], group=conv.groups)
    if conv.window.size != (1, 1):
        value = writer.transpose(value, TO_CHANNELS_LAST)
    value = prepare(writer.reshape(value, [1, -1]), 0)
    return writer.reshape(writer.node("Gemm", value, *constants, transB=1), nchw(call.shape))


def _matmul(writer: OnnxWriter, call: OnnxCall, matmul: ops.MatMul, operands: Sequence[str], prepare: Prepare) -> str:
    matrices = []
    for position, (value, (rows, _, _)) in enumerate(zip(operands, call.operand_shapes, strict=True)):
        if matmul.packed[position]:
            value, (heads_axis, rows_axis, channels_axis) = (
                writer.reshape(value, [1, matmul.matrices(position), -1, rows]),
                (1, 3, 2),
            )
        else:
            heads_axis, rows_axis, channels_axis = 3, 2, 1
        if position == 1 and matmul.transpose_second:
            rows_axis, channels_axis = channels_axis, rows_axis
        if position == 1 and matmul.group > 1 and (matmul.packed[1] or call.operand_shapes[1][WIDTH] > 1):
            value = writer.node(
                "Gather", value, writer.integers(np.arange(matmul.heads) // matmul.group), axis=heads_axis
            )
        matrices.append(prepare(writer.transpose(value, (0, heads_axis, rows_axis, channels_axis)), position))
    value = writer.node("MatMul", *matrices)
    if matmul.factor != 1:
        value = writer.node("Mul", value, writer.constant(matmul.factor))
    if call.operand_shapes[0][WIDTH] == call.operand_shapes[1][WIDTH] == 1 and not any(matmul.packed[:2]):
        value = writer.node("Expand", value, writer.integers([1, matmul.heads, 1, 1]))
    if matmul.packed[2]:
        return writer.reshape(writer.transpose(value, (0, 1, 3, 2)), nchw(call.shape))
    return writer.transpose(value, (0, 3, 2, 1))


def _pool(writer: OnnxWriter, call: OnnxCall, pool: ops.Pool, value: str) -> str:
    window = pool.window
    pads = [max(pad, 0) for pad in _pads(call, window)]
    if any(pad >= window.size[index % 2] for index, pad in enumerate(pads)):  # onnxruntime's pools refuse these.
        filler = writer.constant(-np.inf if pool.function == "max" else 0)
        value = writer.node("Pad", value, writer.integers([0, 0, *pads[:2], 0, 0, *pads[2:]]), filler)
        pads = [0] * 4
    if pool.function == "max":
        return _slide(writer, "MaxPool", call, window, [value], pads=pads)
    # onnxruntime fuses a pool between DequantizeLinear and QuantizeLinear into one that refuses dilations.
    # Doubling and halving are exact, and keep it from that.
    factor = 1 if window.dilation == (1, 1) else 2
    if factor != 1:
        value = writer.node("Mul", value, writer.constant(1 / factor))
    value = _slide(writer, "AveragePool", call, window, [value], pads=pads, count_include_pad=1)
    counted = []
    for axis in (ROWS, WIDTH):
        starts = np.arange(call.shape[axis]) * window.stride[axis] - window.pad_before[axis]
        taps = starts[:, None] + np.arange(window.size[axis]) * window.dilation[axis]
        end = call.operand_shapes[0][axis] + pool.counted_pads[2 + axis]
        counted.append(np.maximum(((taps >= -pool.counted_pads[axis]) & (taps < end)).sum(axis=1), 1))
    correction = factor * window.size[0] * window.size[1] / np.outer(*counted)
    return value if (correction == 1).all() else writer.node("Mul", value, writer.constant(correction))


def _if_negative(writer: OnnxWriter, test: str, then: str, otherwise: str) -> str:
    return writer.node("Where", writer.node("Less", test, writer.constant(0)), then, otherwise)


def _elementwise(writer: OnnxWriter, call: OnnxCall, elementwise: ops.Elementwise, operands: Sequence[str]) -> str:
    first, second = operands
    if elementwise.function == "prelu":
        value = _if_negative(writer, first, writer.node("Mul", first, second), first)
    else:
        value = writer.node(elementwise.function.capitalize(), first, second)
    if np.broadcast_shapes(*call.operand_shapes) != call.shape:
        value = writer.node("Expand", value, writer.integers(nchw(call.shape)))
    return value


def _lookup(writer: OnnxWriter, call: OnnxCall, lookup: ops.Lookup, value: str) -> str:
    varies = [True]
    for step in lookup.steps:
        varies.append(any(varies[index] for index in step.operands))
    value = _steps(writer, lookup.steps, value)
    return value if varies[-1] else writer.node("Expand", value, writer.integers(nchw(call.shape)))


def _steps(writer: OnnxWriter, steps: tuple[Step, ...], value: str) -> str:
    values = [value]
    for step in steps:
        operands = [values[index] for index in step.operands]
        if step.function == "constant":
            with np.errstate(over="ignore"):
                values.append(writer.constant(step.constant))
        elif step.function == "if_negative":
            values.append(_if_negative(writer, *operands))
        else:
            values.append(writer.node(step.function.capitalize(), *operands))
    return values[-1]


def _reduce(writer: OnnxWriter, function: str, value: str, axes: Sequence[int]) -> str:
    if not axes:
        return value
    return writer.node(f"Reduce{function.capitalize()}", value, writer.integers([ONNX_AXIS[axis] for axis in axes]))


def _softmax(writer: OnnxWriter, softmax: ops.Softmax, value: str) -> str:
    if len(softmax.axes) == 1:
        return writer.node("Softmax", value, axis=ONNX_AXIS[softmax.axes[0]])
    powers = writer.node("Exp", writer.node("Sub", value, _reduce(writer, "max", value, softmax.axes)))
    return writer.node("Div", powers, _reduce(writer, "sum", powers, softmax.axes))


def _normalize(writer: OnnxWriter, normalize: ops.Normalize, value: str) -> str:
    if normalize.subtract_mean:
        value = writer.node("Sub", value, _reduce(writer, "mean", value, normalize.axes))
    variance = _reduce(writer, "mean", writer.node("Mul", value, value), normalize.axes)
    spread = writer.node("Add", variance, writer.constant(normalize.epsilon))
    if normalize.floor:
        spread = writer.node("Max", spread, writer.constant(normalize.floor))
    return writer.node("Div", value, writer.node("Sqrt", spread))


def _resize(writer: OnnxWriter, call: OnnxCall, resize: ops.Resize, value: str) -> str:
    for axis, positions in ((WIDTH, np.array(resize.width)), (ROWS, np.array(resize.rows))):
        if np.array_equal(positions, np.arange(call.operand_shapes[0][axis])):
            continue
        below, above = np.floor(positions), np.ceil(positions)
        source, value = value, writer.node("Gather", value, writer.integers(below), axis=ONNX_AXIS[axis])
        if (below != above).any():
            rise = writer.node(
                "Sub", writer.node("Gather", source, writer.integers(above), axis=ONNX_AXIS[axis]), value
            )
            fractions = (positions - below).reshape((-1, 1) if axis == ROWS else -1)
            value = writer.node("Add", value, writer.node("Mul", rise, writer.constant(fractions)))
    return value
