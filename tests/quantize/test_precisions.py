import math

import numpy as np
import onnx
import pytest

from mapper.errors import MapperError
from mapper.quantize import QuantizeSettings, export_qdq, parallel, shortfall
from mapper.quantize.mixed.selection import layers_of
from mapper.quantize.structure import graphs_of
from snapshot_format.numbers import NumberType
from tests.io.test_arrays import Warnings
from tests.onnx_builder import GraphBuilder, random_inputs
from tests.quantize.helpers import conv_arithmetic, emulated, evaluated, in_onnxruntime, lowered, quantized, sqnr
from tests.random_models import random_cnn, random_model
from tests.small_models import DIGITS, DIGITS_CALIBRATION, DIGITS_GOLD, DIGITS_TEST


def chain():
    """Five convolutions. The third takes a small difference of large inputs, which 8 bits blur."""
    g = GraphBuilder()
    x = g.op("Relu", g.conv(g.input("x", (1, 4, 8, 10)), 8, name="first"))
    common = g.weights(8, 8, 1, 1)
    pairs = g.op("Conv", x, np.concatenate([common + g.weights(8, 8, 1, 1, scale=0.1), common]), name="second")
    x = g.op("Conv", pairs, np.hstack([np.eye(8), -np.eye(8)]).astype(np.float32)[..., None, None], name="third")
    x = g.conv(g.op("Relu", g.conv(x, 8, bias=False, name="fourth")), 8, bias=False, name="fifth")
    return g.model(g.op("Softmax", x, axis=1, name="tail"), x)


def in_bf16(result):
    return {name for name, arithmetic in conv_arithmetic(result.network).items() if arithmetic == "float"}


@pytest.fixture(scope="module")
def calibration():
    return random_inputs(chain(), 0, executions=16)


def test_digits_loses_at_most_half_a_point_in_int8(tmp_path):
    labels = np.loadtxt(DIGITS_GOLD, dtype=int)
    (found,) = emulated(DIGITS, tmp_path, DIGITS_TEST, calibration=DIGITS_CALIBRATION, batch=5)
    (exact,) = evaluated(lowered(onnx.load(DIGITS)), DIGITS_TEST)
    ours, theirs = (np.mean(each.argmax(axis=-1).ravel() == labels) for each in (found, exact))
    assert theirs > 0.98
    assert ours >= theirs - 0.005


def test_mixed_moves_the_sensitive_layers_and_no_others(calibration, tmp_path):
    result = quantized(chain(), calibration, precision="mixed", min_sqnr_db=24)
    assert "third" in in_bf16(result)
    assert in_bf16(result) <= {"second", "third"}
    assert result.mixed.int8_sqnr_db < 20 < 24 <= result.mixed.sqnr_db
    data = random_inputs(chain(), 1, executions=4)
    found = emulated(chain(), tmp_path, data, calibration=calibration, precision="mixed", min_sqnr=24)
    assert sqnr(found, in_onnxruntime(chain(), data)) > 24


def test_mixed_stays_in_int8_where_that_is_enough(calibration):
    result = quantized(chain(), calibration, precision="mixed", min_sqnr_db=5)
    assert result.mixed.bf16_layers == ()
    assert result.mixed.reached


def test_mixed_says_when_it_cannot_reach_the_target(calibration):
    result = quantized(chain(), calibration, precision="mixed", min_sqnr_db=90)
    assert not result.mixed.reached
    assert result.mixed.sqnr_db > result.mixed.int8_sqnr_db + 6
    assert "under 90 dB" in shortfall(result, QuantizeSettings("mixed", min_sqnr_db=90))


def test_mixed_judges_the_logits_behind_a_label(calibration):
    model = chain()
    model.graph.node.append(onnx.helper.make_node("ArgMax", [model.graph.output[1].name], ["label"], axis=1))
    del model.graph.output[:]
    model.graph.output.append(onnx.helper.make_tensor_value_info("label", onnx.TensorProto.INT64, (1, 1, 8, 10)))
    assert "third" in in_bf16(quantized(model, calibration, precision="mixed"))


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"bf16_layers": ("second",)}, {"second"}),
        ({"bf16_layers": ("f*th",)}, {"fourth", "fifth"}),
        ({"precision": "mixed", "mixed_selection": "before_last_conv"}, {"fifth"}),
        ({"precision": "mixed", "mixed_selection": "tail"}, set()),
        ({"precision": "mixed", "mixed_ratio": 0.05}, {"fifth"}),
        ({"precision": "mixed", "mixed_ratio": 0.3}, {"fourth", "fifth"}),
        ({"precision": "mixed", "mixed_ratio": 0.5}, {"third", "fourth", "fifth"}),
        ({"precision": "mixed", "mixed_ratio": 0.0}, set()),
        ({"precision": "bf16"}, {"first", "second", "third", "fourth", "fifth"}),
    ],
)
def test_names_and_rules_choose_the_bf16_layers(calibration, settings, expected):
    result = quantized(chain(), calibration, **settings)
    assert in_bf16(result) == expected
    if "mixed_selection" in settings:
        assert set(result.mixed.bf16_layers) == expected | {"tail"}


def test_amds_variables_choose_the_layers_and_bf16_costs_time(cli, monkeypatch):
    def compiled(precision):
        monkeypatch.setenv("VAISW_FE_PRECISION", precision)
        arguments = ("--calibration", DIGITS_CALIBRATION, "--strategy", "data_parallel", "--json")
        return cli("compile", DIGITS, *arguments).json

    int8, mixed, bf16 = map(compiled, ("INT8", "MIXED", "BF16"))
    assert mixed["mixed"]["bf16_layers"] == ["classify"]
    assert int8["l3_bytes"]["weights"] < mixed["l3_bytes"]["weights"] < bf16["l3_bytes"]["weights"]
    assert int8["latency_ms"] <= mixed["latency_ms"] < bf16["latency_ms"]


def test_an_unknown_layer_name_gets_the_nearest():
    with pytest.raises(MapperError, match="Did you mean 'second'"):
        quantized(chain(), None, bf16_layers=("secnod",))


@pytest.mark.parametrize("seed", range(4))
def test_power_of_two_scales_are_all_powers_of_two(seed):
    model = random_model(seed)
    data = random_inputs(model, 0, executions=8)
    network = quantized(model, data, power_of_two_scales=True).network
    stages = [stage for layer in layers_of(network) for stage in layer.stages]
    types = [each.type for _, graph in graphs_of(network) for each in graph.tensors.values()]
    types += [stage.result for stage in stages]
    scales = [each.scale for each in types] + [
        scale for each in stages if each.weights for scale in each.weights.scales
    ]
    assert all(math.frexp(scale)[0] == 0.5 for scale in scales)
    assert not any(each.zero_point for each in types)
    assert sqnr(evaluated(network, data), in_onnxruntime(model, data)) > 15


def partly_quantized():
    g = GraphBuilder()

    def rounded(value, scale, zero_point):
        return g.op("DequantizeLinear", g.op("QuantizeLinear", value, scale, zero_point), scale, zero_point)

    weights = g.op("DequantizeLinear", g.random.integers(-127, 128, (8, 3, 3, 3), np.int8), 0.002, np.int8(0))
    x = g.op("Conv", rounded(g.input("x", (1, 3, 8, 10)), 0.03125, np.uint8(120)), weights, pads=[1] * 4, name="given")
    x = g.conv(rounded(x, 0.0625, np.int8(-3)), 8)
    return g.model(g.conv(g.op("Tanh", x), 4, name="free"))


@pytest.mark.parametrize(("has_data", "calibration", "free"), [(False, "model", "float"), (True, "data", "integer")])
def test_a_partly_quantized_model_keeps_its_scales(has_data, calibration, free):
    model = partly_quantized()
    data = random_inputs(model, 0, executions=8)
    result = quantized(model, data if has_data else None)
    assert result.calibration == calibration
    arithmetic = conv_arithmetic(result.network)
    assert (arithmetic["given"], arithmetic["free"]) == ("integer", free)
    ((_, graph),) = graphs_of(result.network)
    assert graph.tensors[graph.inputs[0]].type == NumberType("uint8", 0.03125, 120)
    assert NumberType("int8", 0.0625, -3) in [stage.result for layer in graph.layers for stage in layer.stages]
    assert sqnr(evaluated(result.network, data), in_onnxruntime(model, data)) > 30


def test_only_synthetic_calibration_warns():
    for precision, expected in (("int8", "synthetic"), ("bf16", "none")):
        warnings = Warnings()
        assert quantized(random_cnn(0), None, warnings, precision=precision).calibration == expected
        assert ["accuracy does not" in each for each in warnings.messages] == [True] * (expected == "synthetic")


def test_the_result_does_not_depend_on_the_number_of_cores(monkeypatch):
    model, exports = random_model(2), set()
    for workers in (1, 5):
        monkeypatch.setattr(parallel, "WORKERS", workers)
        exports.add(export_qdq(quantized(model, random_inputs(model, 0, executions=40)).network).SerializeToString())
    assert len(exports) == 1
