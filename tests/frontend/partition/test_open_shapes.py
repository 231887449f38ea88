"""Shapes that depend on the data, negative axes and operators that couple a batch: right results, never a traceback."""

import math

import numpy as np
import pytest
from onnx import TensorProto

import mapper
from tests.awkward_models import random_awkward_model
from tests.frontend.lowering.harness import check, cpu_reasons
from tests.onnx_builder import GraphBuilder, random_inputs, run_onnxruntime


def check_awkward(seed):
    model, feeds = random_awkward_model(seed)
    network = check(model, feeds=feeds, on_npu=False, tolerance=1e-3)
    for value, expected in zip(network.outputs, run_onnxruntime(model, feeds), strict=True):
        cuts = network.model_batch // network.samples_per_execution
        assert value.shape is None or math.prod(value.shape) * cuts == expected.size
    return network


def test_random_awkward_models_match_onnxruntime():
    networks = [check_awkward(seed) for seed in range(80)]
    assert sum(any(value.shape is None for value in each.outputs) for each in networks) > 10
    assert sum(each.samples_per_execution > 1 for each in networks) > 10
    assert sum(each.samples_per_execution < each.model_batch for each in networks) > 2


def picked_rows(g, width=6):
    """As many rows as the data says."""
    rows = g.dense(g.input("x", (1, 9, 5)), width)
    return g.op("GatherND", rows, g.op("Transpose", g.op("NonZero", g.op("Relu", g.input("keep", (1, 9))))))


def without_rank(g, x):
    return g.op("Squeeze", g.op("Unsqueeze", x, [0]))


def elements_along_a_negative_axis(g):
    rows = without_rank(g, picked_rows(g))
    return g.op("GatherElements", rows, g.op("ArgMin", rows, axis=-1), axis=-1)


def spectra_of_rows(g):
    """The rank shows only at run time, or onnxruntime would refuse it."""
    signals = picked_rows(g, 16)
    shape = g.op("Compress", g.op("Shape", signals), g.op("Greater", g.op("Shape", signals), 0))
    return g.op("STFT", g.op("Reshape", signals, shape), 4, np.hanning(8).astype(np.float32), 8)


def dynamically_quantized_conv(g):
    codes, scale, zero_point = g.op("DynamicQuantizeLinear", g.op("Unsqueeze", picked_rows(g), [1]), outputs=3)
    sums = g.op("ConvInteger", codes, g.random.integers(0, 9, (2, 1, 3)).astype(np.uint8), zero_point)
    scales = g.op("Mul", scale, 0.1)
    bias = g.op("Cast", g.op("Floor", g.op("Div", g.weights(2), scales)), to=TensorProto.INT32)
    return g.op("Mul", g.op("Cast", g.op("Add", sums, g.op("Reshape", bias, [1, -1, 1])), to=1), scales)


@pytest.mark.parametrize("tail", [elements_along_a_negative_axis, spectra_of_rows, dynamically_quantized_conv])
def test_a_shape_that_depends_on_the_data_falls_back_with_a_reason(tail):
    g = GraphBuilder()
    result = tail(g)
    network = check(g.model(result), on_npu=False)
    assert network.macs_npu > 0 and g.nodes[-1].name in cpu_reasons(network)


def test_an_stft_of_rows_whose_shape_is_open_only_in_the_file():
    g = GraphBuilder()
    model = g.model(g.op("STFT", g.op("Squeeze", g.input("x", (2, 1, "T"))), 4, np.hanning(8).astype(np.float32), 8))
    check(model, on_npu=False, feeds={"x": g.weights(2, 1, 20)}, input_shapes={"x": (2, 1, 20)})


def test_the_npu_resumes_once_the_shape_is_fixed_again():
    g = GraphBuilder()
    mean = g.op("ReduceMean", g.op("Gelu", picked_rows(g), domain="com.microsoft"), axes=[0])
    result = g.op("MatMul", g.op("Reshape", mean, [1, 6]), g.weights(6, 3))
    assert len(check(g.model(result), on_npu=False).npu_subgraphs) == 2


def test_an_unknown_rank_is_not_taken_for_a_scalar():
    g = GraphBuilder(opset=23)
    heads = g.op("Unsqueeze", without_rank(g, picked_rows(g)), [0, 1])
    g.op("Attention", heads, heads, heads, outputs=["y", "", "", "scores"])
    model = g.model("y", "scores")
    model.graph.output[1].type.tensor_type.ClearField("shape")
    assert check(model, on_npu=False).outputs[1].shape is None


def sum_over_the_batch(g):
    return g.op("Gemm", g.op("Transpose", g.input("x", (3, 8))), g.weights(3, 5), g.weights(5))


@pytest.mark.parametrize("tail", [elements_along_a_negative_axis, sum_over_the_batch])
def test_such_models_compile_and_run(tail, tmp_path):
    g = GraphBuilder()
    model = g.model(tail(g))
    feeds = random_inputs(model)
    mapper.compile(model, output=tmp_path / "snapshot", strategy="data_parallel")
    (actual,), (expected,) = mapper.Runner(tmp_path / "snapshot")(list(feeds.values())), run_onnxruntime(model, feeds)
    np.testing.assert_allclose(actual, expected, atol=0.03 * np.abs(expected).max())
