"""Seeded models that mix shapes that depend on the data, negative axes, and operators that couple a fixed batch.

Each step is built for the shape that its input has on one feed, which onnxruntime supplies.
"""

import math

import numpy as np
import onnx
from onnx import TensorProto

from tests.onnx_builder import GraphBuilder, run_onnxruntime


def random_awkward_model(seed):
    """The model, and the feed that it is built for."""
    g = GraphBuilder(seed, opset=int(np.random.default_rng(seed).choice([13, 17, 18, 21])), name=f"awkward{seed}")
    shape = (_pick(g, 1, 2, 3, 4), *g.random.integers(2, 7, g.random.integers(1, 4)).tolist())
    feeds = {g.input("x", shape): g.weights(*shape)}
    values = [g.dense("x", _pick(g, 2, 4, 6))]
    shape = _shape_on(g, values[0], feeds)
    for _ in range(g.random.integers(1, 7)):
        step = _pick(g, *_pick(g, _OPENING, _ALONG_AN_AXIS, _ALONG_AN_AXIS, _PRODUCTS, _OTHERS))
        axis = int(g.random.integers(-len(shape), len(shape)))
        result = step(g, values[-1], shape, axis)
        after = _shape_on(g, result, feeds)
        values.append(result)
        if not 0 < len(after) < 6 or not 0 < math.prod(after) < 3000:
            break
        shape = after
    return _model(g, *dict.fromkeys([values[-1], _pick(g, *values)])), feeds


def _model(g, *outputs):
    model = g.model()
    model.graph.output.extend(onnx.helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in outputs)
    return model


def _shape_on(g, value, feeds):
    return run_onnxruntime(_model(g, value), feeds)[0].shape


def _pick(g, *choices):
    return choices[g.random.integers(len(choices))]


def _reduce(g, kind, x, axes, keepdims=1):
    if g.opset >= 18 or kind == "ReduceSum":
        return g.op(kind, x, axes, keepdims=keepdims)
    return g.op(kind, x, axes=axes, keepdims=keepdims)


def _at_run_time(g, numbers):
    """These integers, in a way that hides them from the compiler."""
    zero = g.op("Cast", g.op("Greater", g.op("ReduceMax", "x", keepdims=0), 1e9), to=TensorProto.INT64)
    return g.op("Add", zero, np.array(numbers, np.int64))


def _some_of(g, length):
    """At least one place is true."""
    return g.op("Greater", _at_run_time(g, [1, *g.random.integers(0, 2, length - 1)]), 0)


def _without_rank(g, x, shape, axis):
    kept = g.op("Greater", _at_run_time(g, [*shape, 0]), 0)
    return g.op("Reshape", x, g.op("Compress", [*shape, 0], kept))


def _top(g, x, shape, axis):
    return g.op("TopK", x, _pick(g, [1], _at_run_time(g, [shape[axis] // 2 + 1])), axis=axis, outputs=2)[0]


def _places(g, shape, axis):
    return g.random.integers(-shape[axis], shape[axis], shape)


def _broadcastable(g, shape):
    return [size if g.random.random() < 0.5 else 1 for size in shape[g.random.integers(len(shape) + 1) :]]


def _rows(g, x, shape, axis):
    """As a matrix, and its shape."""
    rows, columns = math.prod(shape[:axis]), math.prod(shape[axis:])
    matrix = g.op("Flatten", x, axis=axis)
    return _pick(g, (matrix, rows, columns), (g.op("Transpose", matrix), columns, rows))


def _gemm(g, x, shape, axis):
    matrix, rows, columns = _rows(g, x, shape, axis)
    turned = _pick(g, 0, 0, 1)
    rows, columns = (columns, rows) if turned else (rows, columns)
    bias = g.weights(*_broadcastable(g, (rows, 5)))
    return g.op("Gemm", matrix, g.weights(columns, 5, scale=columns**-0.5), bias, transA=turned)


def _gram(g, x, shape, axis):
    matrix = _rows(g, g.op("Tanh", x), shape, axis)[0]
    return _pick(g, g.op("Gemm", matrix, matrix, transB=1), g.op("Einsum", matrix, matrix, equation="ij,ij->j"))


def _from_the_left(g, x, shape, axis):
    length = shape[-min(2, len(shape))]
    return g.op("MatMul", g.weights(3, length, scale=length**-0.5), x)


def _window(g, x, shape, axis):
    signal = g.op("Unsqueeze", _rows(g, x, shape, axis)[0], [-2])
    window = {"kernel_shape": [3], "pads": [1, 1], "strides": [_pick(g, 1, 2)]}
    return _pick(
        g,
        g.op("Conv", signal, g.weights(2, 1, 3), **window),
        g.op("MaxPool", signal, ceil_mode=1, **window),
        g.op("ConvTranspose", signal, g.weights(1, 2, 3), **window),
        g.op("Resize", signal, "", [1.0, 1.0, 1.5], mode="linear"),
    )


def _mask(g, x, shape, axis):
    return g.op("Where", g.random.random(_broadcastable(g, shape)) < 0.5, x, _pick(g, 0.0, -2.0, g.op("Tanh", x)))


def _pad(g, x, shape, axis):
    pads = np.zeros((2, len(shape)), np.int64)
    pads[:, axis] = 1, _pick(g, 0, 2)
    return g.op("Pad", x, _pick(g, pads.ravel(), _at_run_time(g, pads.ravel())), mode=_pick(g, "constant", "edge"))


def _split(g, x, shape, axis):
    return g.op("Split", x, [shape[axis] // 2, (shape[axis] + 1) // 2], axis=axis, outputs=2)[1]


def _normalised(g, x, shape, axis):
    if g.opset < 17:
        return g.op("LpNormalization", x, axis=axis)
    return g.op("LayerNormalization", x, g.weights(*shape[axis:]), axis=axis, epsilon=0.01)


def _quantized(g, x, shape, axis):
    """So coarsely that no code lies near a tie."""
    scales = np.full(shape[axis], 1e4, np.float32) if g.random.random() < 0.5 else 1e4
    codes = g.op("QuantizeLinear", x, scales, np.ones(np.shape(scales), np.int8), axis=axis)
    return g.op("Add", x, g.op("DequantizeLinear", codes, np.float32(scales) / np.float32(1e4), axis=axis))


_OPENING = (
    lambda g, x, shape, axis: g.op("Compress", x, _some_of(g, shape[axis]), axis=axis),
    lambda g, x, shape, axis: g.op("GatherND", x, g.op("Transpose", g.op("NonZero", _some_of(g, shape[0])))),
    lambda g, x, shape, axis: g.op("Slice", x, [0], _at_run_time(g, [shape[axis] // 2 + 1]), [axis]),
    lambda g, x, shape, axis: g.op("Reshape", x, _at_run_time(g, shape[::-1])),
    lambda g, x, shape, axis: g.op("Gather", x, g.op("Range", 0, _at_run_time(g, shape[axis]), 2), axis=axis),
    lambda g, x, shape, axis: g.op("ReduceSum", x, _at_run_time(g, [axis])),
    _without_rank,
    _top,
)
_ALONG_AN_AXIS = (
    lambda g, x, shape, axis: g.op(_pick(g, "Softmax", "LogSoftmax"), x, axis=axis),
    lambda g, x, shape, axis: _reduce(g, _pick(g, "ReduceMean", "ReduceSum", "ReduceMax"), x, [axis], _pick(g, 0, 1)),
    lambda g, x, shape, axis: g.op("Sub", x, _reduce(g, "ReduceMean", x, [axis])),
    lambda g, x, shape, axis: g.op("Concat", x, _pick(g, x, g.weights(*shape)), axis=axis),
    lambda g, x, shape, axis: g.op("Gather", x, _places(g, shape, axis).ravel()[: _pick(g, 1, 3)], axis=axis),
    lambda g, x, shape, axis: g.op("GatherElements", x, _places(g, shape, axis), axis=axis),
    lambda g, x, shape, axis: g.op("GatherElements", x, g.op("ArgMax", x, axis=axis), axis=axis),
    lambda g, x, shape, axis: g.op("Slice", x, [-1], [-99], [axis], [_pick(g, -1, -2)]),
    lambda g, x, shape, axis: g.op("CumSum", x, axis),
    lambda g, x, shape, axis: g.op("Flatten", x, axis=axis),
    lambda g, x, shape, axis: g.op("Squeeze", g.op("Unsqueeze", x, [axis]), *_pick(g, [], [[axis]])),
    lambda g, x, shape, axis: g.op("SequenceAt", g.op("SplitToSequence", x, axis=axis), -1),
    _pad,
    _split,
    _normalised,
    _quantized,
)
_PRODUCTS = (
    lambda g, x, shape, axis: g.op("MatMul", x, g.weights(shape[-1], 4, scale=shape[-1] ** -0.5)),
    _gemm,
    _gemm,
    _gram,
    _from_the_left,
    _window,
)
_OTHERS = (
    lambda g, x, shape, axis: g.op("Transpose", x, perm=g.random.permutation(len(shape)).tolist()),
    lambda g, x, shape, axis: g.op("Reshape", x, _pick(g, [-1, shape[axis]], [shape[axis], -1], list(shape[::-1]))),
    lambda g, x, shape, axis: g.op(_pick(g, "Add", "Mul", "PRelu"), x, g.weights(*_broadcastable(g, shape))),
    lambda g, x, shape, axis: g.op("Add", x, g.op("Cast", g.op("Gather", g.op("Shape", x), axis), to=1)),
    lambda g, x, shape, axis: g.op("Tile", x, g.random.integers(1, 3, len(shape))),
    lambda g, x, shape, axis: g.op("Expand", x, [2] + [1] * len(shape)),
    lambda g, x, shape, axis: g.op("Where", g.op("Greater", x, 0.0), x, g.op("Tanh", x)),
    lambda g, x, shape, axis: g.op("ScatterND", x, [[-1]], g.weights(1, *shape[1:])),
    lambda g, x, shape, axis: g.op("Gelu", x, domain="com.microsoft"),
    lambda g, x, shape, axis: g.op("Pow", 1.5, g.op("Tanh", x)),
    _mask,
)
