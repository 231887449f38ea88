"""Models on which plain 8-bit quantization goes wrong in silence."""

import numpy as np
import pytest

from mapper.errors import MapperError
from mapper.ir.graph import FloatWeights
from mapper.quantize.weights.constants import fixed_point
from mapper.quantize.weights.scales import can_overflow, quantize_weights
from tests.io.test_arrays import Warnings
from tests.onnx_builder import GraphBuilder, random_inputs
from tests.quantize.helpers import conv_arithmetic, emulated, in_onnxruntime, quantized, sqnr


def calibrated_and_exact(model, folder, **options):
    data, calibration = random_inputs(model, 1, executions=3), random_inputs(model, 0, executions=16)
    return emulated(model, folder, data, calibration=calibration, **options), in_onnxruntime(model, data)


@pytest.mark.parametrize("precision", ["int8", "mixed", "bf16"])
@pytest.mark.parametrize("axis", [1, 2])
def test_scores_survive_beside_pixel_boxes(precision, axis, tmp_path):
    g = GraphBuilder()
    features = g.op("Relu", g.conv(g.input("x", (1, 3, 8, 10)), 16))
    boxes = g.op("Mul", g.op("Sigmoid", g.conv(features, 4)), 640.0)
    scores = g.op("Sigmoid", g.op("Sub", g.conv(features, 4), 4.0))
    model = g.model(g.op("Transpose", g.op("Concat", boxes, scores, axis=axis), perm=[0, 1, 3, 2]))
    (found,), (exact,) = calibrated_and_exact(model, tmp_path, precision=precision)
    for ours, theirs in zip(*(np.split(each, 2, axis=2 if axis == 1 else 4) for each in (found, exact)), strict=True):
        assert sqnr(ours, theirs) > 24


@pytest.mark.parametrize("from_inputs", [False, True])
@pytest.mark.parametrize("has_data", [True, False])
def test_the_small_part_of_a_concat_reaches_an_integer_conv(from_inputs, has_data, tmp_path):
    g = GraphBuilder()
    large, small = (g.input(name, (1, 4, 8, 10)) for name in "ab")
    if not from_inputs:
        large, small = g.conv(large, 4), g.conv(small, 4)
    both = g.op("Concat", g.op("Mul", large, 1000.0), small, axis=1)
    gains = np.repeat([0.001, 1], 4).astype(np.float32).reshape(1, 8, 1, 1)
    model = g.model(g.op("Conv", both, g.weights(8, 8, 1, 1) * gains))
    data = random_inputs(model, 1, executions=3)
    calibration = random_inputs(model, 0, executions=16) if has_data else None
    assert sqnr(emulated(model, tmp_path, data, calibration=calibration), in_onnxruntime(model, data)) > 24
    assert set(conv_arithmetic(quantized(model, calibration).network).values()) == {"integer"}


def test_unlike_rows_before_a_conv_get_a_warning_whose_cure_works(tmp_path):
    g = GraphBuilder()
    both = g.op("Concat", g.op("Mul", g.input("a", (1, 4, 8, 10)), 1e4), g.input("b", (1, 4, 8, 10)), axis=2)
    model = g.model(g.op("Tanh", g.conv(both, 8, name="reader")))
    warnings = Warnings()
    quantized(model, random_inputs(model, 0, executions=4), warnings)
    assert ["almost nothing" in each for each in warnings.messages] == [True]
    for options in ({"precision": "auto"}, {"precision": "mixed"}, {"bf16_layer": ["reader"]}):
        assert sqnr(*calibrated_and_exact(model, tmp_path, **options)) > 20


@pytest.mark.parametrize("precision", ["int8", "bf16"])
@pytest.mark.parametrize("fill", [-1e4, float(np.finfo(np.float32).min)])
def test_a_mask_works_though_calibration_never_masked_anything(fill, precision, tmp_path):
    g = GraphBuilder()
    x, mask = g.input("x", (1, 12, 16)), g.input("mask", (1, 1, 12))
    scores = g.op("MatMul", g.op("Mul", g.dense(x, 8), 0.3), g.op("Transpose", g.dense(x, 8), perm=[0, 2, 1]))
    masked = g.op("Add", scores, g.op("Mul", g.op("Sub", 1.0, mask), fill))
    model = g.model(g.op("MatMul", g.op("Softmax", masked, axis=-1), g.dense(x, 8)))
    calibration = random_inputs(model, 0, executions=32) | {"mask": np.ones((32, 1, 12), np.float32)}
    data = random_inputs(model, 1) | {"mask": np.repeat(np.float32([1, 0]), [8, 4]).reshape(1, 1, 12)}
    found = emulated(model, tmp_path, data, calibration=calibration, precision=precision)
    assert sqnr(found, in_onnxruntime(model, data)) > 22


@pytest.mark.parametrize("tiny", [1e-9, 1e-30, 0.0])
def test_a_channel_with_no_weights_to_speak_of_keeps_its_large_bias(tiny, tmp_path):
    g = GraphBuilder()
    weights = g.weights(4, 8, 3, 3, scale=0.1)
    weights[1] *= tiny
    model = g.model(g.op("Conv", g.input("x", (1, 8, 6, 7)), weights, np.float32([0, 5, 0, 0])))
    (found,), (exact,) = calibrated_and_exact(model, tmp_path)
    assert np.allclose(found[:, :, 1], 5, atol=0.05)
    assert sqnr(found, exact) > 33


def test_a_quantized_models_bias_that_fills_32_bits_stays_in_integers(tmp_path):
    g = GraphBuilder()
    x = g.op("DequantizeLinear", g.op("QuantizeLinear", g.input("x", (1, 8, 6, 7)), 2.0**-5), 2.0**-5)
    scales = np.float32([2.0**-7, 2.0**-25])
    weights = g.op("DequantizeLinear", np.full((2, 8, 1, 1), 100, np.int8), scales, axis=0)
    bias = g.op("DequantizeLinear", np.int32([0, 2**31 - 100]), scales * np.float32(2.0**-5), axis=0)
    model = g.model(g.op("Conv", x, weights, bias))
    assert set(conv_arithmetic(quantized(model, None).network).values()) == {"integer"}
    data = random_inputs(model)
    assert np.allclose(emulated(model, tmp_path, data), in_onnxruntime(model, data), rtol=2.0**-8)


def test_no_input_can_overflow_the_accumulator_of_a_very_long_sum():
    weights = quantize_weights(FloatWeights(np.ones((2, 1, 1, 100_000), np.float32), np.zeros(2)), 1.0, False)
    assert not can_overflow(weights)
    assert np.abs(weights.values.astype(np.int64)).sum(axis=(1, 2, 3)).max() * 255 < 2**31
    assert np.allclose(weights.values * weights.scales[:, None, None, None], 1, rtol=0.02)


def test_a_steep_function_of_a_wide_range_is_not_left_to_a_coarse_table(tmp_path):
    g = GraphBuilder()
    model = g.model(
        g.op("Tanh", g.op("Conv", g.input("x", (1, 1, 16, 16)), np.float32([3000, 1, 1, 1]).reshape(4, 1, 1, 1)))
    )
    (found,), (exact,) = calibrated_and_exact(model, tmp_path)
    assert sqnr(found[:, :, 1:], exact[:, :, 1:]) > 35


def test_synthetic_data_copes_with_nan_and_with_operators_that_refuse_it(tmp_path):
    g = GraphBuilder()
    rows = g.op("Gather", g.weights(1, 8), g.input("index", (1, 5), np.int64))
    model = g.model(g.dense(rows, 4), g.dense(g.op("Sqrt", g.input("x", (1, 5, 8))), 4))
    data = {"index": np.zeros((1, 5), np.int64), "x": np.abs(g.weights(1, 5, 8))}
    assert sqnr(emulated(model, tmp_path, data), in_onnxruntime(model, data)) > 20


def test_a_network_that_random_data_blows_up_still_runs_in_integers():
    g = GraphBuilder()
    x = g.input("x", (1, 4, 4, 4))
    for _ in range(6):
        x = g.op("MaxPool", g.op("Conv", x, g.weights(4, 4, 1, 1, scale=1e9)), kernel_shape=[2, 2], pads=[0, 0, 1, 1])
    assert set(conv_arithmetic(quantized(g.model(x), None).network).values()) == {"integer"}


def test_data_that_makes_a_convs_input_infinite_is_refused():
    g = GraphBuilder()
    model = g.model(g.conv(g.input("x", (1, 1, 2, 2)), 4))
    with pytest.raises(MapperError, match="infinity"):
        quantized(model, {"x": np.float32([1, 2, 3, np.inf]).reshape(1, 1, 2, 2)})


def test_fixed_point_multipliers_are_exact_to_thirty_bits():
    ratios = np.array([1e-9, 0.3, 0.5, 1 - 2.0**-40, 1.0, 12345.6])
    multipliers, shifts = fixed_point(ratios)
    assert multipliers.max() < 2**31
    assert np.allclose(multipliers / 2.0**shifts, ratios, rtol=2.0**-30, atol=0)


@pytest.mark.parametrize(("keys", "arithmetic"), [(16, "integer"), (1200, "float")])
def test_attention_over_many_keys_keeps_its_small_shares(keys, arithmetic, tmp_path):
    g = GraphBuilder()
    peaks = np.zeros((4, keys), np.float32)
    peaks[0, 0] = 12
    shares = g.op("Softmax", g.op("Add", g.input("scores", (1, 4, keys)), peaks))
    model = g.model(g.op("MatMul", shares, g.op("Sigmoid", g.input("values", (1, keys, 8)))))
    assert sqnr(*calibrated_and_exact(model, tmp_path)) > 30
    last = quantized(model, random_inputs(model, 0, executions=4)).network.steps[0].graph.layers[-1]
    assert last.stages[0].arithmetic == arithmetic


def test_the_normalisation_of_a_large_map_keeps_its_quiet_channels(tmp_path):
    g = GraphBuilder()
    gains = np.logspace(0, -3, 4, dtype=np.float32).reshape(4, 1, 1, 1)
    features = g.op("Conv", g.input("x", (1, 2, 90, 100)), g.weights(4, 2, 1, 1) * gains)
    ones = np.ones(4, np.float32)
    model = g.model(g.op("InstanceNormalization", features, ones, 0 * ones, epsilon=1e-12))
    assert sqnr(*calibrated_and_exact(model, tmp_path)) > 28
