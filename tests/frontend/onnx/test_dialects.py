"""Models as onnxruntime's optimiser and AMD's Quark save them, and 8-bit floats."""

import ml_dtypes
import numpy as np
import onnx
import onnxruntime
import pytest

import mapper
from mapper.frontend import load_model, read_model
from mapper.frontend.partition import build_network, dropped_scales_warning
from mapper.progress import MapperWarning
from tests.frontend.lowering.harness import check, cpu_reasons, lower, run_network
from tests.onnx_builder import GraphBuilder, random_inputs, run_onnxruntime
from tests.small_models import A080

PADS = {"pads": [1] * 4}


def optimised(model, folder):
    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath, options.log_severity_level = str(folder / "optimised.onnx"), 3
    onnxruntime.InferenceSession(model.SerializeToString(), options, providers=["CPUExecutionProvider"])
    return onnx.load(options.optimized_model_filepath)


def residual(g, x):
    a = g.op("Relu", g.conv(x, 20, 3, **PADS))
    b = g.op("Relu", g.op("Add", g.conv(g.op("Clip", g.conv(a, 20, 3, group=20, **PADS), 0.0, 6.0), 20), a))
    return g.conv(g.op("AveragePool", b, kernel_shape=[2, 2]), 10)


def gated(g, x):
    a = g.conv(x, 24, 3)
    gate = g.op("Sigmoid", g.conv(g.op("Relu", g.conv(g.op("GlobalAveragePool", a), 16)), 24))
    return g.conv(g.op("HardSwish", g.conv(g.op("Add", g.op("Mul", a, gate), gate), 36)), 5)


def joined(g, x):
    a = g.op("LeakyRelu", g.conv(x, 32, 3, **PADS))
    b = g.op("Resize", g.conv(g.op("MaxPool", a, kernel_shape=[2, 2], strides=[2, 2]), 32, group=2), "", [1.0, 1, 2, 2])
    return g.op("Transpose", g.conv(g.op("Concat", a, b, axis=1), 7), perm=[0, 2, 3, 1])


def channels_last(g, _):
    x = g.op("Transpose", g.input("nhwc", (1, 6, 6, 20)), perm=[0, 3, 1, 2])
    return g.conv(g.op("Resize", g.conv(x, 16, 3), "", [1.0, 1, 2, 3], mode="linear"), 16)


@pytest.mark.parametrize("make", [residual, gated, joined, channels_last])
def test_an_optimised_model_has_the_results_and_macs_of_its_original(tmp_path, make):
    g = GraphBuilder()
    original = g.model(make(g, g.input("x", (1, 3, 8, 8))))
    assert check(optimised(original, tmp_path)).macs_npu == lower(original).macs_total


def rounded(g, x, scale, zero_point, kinds=("QuantizeLinear", "DequantizeLinear"), **attributes):
    for kind in kinds:
        x = g.op(kind, x, scale, zero_point, **attributes)
    return x


def test_an_optimised_quantized_model_stays_in_one_subgraph(tmp_path):
    g = GraphBuilder()
    x = rounded(g, g.input("x", (1, 4, 8, 8)), 0.03, np.uint8(128))
    for kind, attributes in (("MaxPool", {"kernel_shape": [2, 2]}), ("GlobalAveragePool", {})):
        weights = g.op("DequantizeLinear", g.random.integers(-60, 60, (4, 4, 3, 3)).astype(np.int8), 0.004, np.int8(0))
        x = rounded(
            g, g.op(kind, rounded(g, g.op("Conv", x, weights), 0.03, np.uint8(128)), **attributes), 0.03, np.uint8(128)
        )
    check(optimised(g.model(x), tmp_path), tolerance=0.03)


def warning_of(model):
    loaded = load_model(model)
    return dropped_scales_warning(loaded, build_network(loaded))


@pytest.mark.parametrize("dtype", [ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2, ml_dtypes.float8_e4m3fnuz])
@pytest.mark.parametrize("by_channel", [False, True])
def test_8_bit_floats_keep_their_weights_and_their_range(dtype, by_channel):
    g, most = GraphBuilder(opset=21), float(ml_dtypes.finfo(dtype).max)
    scale = np.float32([0.5, 1, 2, 1] if by_channel else 1) / np.float32(most)
    zero = np.zeros(scale.shape, dtype)
    x = rounded(g, g.input("x", (1, 4, 5, 5)), scale, zero)
    model = g.model(g.op("Conv", x, rounded(g, g.weights(4, 4, 3, 3), scale, zero, axis=0)))
    # Signs times 4 lie past the range, whose ends the rounding keeps exactly.
    check(model, feeds={"x": 4 * np.sign(random_inputs(model)["x"])})
    assert "8-bit floats ('dequantizelinear1', 'dequantizelinear3')" in warning_of(model)


def quark_model(zero_point, scale=1.0, domain="com.amd.quark", prefix="Extended"):
    """With the same model in float."""
    models = []
    for kinds in ((f"{prefix}QuantizeLinear", f"{prefix}DequantizeLinear"), ()):
        g = GraphBuilder()
        x = g.input("x", (1, 4, 6, 6))
        for _ in range(2):
            operands = (
                rounded(g, each, scale, zero_point, kinds, domain=domain) for each in (x, g.weights(4, 4, 3, 3))
            )
            x = g.op("Conv", *operands)
        models.append(g.model(x))
    return models


@pytest.mark.parametrize(
    ("zero_point", "scale", "names"),
    [
        (np.zeros((), ml_dtypes.bfloat16), 1.0, ()),
        (np.zeros((), ml_dtypes.bfloat16), 0.3, ("com.vai.quantize", "Vitis")),
        (np.zeros((), np.float16), 1.0, ()),
        (np.int16(5), 0.001, ()),
        (np.int32(0), 1e-7, ()),
    ],
)
def test_quarks_operators_become_standard_ones(zero_point, scale, names):
    model, original = quark_model(zero_point, scale, *names)
    network, feeds = lower(model), random_inputs(model)
    assert not cpu_reasons(network)
    (expected,) = run_onnxruntime(original, feeds)
    for (actual,) in (run_network(network, feeds), run_onnxruntime(read_model(model), feeds)):
        np.testing.assert_allclose(actual, expected, atol=0.01 * np.abs(expected).max())


def test_only_dropped_scales_are_warned_of(tmp_path):
    g = GraphBuilder()
    weights = g.op("DequantizeLinear", np.ones((4, 4, 3, 3), np.int8), 0.1, np.int8(0))
    x = g.input("x", (1, 4, 5, 5))
    kept = g.model(g.op("Conv", rounded(g, x, 0.03, np.int8(0)), weights))
    assert warning_of(kept) is None
    assert warning_of(quark_model(np.zeros((), ml_dtypes.bfloat16))[0]) is None
    with pytest.warns(MapperWarning, match=r"scales are dropped for integer weights .*\('alone'\)"):
        model = g.model(g.op("Conv", x, weights, name="alone"))
        mapper.compile(model, ip=A080, output=tmp_path / "s", precision="bf16", strategy="data_parallel")


@pytest.mark.parametrize("dtype", [ml_dtypes.int4, np.int8])
def test_block_scales_that_cannot_stay_packed_are_warned_of(dtype):
    g = GraphBuilder(opset=21)
    weights = g.op("DequantizeLinear", np.ones((4, 32, 1, 1), dtype), g.weights(4, 2, 1, 1), axis=1, block_size=16)
    assert "('blocked')" in warning_of(g.model(g.op("Conv", g.input("x", (1, 32, 2, 2)), weights, name="blocked")))
    stack = g.op("Reshape", weights, [32, 2, 2])
    assert "('stacked')" in warning_of(g.model(g.op("MatMul", "x", stack, name="stacked")))
    flat = g.op("Transpose", g.op("Flatten", weights))
    assert "('flat')" in warning_of(
        g.model(g.op("MatMul", g.op("ReduceMean", "x", [2, 3], keepdims=0), flat, name="flat"))
    )


@pytest.mark.parametrize("dtype", [ml_dtypes.int4, ml_dtypes.uint4])
def test_weights_that_the_model_rounds_to_4_bits_stay_packed(dtype):
    g = GraphBuilder(opset=21)
    scales, zero_points = 0.1 + np.abs(g.weights(3, 8, scale=0.1)), g.random.integers(0, 8, (3, 8)).astype(dtype)
    codes = g.op("QuantizeLinear", g.weights(40, 8, scale=1.0), scales, zero_points, axis=0, block_size=16)
    weights = g.op("DequantizeLinear", codes, scales, zero_points, axis=0, block_size=16)
    model = g.model(g.op("MatMul", g.input("x", (1, 40)), weights))
    check(model)
    assert [node.input(1).blocks.bits for node in load_model(model).nodes] == [4]
    assert warning_of(model) is None


def test_a_dynamically_quantized_lstm_runs_on_the_npu():
    g = GraphBuilder()
    codes = [g.random.integers(-60, 60, (2, size, 16)).astype(np.int8) for size in (5, 4)]
    scales = [np.float32([0.004, 0.006]), np.zeros(2, np.int8)] * 2
    attributes = {"hidden_size": 4, "direction": "bidirectional", "domain": "com.microsoft"}
    y = g.op("DynamicQuantizeLSTM", g.input("x", (6, 1, 5)), *codes, *[""] * 5, *scales, **attributes)
    check(g.model(y), tolerance=0.03)
    assert "dynamic quantization" in warning_of(g.model(y))


@pytest.mark.parametrize("turned", [0, 1])
def test_a_fused_matmul_may_have_its_batch_in_the_middle(turned):
    g = GraphBuilder()
    first, second = g.input("a", (4, 2, 3) if turned else (3, 2, 4)), g.input("b", (4, 2, 5))
    check(
        g.model(g.op("FusedMatMul", first, second, transA=turned, transBatchA=1, transBatchB=1, domain="com.microsoft"))
    )
