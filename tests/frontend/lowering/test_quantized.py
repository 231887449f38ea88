"""Already quantized models keep their scales, zero points and codes."""

import numpy as np
import onnx
import pytest
from onnxruntime import quantization

from mapper.ir.graph import IntegerWeights
from snapshot_format.numbers import NumberType
from tests.frontend.lowering.harness import check, kinds, lower, run_network
from tests.onnx_builder import GraphBuilder, random_inputs, run_onnxruntime

INT8, UINT8 = quantization.QuantType.QInt8, quantization.QuantType.QUInt8


class _Samples(quantization.CalibrationDataReader):
    def __init__(self, model):
        self._feeds = (random_inputs(model, seed) for seed in range(4))

    def get_next(self):
        return next(self._feeds, None)


def float_model():
    g = GraphBuilder()
    x = g.op("Relu", g.conv(g.input("x", (1, 3, 10, 14)), 8, 3, pads=[1, 0, 1, 2]))
    x = g.op("MaxPool", g.op("Add", x, g.conv(x, 8, 3, group=8, pads=[1] * 4)), kernel_shape=[2, 2], strides=[2, 2])
    x = g.op("Concat", g.op("Mul", x, g.op("Sigmoid", x)), g.op("LeakyRelu", g.conv(x, 8)), axis=1)
    x = g.op("Flatten", g.op("GlobalAveragePool", g.op("AveragePool", x, kernel_shape=[2, 2])))
    return g.model(g.dense(g.op("Gemm", x, g.weights(12, 16), g.weights(12), transB=1), 6))


def quantized_model(folder, style, activations, weights, per_channel):
    model, path = float_model(), folder / "quantized.onnx"
    quantization.quantize_static(
        model, path, _Samples(model), quantization.QuantFormat[style],
        per_channel=per_channel, activation_type=activations, weight_type=weights,
        reduce_range=style == "QOperator" and activations == UINT8,  # or onnxruntime's own sums saturate on AVX2
    )  # fmt: skip
    return onnx.load(path)


STYLES = [
    ("QDQ", INT8, INT8, True),
    ("QDQ", UINT8, UINT8, False),
    ("QOperator", UINT8, UINT8, True),
    ("QOperator", INT8, INT8, False),
]


@pytest.mark.parametrize("style", STYLES, ids=str)
def test_onnxruntimes_quantized_models_run_on_the_npu(tmp_path, style):
    graph = check(quantized_model(tmp_path, *style), tolerance=0.02).steps[0].graph
    stages = [stage for layer in graph.layers for stage in layer.stages]
    assert all(tensor.given_type for tensor in graph.tensors.values())
    assert [type(stage.weights) for stage in stages if stage.weights] == [IntegerWeights] * 5


def test_codes_pass_the_boundary_as_they_are():
    g = GraphBuilder()
    scale, zero = np.float32(0.05), np.uint8(131)
    weights = g.random.integers(0, 256, (4, 3, 3, 3)).astype(np.uint8)
    x = g.input("x", (1, 3, 6, 9), np.uint8)
    y = g.op(
        "QLinearConv",
        x,
        scale,
        zero,
        weights,
        np.float32(0.01),
        np.uint8(120),
        np.float32(0.2),
        np.uint8(100),
        pads=[1] * 4,
    )
    model = g.model(g.op("Transpose", g.op("MaxPool", y, kernel_shape=[2, 2]), perm=[0, 2, 3, 1]))
    network = check(model, feeds={"x": g.random.integers(0, 256, (1, 3, 6, 9)).astype(np.uint8)}, tolerance=0.005)
    (subgraph,) = network.steps
    assert kinds(network) == ["conv", "pool"] and subgraph.inputs[0].holds_codes and subgraph.outputs[0].holds_codes
    assert subgraph.graph.tensors["x"].given_type == NumberType("uint8", float(scale), 131)
    kept = subgraph.graph.layers[0].stages[0].weights
    assert (kept.values == weights.transpose(0, 2, 3, 1).astype(int) - 128).all() and (kept.zero_points == -8).all()


def rounded(g, x, scale, zero=0, again=None):
    codes = g.op("QuantizeLinear", x, np.float32(scale), np.int8(zero))
    return g.op("DequantizeLinear", codes, np.float32(again or scale), np.int8(zero))


def test_float_weights_behind_quantizers_become_integers():
    g = GraphBuilder()
    x = rounded(g, g.input("x", (1, 4, 5, 7)), 0.03, 9)
    padded = rounded(g, g.op("Pad", x, [0, 0, 1, 1, 0, 0, 1, 1]), 0.03, 9)
    y = rounded(
        g, g.op("Conv", padded, rounded(g, g.weights(6, 4, 3, 3), 0.02, -5), rounded(g, g.weights(6), 0.02)), 0.25
    )
    y = g.op("ConvTranspose", y, rounded(g, g.weights(6, 2, 3, 3), 0.02, 3), strides=[2, 2])
    network = check(g.model(rounded(g, y, 1.0)), tolerance=0.02)
    weights = [layer.stages[0].weights for layer in network.steps[0].graph.layers]
    assert [type(each) for each in weights if each] == [IntegerWeights] * 2 and "concat" not in kinds(network)


def test_codes_that_are_read_with_another_scale():
    g = GraphBuilder()
    check(g.model(g.op("Tanh", rounded(g, g.input("x", (1, 4, 5, 7)), 0.03, 4, again=0.01))))


def test_a_dynamically_quantized_model_runs_on_the_npu(tmp_path):
    quantization.quantize_dynamic(float_model(), tmp_path / "dynamic.onnx", weight_type=UINT8)
    model = onnx.load(tmp_path / "dynamic.onnx")
    network, feeds = lower(model), random_inputs(model)
    assert not network.cpu_subgraphs
    (expected,), (actual,) = run_onnxruntime(model, feeds), run_network(network, feeds)
    np.testing.assert_allclose(actual, expected, atol=0.02 * np.abs(expected).max())
