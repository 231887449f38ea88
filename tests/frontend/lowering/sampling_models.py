"""Seeded one-operator models of the operators that are lowered through others, with random attributes."""

import random

import numpy as np

from tests.onnx_builder import GraphBuilder


def _sides(rng, count, least=1):
    return [rng.randint(least, 7) for _ in range(count)]


def _window_attributes(rng, count):
    return {
        "strides": [rng.randint(1, 3) for _ in range(count)],
        "dilations": [rng.randint(1, 2) for _ in range(count)],
        "pads": [rng.randint(0, 2) for _ in range(2 * count)],
    }


def _operand(g, rng, name, *shape, computed=0.5):
    return g.input(name, shape) if rng.random() < computed else g.weights(*shape)


def computed_weights(g, rng):
    kind, count, groups = rng.choice(["Conv", "ConvTranspose"]), rng.choice([1, 2, 2, 3]), rng.choice([1, 1, 2, 3])
    inputs, outputs, window = rng.randint(1, 4), rng.randint(1, 4), [rng.randint(1, 3) for _ in range(count)]
    attributes = _window_attributes(rng, count)
    if kind == "Conv" and rng.random() < 0.3:
        attributes = {"strides": attributes["strides"], "auto_pad": rng.choice(["SAME_UPPER", "SAME_LOWER", "VALID"])}
    x = _operand(g, rng, "x", rng.choice([1, 1, 2]), groups * inputs, *_sides(rng, count, 5), computed=0.9)
    shape = (groups * outputs, inputs) if kind == "Conv" else (groups * inputs, outputs)
    weights = _operand(g, rng, "w", *shape, *window, computed=0.85)
    bias = [_operand(g, rng, "b", groups * outputs, computed=0.5 if g.inputs else 1)] * (
        rng.random() < 0.5 or not g.inputs
    )
    return g.op(kind, x, weights, *bias, group=groups, **attributes)


def col2im(g, rng):
    count = rng.choice([1, 2, 2, 3])
    image, window, attributes = (
        _sides(rng, count, 5),
        [rng.randint(1, 3) for _ in range(count)],
        _window_attributes(rng, count),
    )
    if rng.random() < 0.5:
        attributes |= {"strides": window, "dilations": [1] * count}
    if count != 2:  # There onnxruntime's dilations differ from ONNX's, which mapper follows.
        attributes["dilations"] = [1] * count
    padded = np.add(image, np.reshape(attributes["pads"], (2, -1)).sum(axis=0))
    blocks = (padded - np.multiply(attributes["dilations"], np.subtract(window, 1)) - 1) // attributes["strides"] + 1
    x = g.input("x", (rng.choice([1, 2]), rng.randint(1, 3) * int(np.prod(window)), int(blocks.prod())))
    return g.op("Col2Im", x, image, window, **attributes)


def filtered_resize(g, rng):
    shape = [1, rng.randint(1, 3), *(rng.choice([1, 2, 5, 8, 11, 300]) for _ in range(2))]
    mode, antialias = rng.choice([("cubic", 0), ("cubic", 0), ("cubic", 1), ("linear", 1)])
    attributes = {
        "coordinate_transformation_mode": rng.choice(
            ["half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric"]
        ),
        "exclude_outside": rng.randint(0, 1),
        "cubic_coeff_a": rng.choice([-0.75, -0.5]),
    }
    scales = [1.0, 1.0, *(max(rng.choice([0.3, 0.5, 1.0, 1.7, 2.0]), 1 / side) for side in shape[2:])]
    target = (
        [scales]
        if rng.random() < 0.5
        else ["", [max(int(side * scale), 1) for side, scale in zip(shape, scales, strict=True)]]
    )
    return g.op("Resize", g.input("x", shape), "", *target, mode=mode, antialias=antialias, **attributes)


def running_sum(g, rng):
    shape = _sides(rng, rng.randint(1, 4))
    axis = rng.randrange(-len(shape), len(shape))
    shape[axis] = rng.choice([shape[axis], shape[axis], 600, 1031])
    return g.op("CumSum", g.input("x", shape), axis, exclusive=rng.randint(0, 1), reverse=rng.randint(0, 1))


def grid_sample(g, rng):
    count, images, computed = rng.choice([2, 2, 3]), rng.choice([1, 2]), rng.random() < 0.5
    shape = (images, *_sides(rng, count), count)
    modes = ["linear"] if computed else ["linear", "nearest", "cubic"][: 5 - count]
    attributes = {
        "mode": rng.choice(modes),
        "padding_mode": rng.choice(["zeros", "border", "reflection"][: 3 - computed]),
    }
    sides = _sides(rng, count) if computed or rng.random() < 0.7 else [40, 30, 2][:count]
    x = g.input("x", (images, rng.randint(1, 5), *sides))
    grid = g.input("grid", shape) if computed else g.weights(*shape)
    if computed and min(shape[1:]) > 1 and rng.random() < 0.6:
        g.inputs.pop()
        theta = g.input("theta", (images, count, count + 1))
        grid = g.op("AffineGrid", theta, [images, 1, *shape[1:-1]], align_corners=rng.randint(0, 1))
    return g.op("GridSample", x, grid, align_corners=rng.randint(0, 1), **attributes)


def reduction(g, rng):
    kind = rng.choice(["ReduceProd", "ReduceLogSum", "ReduceLogSumExp"])
    shape = [rng.randint(1, 5) for _ in range(rng.randint(1, 4))]
    x, axes = g.input("x", shape), rng.sample(range(-len(shape), 0), rng.randint(0, min(len(shape), 2)))
    x = g.op("Exp", x) if kind == "ReduceLogSum" else x
    return g.op(kind, x, np.array(axes, np.int64), keepdims=rng.randint(0, 1), noop_with_empty_axes=rng.randint(0, 1))


def norm(g, rng):
    kind, count = (
        rng.choice(["LpPool", "GlobalLpPool", "LpNormalization", "MeanVarianceNormalization"]),
        rng.randint(1, 3),
    )
    x = g.input("x", (rng.choice([1, 2]), rng.randint(1, 4), *_sides(rng, count, 5)))
    if kind == "MeanVarianceNormalization":
        return g.op(kind, x, axes=sorted({count + 1, rng.randrange(count + 2)}))
    if kind == "LpNormalization":
        return g.op(kind, x, p=1, axis=rng.randrange(-count - 2, count + 2))
    if kind == "GlobalLpPool":
        return g.op(kind, x, p=rng.randint(1, 3))
    attributes = _window_attributes(rng, count) | {"pads": [rng.randint(0, 1) for _ in range(2 * count)]}
    window = [rng.randint(2, 3) for _ in range(count)]
    return g.op(kind, x, p=rng.randint(1, 3), kernel_shape=window, ceil_mode=rng.randint(0, 1), **attributes)


FAMILIES = [computed_weights, col2im, filtered_resize, running_sum, grid_sample, reduction, norm]


def draw(family, seed):
    g = GraphBuilder(seed, opset=20)
    return g.model(family(g, random.Random(seed)))
