"""One-operator models with seeded attributes, of the kinds that compilers get wrong."""

import itertools

import numpy as np

from tests.onnx_builder import GraphBuilder, random_inputs, run_onnxruntime


def draws(family, count):
    """Leaves out the draws that onnxruntime refuses, or that give nothing."""
    models = (FAMILIES[family](GraphBuilder(seed, name=f"{family}{seed}")) for seed in range(20 * count))
    return list(itertools.islice(filter(_runs, models), count))


def _runs(model):
    try:
        return all(each.size and np.isfinite(each).all() for each in run_onnxruntime(model, random_inputs(model)))
    except Exception:
        return False


def _pick(g, *choices):
    return choices[g.random.integers(len(choices))]


def _numbers(g, low, high, count):
    return g.random.integers(low, high + 1, count).tolist()


def _image(g, channels):
    size = g.random.choice(np.arange(1, 14), _pick(g, 1, 2, 2, 2), replace=False).tolist()
    return g.input("x", (1, channels, *size)), len(size)


def _window(g, rank, kernel):
    settings = {"strides": _numbers(g, 1, 3, rank), "dilations": _numbers(g, 1, _pick(g, 1, 1, 3), rank)}
    mode = _pick(g, "NOTSET", "NOTSET", "NOTSET", "SAME_UPPER", "SAME_LOWER", "VALID")
    if mode == "NOTSET":
        return settings | {"pads": [int(g.random.integers(size + _pick(g, 0, 0, 2))) for size in kernel * 2]}
    return settings | {"auto_pad": mode}


def _conv(g):
    groups = _pick(g, 1, 1, 2, 3)
    x, rank = _image(g, groups * _pick(g, 1, 2, 3))
    kernel = _numbers(g, 1, 4, rank)
    return g.model(
        g.conv(x, groups * _pick(g, 1, 2, 5), kernel, groups, _pick(g, True, False), **_window(g, rank, kernel))
    )


def _conv_transpose(g):
    groups, inputs, outputs = _pick(g, 1, 1, 2, 3), _pick(g, 1, 2, 3), _pick(g, 1, 2, 3)
    x, rank = _image(g, groups * inputs)
    kernel = _numbers(g, 1, 5, rank)
    settings = _window(g, rank, kernel)
    if g.random.random() < 0.4:
        settings["output_padding"] = [int(g.random.integers(stride)) for stride in settings["strides"]]
    if g.random.random() < 0.3:
        sizes = zip(g.shape(x)[2:], settings["strides"], strict=True)
        settings["output_shape"] = [size * stride + _pick(g, -1, 0, 1, 2) for size, stride in sizes]
    weights, bias = g.weights(groups * inputs, outputs, *kernel), g.weights(groups * outputs)
    return g.model(g.op("ConvTranspose", x, weights, bias, group=groups, **settings))


def _pool(g, op_type, **extra):
    g.opset = _pick(g, 10, 12, 19, 22)
    x, rank = _image(g, 3)
    kernel = _numbers(g, 1, 4, rank)
    settings = _window(g, rank, kernel)
    if op_type == "AveragePool" and g.opset < 19:
        del settings["dilations"]
    return _undeclared(g.model(g.op(op_type, x, kernel_shape=kernel, ceil_mode=_pick(g, 0, 1), **settings, **extra)))


def _undeclared(model):
    for output in model.graph.output:
        output.type.tensor_type.ClearField("shape")
    return model


def _scales(g, rank, least):
    return [1.0, 1.0] + [
        _pick(g, *(s for s in (0.3, 0.5, 0.75, 1.0, 1.3, 1.5, 2.0, 2.0, 3.0, 4.0) if s >= least)) for _ in range(rank)
    ]


def _resize(g):
    g.opset = _pick(g, 11, 13, 19)
    x, rank = _image(g, 3)
    modes = ("half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric")
    special = {11: "tf_half_pixel_for_nn", 13: "half_pixel", 19: "half_pixel_symmetric"}[g.opset]
    settings = {
        "mode": _pick(g, "nearest", "nearest", "linear"),
        "coordinate_transformation_mode": _pick(g, *modes, special),
        "nearest_mode": _pick(g, "round_prefer_floor", "round_prefer_ceil", "floor", "ceil"),
    }
    empty = np.zeros(0, np.float32)
    target = _pick(g, [_scales(g, rank, 0)], [empty, [1, 3, *_numbers(g, 1, 24, rank)]])
    return _undeclared(g.model(g.op("Resize", x, empty, *target, **settings)))


def _upsample(g):
    g.opset = _pick(g, 7, 9, 10)
    x, rank = _image(g, 3)
    scales, mode = _scales(g, rank, 0 if g.opset == 10 else 1), _pick(g, "nearest", "linear")
    if g.opset == 7:
        return g.model(g.op("Upsample", x, scales=scales, mode=mode))
    return g.model(g.op("Upsample" if g.opset == 9 else "Resize", x, scales, mode=mode))


def _pad(g):
    g.opset = _pick(g, 10, 13, 19)
    x, rank = _image(g, 4)
    mode = _pick(g, "constant", "constant", "reflect", "edge", "wrap" if g.opset == 19 else "edge")
    pads = [_pick(g, 0, 0, 1, 2, 3, -1) if axis else 0 for axis in list(range(rank + 2)) * 2]
    value = _pick(g, 0.0, 0.0, -1.5)
    padded = (
        g.op("Pad", x, pads=pads, value=value, mode=mode) if g.opset == 10 else g.op("Pad", x, pads, value, mode=mode)
    )
    consumer = _pick(g, "Identity", "MaxPool", "AveragePool", "Conv")
    window = {"pads": _numbers(g, 0, 1, 2 * rank), "strides": _numbers(g, 1, 2, rank)}
    if consumer == "Conv":
        return g.model(g.op(consumer, padded, g.weights(3, 4 + pads[1] + pads[rank + 3], *[2] * rank), **window))
    return g.model(g.op(consumer, padded, **({} if consumer == "Identity" else {"kernel_shape": [3] * rank, **window})))


def _softmax(g):
    g.opset = _pick(g, 7, 11, 12, 13)
    x, rank = _image(g, 5)
    axis = _pick(g, {}, {"axis": int(g.random.integers(-2 if g.opset > 7 else 0, rank + 2))})
    return g.model(g.op(_pick(g, "Softmax", "Softmax", "LogSoftmax"), x, **axis))


FAMILIES = {
    "conv": _conv,
    "conv_transpose": _conv_transpose,
    "max_pool": lambda g: _pool(g, "MaxPool"),
    "average_pool": lambda g: _pool(g, "AveragePool", count_include_pad=_pick(g, 0, 1)),
    "resize": _resize,
    "upsample": _upsample,
    "pad": _pad,
    "softmax": _softmax,
}
