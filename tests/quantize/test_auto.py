"""The default precision gives right outputs, and says what it did for them."""

import warnings
from dataclasses import dataclass

import numpy as np
import onnx
import pytest

import mapper
import snapshot_format
from mapper.io.data import open_data
from mapper.runtime import Session
from mapper.runtime.batches import run_all
from tests.onnx_builder import GraphBuilder, random_inputs
from tests.quantize.helpers import in_onnxruntime, joined, sqnr
from tests.quantize.test_precisions import chain
from tests.random_models import random_model
from tests.small_models import A080, DIGITS, DIGITS_CALIBRATION, DIGITS_TEST


@dataclass
class Outcome:
    summary: dict
    sqnr_db: float
    warnings: list[str]

    def promoted(self, to):
        return {node for each in self.summary["promoted"] if each["to"] == to for node in each["nodes"]}


@pytest.fixture
def compiled(tmp_path):
    def compile_and_run(model, data, **options):
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            summary = mapper.compile(model, ip=A080, output=tmp_path / "s", strategy="data_parallel", **options)
        snapshot = snapshot_format.load(tmp_path / "s")
        assert snapshot.details.summary.sqnr_db == summary["sqnr_db"]
        with Session(snapshot) as session:
            found = joined(run_all(session, open_data(data, snapshot.manifest.inputs)))
        return Outcome(summary, sqnr(found, in_onnxruntime(model, data)), [str(each.message) for each in caught])

    return compile_and_run


def head(g, x):
    return g.model(g.dense(g.op("Relu", g.dense(x, 24)), 6))


def sensor_readings(g):
    """Pascals, volts and parts a million, each far from zero, which the model standardises."""
    spread = np.tile(np.float32([300, 0.02, 4e-6]), 3)
    centre = spread * np.linspace(2, 300, 9, dtype=np.float32)
    x = g.op("Div", g.op("Sub", g.input("x", (1, 9)), centre), spread)
    return head(g, x), lambda x: centre + spread * x


def decibels(g):
    energy = g.op("MatMul", g.input("x", (1, 10, 24)), np.kron(np.eye(8), np.ones((3, 1))).astype(np.float32))
    return head(g, g.op("Log", energy)), lambda x: np.square(x) * np.geomspace(1e3, 1e-6, 24, dtype=np.float32)


def local_maxima(g):
    level = g.op("Tanh", g.conv(g.input("x", (1, 2, 64)), 3))
    is_top = g.op("GreaterOrEqual", level, g.op("MaxPool", level, kernel_shape=[5], pads=[2, 2]))
    return g.model(g.op("Where", is_top, level, 0.0)), lambda x: np.sin(x[..., :1] + np.arange(64, dtype="f") / 20)


def variance_by_moments(g):
    x = g.op("Add", g.conv(g.input("x", (1, 3, 10, 10)), 4), 12.0)
    mean, mean_square = (g.op("ReduceMean", each, axes=[2, 3]) for each in (x, g.op("Mul", x, x)))
    return g.model(g.op("Sub", mean_square, g.op("Mul", mean, mean), name="difference")), lambda x: x


def fourier_features(g):
    angles = g.op("Mul", g.dense(g.op("Tanh", g.dense(g.input("x", (1, 6, 8)), 16)), 16), 400.0)
    return head(g, g.op("Cos", angles)), lambda x: x


def masked_logarithms(g):
    x = g.input("x", (1, 20))
    keep = g.op("Cast", g.op("Greater", x, 0.0), to=onnx.TensorProto.FLOAT)
    scores = g.op("Add", g.dense(x, 20), g.op("Mul", g.op("Sub", keep, 1.0), 3e4))
    return g.model(g.op("Mul", g.op("LogSoftmax", scores), keep)), lambda x: x


def fraction(g):
    x = g.op("Add", g.dense(g.input("x", (1, 5, 8)), 8), 90.0)
    return head(g, g.op("Sub", x, g.op("Floor", x))), lambda x: x


HARD = [sensor_readings, decibels, local_maxima, variance_by_moments, fourier_features, masked_logarithms, fraction]


def hard_case(build, seed=0):
    model, shape = build(GraphBuilder(seed))
    data, calibration = ({"x": shape(random_inputs(model, seed + n, n)["x"])} for n in (8, 32))
    return model, data, calibration


@pytest.mark.parametrize("build", HARD)
def test_models_that_rounding_ruins_come_out_right(compiled, build):
    model, data, calibration = hard_case(build)
    outcome = compiled(model, data, calibration=calibration)
    assert min(outcome.sqnr_db, outcome.summary["sqnr_db"]) > 22
    assert outcome.promoted("cpu") <= {node["name"] for node in outcome.summary["cpu_nodes"] if node["reason"]}


def test_only_what_bf16_ruins_goes_to_the_cpu_and_verify_still_compares_layers(compiled, cli):
    model, data, calibration = hard_case(variance_by_moments)
    outcome = compiled(model, data, calibration=calibration)
    assert "difference" in outcome.promoted("cpu")
    assert outcome.summary["macs_npu"] == outcome.summary["macs_total"]
    assert any("BF16 is too coarse" in node["reason"] for node in outcome.summary["cpu_nodes"])
    assert ["the CPU runs" in each for each in outcome.warnings] == [True]
    onnx.save(model, "model.onnx")
    np.savez("data.npz", **data)
    assert cli("verify", "s", "--model", "model.onnx", "--inputs", "data.npz", "--json").json["accuracy"]["layers"]


@pytest.mark.parametrize("precision", ["int8", "bf16", "mixed"])
def test_a_precision_that_is_asked_for_is_kept_and_a_poor_result_warns(compiled, precision):
    model, data, calibration = hard_case(fourier_features)
    outcome = compiled(model, data, calibration=calibration, precision=precision)
    assert outcome.summary["cpu_nodes"] == []
    assert outcome.summary["sqnr_db"] == pytest.approx(outcome.sqnr_db, abs=3)
    assert any("--precision auto" in each for each in outcome.warnings)
    assert "not to be trusted" in outcome.summary["notices"][0]


def test_few_layers_are_promoted_and_none_where_int8_is_enough(compiled):
    data, calibration = random_inputs(chain(), 1, executions=8), random_inputs(chain(), 0, executions=32)
    outcome = compiled(chain(), data, calibration=calibration)
    assert {"third"} <= outcome.promoted("bf16") <= {"second", "third"}
    assert outcome.sqnr_db > 24
    assert outcome.summary["held_out_executions"] == 8
    assert outcome.warnings == []
    assert compiled(chain(), data, calibration=calibration, min_sqnr=5).summary["promoted"] == []


def test_held_out_executions_set_no_scale(compiled):
    """Each execution reaches far along a direction of its own, which no other shows."""
    g = GraphBuilder()
    model = g.model(g.dense(g.input("x", (1, 12)), 4))
    calibration = {"x": np.diag(np.float32([1, 5, 1, 1, -5, 1] * 2))}
    assert compiled(model, calibration, calibration=calibration, precision="int8").summary["sqnr_db"] > 30
    assert compiled(model, calibration, calibration=calibration).promoted("bf16")


@pytest.mark.parametrize(("distinct", "copies"), [(1, 1), (1, 32), (4, 1)])
def test_too_little_data_gives_bf16(compiled, distinct, copies):
    g = GraphBuilder()
    model = head(g, g.input("x", (1, 16)))
    calibration = {"x": np.tile(random_inputs(model, 0, distinct)["x"], (copies, 1))}
    outcome = compiled(model, random_inputs(model, 1, 8), calibration=calibration)
    assert outcome.sqnr_db > 40
    assert ["too few distinct" in each for each in outcome.warnings] == [True]


def test_many_wild_samples_do_not_hide_the_loss_in_the_others(compiled):
    g = GraphBuilder()
    model = head(g, g.input("x", (1, 16)))
    calibration = random_inputs(model, 0, 32)
    calibration["x"][::7, 3] = 1e4
    assert compiled(model, random_inputs(model, 1, 8), calibration=calibration).sqnr_db > 24


def masked(last, seed=0, **attributes):
    g = GraphBuilder(seed)
    barred = g.op("Mul", g.op("Sub", 1.0, g.input("keep", (1, 8, 1))), -1e9)
    model = g.model(g.op(last, g.op("Add", g.dense(g.input("x", (1, 8, 16)), 16), barred), **attributes))
    keep = {n: np.float32(np.arange(8) <= np.arange(n)[:, None] % 7)[..., None] for n in (8, 32)}
    return model, *(random_inputs(model, n, n) | {"keep": keep[n]} for n in keep)


@pytest.mark.parametrize("last", ["ReduceMax", "ReduceLogSumExp"])
def test_a_huge_mask_does_not_swamp_what_it_is_added_to(compiled, last):
    model, data, calibration = masked(last, axes=[1])
    assert compiled(model, data, calibration=calibration).sqnr_db > 24


def test_masked_logits_are_judged_by_those_that_are_not_masked(compiled, cli):
    model, data, calibration = masked("Identity")
    compiled(model, data, calibration=calibration)
    np.savez("data.npz", **data)
    for seed, status in ((0, 0), (1, 1)):
        onnx.save(masked("Identity", seed)[0], "model.onnx")
        cli("verify", "s", "--model", "model.onnx", "--inputs", "data.npz", status=status)


def rounded_down():
    g = GraphBuilder()
    model = g.model(g.op("Cast", g.dense(g.input("x", (1, 40, 8)), 8), to=onnx.TensorProto.INT32))
    return model, random_inputs(model, 1, 8), random_inputs(model, 0, 32)


def test_the_integer_outputs_of_a_light_model_are_measured_too(compiled):
    model, data, calibration = rounded_down()
    assert compiled(model, data, calibration=calibration).sqnr_db > 22


def test_a_heavy_model_keeps_its_macs_on_the_npu_and_warns_of_flipped_decisions(compiled, monkeypatch):
    monkeypatch.setattr("mapper.quantize.budget.LIGHT_MACS", 0)
    model, data, calibration = rounded_down()
    outcome = compiled(model, data, calibration=calibration)
    assert outcome.summary["promoted"] == []
    assert ["changes some of the decisions" in each for each in outcome.warnings] == [outcome.sqnr_db < 20] == [True]


def test_without_data_it_is_bf16_and_right_on_inputs_unlike_noise(compiled):
    g = GraphBuilder()
    model = g.model(g.conv(g.op("Relu", g.conv(g.input("x", (1, 3, 8, 8)), 8)), 4))
    data = {"x": 255 * np.abs(random_inputs(model)["x"])}
    outcome = compiled(model, data)
    assert outcome.sqnr_db > 35 > 10 > compiled(model, data, precision="int8").sqnr_db
    assert (outcome.summary["calibration"], outcome.summary["sqnr_db"], outcome.warnings) == ("none", None, [])
    (notice,) = outcome.summary["notices"]
    assert "--calibration" in notice


@pytest.mark.parametrize("build", [fourier_features, fraction, variance_by_moments])
def test_without_data_it_warns_where_even_noise_shows_bf16_too_coarse(compiled, build):
    model, data, _ = hard_case(build)
    outcome = compiled(model, data)
    assert outcome.sqnr_db < 20
    assert ["too coarse" in each for each in outcome.warnings] == [True]


@pytest.mark.parametrize("seed", range(6))
def test_the_measured_sqnr_is_the_emulators(compiled, seed):
    model = random_model(seed)
    data = random_inputs(model, seed, executions=8)
    outcome = compiled(model, data, calibration=data, precision="int8")
    assert outcome.summary["sqnr_db"] <= outcome.sqnr_db + 1


@pytest.mark.parametrize("precision", ["auto", "int8"])
@pytest.mark.parametrize(("sample", "value"), [(0, 1e4), (7, -1e4), (20, 30), (3, np.inf)])
def test_one_wild_value_in_the_calibration_data_does_no_harm(compiled, precision, sample, value):
    ((name, images),) = np.load(DIGITS_CALIBRATION).items()
    images[sample, 0, 3, 4] = value
    data = {name: np.load(DIGITS_TEST)[name][:20]}
    outcome = compiled(onnx.load(DIGITS), data, calibration={name: images}, precision=precision)
    assert outcome.sqnr_db > 38
    assert outcome.summary["promoted"] == []
    assert [f"sample {sample} " in each for each in outcome.warnings] == [True]


def test_nan_that_a_mask_hides_is_no_reason_to_refuse_the_data(compiled):
    g = GraphBuilder()
    x = g.input("x", (1, 1, 6, 6))
    model = g.model(g.op("Where", g.op("Greater", x, 0.0), g.conv(g.op("Log", x), 4), 0.0))
    data = random_inputs(model, executions=8)
    assert compiled(model, data, calibration=data).sqnr_db > 30


def unlike_columns():
    g, units = GraphBuilder(), np.geomspace(1e-4, 1e4, 12, dtype=np.float32)
    model = head(g, g.op("MatMul", g.input("x", (1, 12)), g.weights(12, 16) / units[:, None]))
    return model, *({"x": random_inputs(model, n, n)["x"] * units} for n in (8, 64))


def test_columns_of_unlike_units_run_in_int8_even_with_a_wild_value_in_the_smallest(compiled):
    model, data, calibration = unlike_columns()
    calibration["x"][5, 0] = 1.0
    outcome = compiled(model, data, calibration=calibration, precision="int8")
    assert outcome.sqnr_db > 28
    assert ["sample 5 " in each for each in outcome.warnings] == [True]


def test_rare_features_and_loud_minorities_are_no_outliers(compiled):
    g = GraphBuilder()
    model = head(g, g.input("x", (1, 8)))
    rows = random_inputs(model, executions=40)["x"]
    rows[::5, :7] *= 100
    rows[:, 7] = np.arange(40) == 3
    assert compiled(model, {"x": rows}, calibration={"x": rows}).warnings == []
