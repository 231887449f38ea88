"""What feeds a sum of durations or a phase is computed exactly, and nothing else leaves the NPU for it."""

import numpy as np
import pytest
from onnx import TensorProto

import mapper
from tests.frontend.lowering.harness import check, cpu_reasons
from tests.onnx_builder import GraphBuilder, random_inputs, run_onnxruntime


def quantized_dense(g, x):
    codes = g.random.integers(-60, 60, (8, 1)).astype(np.int8)
    return g.op("DynamicQuantizeMatMul", x, codes, 0.01, domain="com.microsoft")


def frames(g, durations):
    length = g.op("Cast", g.op("ReduceSum", durations, keepdims=0), to=TensorProto.INT64)
    return g.op("Cast", g.op("Range", 0, length, 1), to=TensorProto.FLOAT)


@pytest.mark.parametrize("rounding", ["Ceil", "Round"])
@pytest.mark.parametrize("predict", [lambda g, x: g.dense(x, 1), quantized_dense])
def test_predicted_durations_give_onnxruntimes_length(rounding, predict):
    g = GraphBuilder()
    x = g.input("x", (1, 50, 8))
    voice = g.dense(x, 4)
    durations = g.op(rounding, g.op("Mul", g.op("Exp", predict(g, x)), 30.0))
    network = check(g.model(frames(g, durations), voice), on_npu=False)
    assert network.macs_npu == 50 * 8 * 4
    assert any("rounded durations" in reason for reason in cpu_reasons(network).values())


def test_such_a_model_keeps_all_its_dynamic_scales():
    g = GraphBuilder()
    x = g.input("x", (1, 50, 8))
    voice = quantized_dense(g, g.dense(x, 8))
    check(g.model(frames(g, g.op("Ceil", g.op("Exp", quantized_dense(g, x)))), voice), on_npu=False, tolerance=0)


def test_a_count_of_detections_leaves_the_network_on_the_npu():
    g = GraphBuilder()
    found = g.op("Cast", g.op("Greater", g.dense(g.input("x", (1, 50, 8)), 1), 0.0), to=TensorProto.FLOAT)
    network = check(g.model(frames(g, found)), on_npu=False)
    assert network.macs_npu == network.macs_total


def test_a_predicted_pitch_keeps_its_phase_under_default_settings(tmp_path):
    g = GraphBuilder()
    pitch = g.op("Add", g.conv(g.input("x", (1, 3, 400)), 2), 9.0)
    model = g.model(g.conv(g.op("Sin", g.op("Mul", g.op("CumSum", pitch, 2), 0.7)), 4))
    feeds = random_inputs(model)
    assert mapper.compile(model, output=tmp_path / "snapshot", strategy="data_parallel")["npu_subgraphs"] == 1
    (actual,), (expected,) = mapper.Runner(tmp_path / "snapshot")([feeds["x"]]), run_onnxruntime(model, feeds)
    np.testing.assert_allclose(actual, expected, atol=0.03 * np.abs(expected).max())
