"""Convolutions, pools, pads and resizes against onnxruntime, over seeded draws of every attribute."""

import numpy as np
import pytest

from tests.frontend.lowering.harness import check, cpu_reasons, kinds
from tests.frontend.lowering.window_models import FAMILIES, draws
from tests.onnx_builder import GraphBuilder


@pytest.mark.parametrize("family", FAMILIES)
def test_every_attribute_agrees_with_onnxruntime(family):
    networks = [check(model, on_npu=False) for model in draws(family, 50)]
    assert sum(not cpu_reasons(network) for network in networks) >= 0.8 * len(networks)


def padded_pool(pool, activation=None, value=0.0):
    g = GraphBuilder()
    x = g.input("x", (1, 4, 7, 10))
    x = g.op("Sub", g.op("Tanh", x), 2.0) if activation is None else g.op(activation, x)
    padded = g.op("Pad", x, [0, 0, 1, 2, 0, 0, 2, 1], value)
    return g.model(g.op(pool, padded, kernel_shape=[3, 3], strides=[2, 2]))


def test_a_zero_pad_stays_before_a_maxpool_of_negative_values():
    assert "concat" in kinds(check(padded_pool("MaxPool")))


@pytest.mark.parametrize(
    "model",
    [padded_pool("MaxPool", "Relu"), padded_pool("MaxPool", value=-np.inf), padded_pool("AveragePool")],
    ids=["after relu", "with -inf", "average"],
)
def test_a_pad_joins_a_pool_where_that_is_exact(model):
    assert kinds(check(model)) == ["lookup", "pool"]


def test_an_nhwc_model_loses_its_transposes_and_pads():
    g = GraphBuilder()
    x = g.op("Mul", g.input("x", (1, 9, 14, 8)), g.weights(8))
    for _ in range(2):
        x = g.op("Transpose", g.op("Pad", x, [0, 0, 1, 0, 0, 1, 2, 0]), perm=[0, 3, 1, 2])
        x = g.op(
            "Relu", g.op("Add", g.op("Transpose", g.conv(x, 8, 3, strides=[2, 1]), perm=[0, 2, 3, 1]), g.weights(8))
        )
    network = check(g.model(x))
    assert kinds(network) == ["conv", "conv"]
    (subgraph,) = network.steps
    assert not any(port.layout.reorders for port in (*subgraph.inputs, *subgraph.outputs))


@pytest.mark.parametrize(("kernel", "pad", "extra"), [(2, 0, 0), (3, 1, 1), (4, 1, 0), (3, 0, 0)])
def test_batch_norm_and_relu_fold_into_a_transposed_convolution(kernel, pad, extra):
    g = GraphBuilder()
    x, weights = g.input("x", (1, 4, 5, 7)), g.weights(4, 8, kernel, kernel)
    y = g.op("ConvTranspose", x, weights, strides=[2, 2], pads=[pad] * 4, output_padding=[extra] * 2)
    found = kinds(check(g.model(g.conv(g.op("Relu", g.batch_norm(y)), 4, 3))))
    assert [kind for kind in found if kind != "move"] == ["conv", "conv"]


def test_a_window_over_several_images_of_one_execution():
    g = GraphBuilder()
    frames = g.op("Reshape", g.input("x", (1, 3, 4, 6, 9)), [3, 4, 6, 9])
    pooled = g.op("MaxPool", g.conv(frames, 8, 3, pads=[1] * 4), kernel_shape=[2, 2])
    check(g.model(g.op("ReduceMean", pooled, axes=[0])))


@pytest.mark.parametrize("shape", [(1, 2, 130, 150), (1, 2, 20000)])
@pytest.mark.parametrize("op_type", ["GlobalAveragePool", "GlobalMaxPool"])
def test_a_very_large_map_is_reduced_in_two_steps(op_type, shape):
    g = GraphBuilder()
    assert kinds(check(g.model(g.op(op_type, g.input("x", shape))))).count("reduce") == 2


@pytest.mark.parametrize("attributes", [{}, {"count_include_pad": 0}, {"count_include_pad": 1}], ids=str)
@pytest.mark.parametrize("opset", [11, 19])
def test_ceil_mode_lets_a_window_be_larger_than_the_map(attributes, opset):
    g = GraphBuilder(opset=opset)
    window = {"kernel_shape": [4, 7], "strides": [3, 4], "pads": [0, 1, 0, 0], "ceil_mode": 1} | attributes
    check(g.model(g.op("AveragePool" if attributes else "MaxPool", g.input("x", (1, 3, 2, 5)), **window)))
