"""Windows over volumes, and over many signals or images of one execution, with seeded draws of their attributes."""

import pytest

from tests.frontend.lowering.harness import check, kinds
from tests.onnx_builder import GraphBuilder

SHAPES = [(1, 4, 5, 6, 7), (2, 4, 6, 5, 7), (5, 4, 6, 7), (3, 4, 9)]


def windowed(op_type, shape, seed):
    g = GraphBuilder(seed, opset=19)
    x, axes = g.op("Reshape", g.input("x", (1, *shape)), shape), len(shape) - 2
    kernel = [int(g.random.choice([1, 1, 2, 3])) for _ in range(axes)]
    attributes = {
        "kernel_shape": kernel,
        "strides": [int(g.random.choice([1, 1, 2, 3])) for _ in range(axes)],
        "dilations": [int(g.random.choice([1, 1, 2])) for _ in range(axes)],
        "pads": [int(g.random.integers(size)) for size in kernel * 2],
    }
    if op_type.endswith("Pool"):
        counting = {"count_include_pad": seed // 2 % 2} if op_type == "AveragePool" else {}
        return g.model(g.op(op_type, x, ceil_mode=seed % 2, **counting, **attributes))
    groups = int(g.random.choice([1, 2, 4]))
    weights = g.weights(*((8, 4 // groups) if op_type == "Conv" else (4, 8 // groups)), *kernel)
    return g.model(g.op("Relu", g.op(op_type, x, weights, g.weights(8), group=groups, **attributes)))


@pytest.mark.parametrize("shape", SHAPES, ids=str)
@pytest.mark.parametrize("op_type", ["Conv", "ConvTranspose", "MaxPool", "AveragePool"])
def test_every_attribute_agrees_with_onnxruntime(op_type, shape):
    for seed in range(8):
        check(windowed(op_type, shape, seed))


@pytest.mark.parametrize("shape", [(3, 8, 90, 100), (1, 8, 3, 90, 100), (3, 8, 9000)])
def test_large_images_keep_a_layer_each(shape):
    g = GraphBuilder()
    x, axes = g.op("Reshape", g.input("x", (1, *shape)), shape), len(shape) - 2
    assert kinds(check(g.model(g.conv(x, 2, 3, pads=[1] * 2 * axes)))).count("conv") == 3


@pytest.mark.parametrize("shape", [(300, 4, 5, 6), (300, 4, 6), (1, 4, 30, 5, 6)])
def test_the_layers_do_not_grow_with_the_images(shape):
    g = GraphBuilder()
    x, axes = g.op("Reshape", g.input("x", (1, *shape)), shape), len(shape) - 2
    found = kinds(check(g.model(g.op("MaxPool", g.conv(x, 8, 3, pads=[1] * 2 * axes), kernel_shape=[2] * axes))))
    assert found.count("conv") == 1 and len(found) <= 16
