"""Lowered models through mapper.compile and mapper.Runner, against onnxruntime."""

import runpy
from collections import Counter
from pathlib import Path

import numpy as np
import pytest

import mapper
from tests.frontend.lowering import sampling_models
from tests.frontend.lowering.test_quantized import STYLES, quantized_model
from tests.frontend.lowering.test_random_models import layout_model
from tests.frontend.lowering.test_recurrent import cell_model
from tests.frontend.lowering.window_models import FAMILIES, draws
from tests.frontend.onnx.test_batch import APART, MIXED
from tests.ir.test_fusion import MASKS, masked_model
from tests.onnx_builder import GraphBuilder, random_inputs, run_onnxruntime
from tests.random_models import random_model
from tests.small_models import A080

SCRIPTS = Path(__file__).parents[3] / "scripts"


def worst_sqnr_db(model, folder, feeds=None, precision="bf16", calibration=None):
    feeds = feeds or random_inputs(model)
    data = {"calibration": calibration} if calibration else {}
    summary = mapper.compile(
        model, ip=A080, output=folder / "snapshot", precision=precision, strategy="tensor_parallel", **data
    )
    assert summary["macs_npu"] == summary["macs_total"]
    outputs = mapper.Runner(folder / "snapshot", own_device=True)(list(feeds.values()))
    ratios = []
    for actual, expected in zip(outputs, run_onnxruntime(model, feeds), strict=True):
        assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype) and np.isfinite(actual).all()
        signal, noise = (
            float(np.square(each, dtype=np.float64).sum()) + 1e-30 for each in (expected, actual - expected)
        )
        ratios.append(10 * np.log10(signal / noise) if expected.any() or actual.any() else np.inf)
    return min(ratios)


@pytest.mark.parametrize("family", FAMILIES)
def test_windows_pads_and_resizes(tmp_path, family):
    for model in draws(family, 3):
        assert worst_sqnr_db(model, tmp_path) > 35, model.graph.name


@pytest.mark.parametrize("make", [random_model, layout_model])
def test_random_models(tmp_path, make):
    for seed in range(5):
        assert worst_sqnr_db(make(seed), tmp_path) > 25, seed


@pytest.mark.parametrize(("style", "fill"), MASKS)
@pytest.mark.parametrize(("precision", "least_db"), [("bf16", 30), ("int8", 15)])
def test_masks(tmp_path, style, fill, precision, least_db):
    """The calibration data masks nothing, and the mask must hold all the same."""
    model, feeds = masked_model(style, fill)
    calibration = random_inputs(model, executions=8) | {"mask": np.ones((8, 7), np.int64)}
    assert worst_sqnr_db(model, tmp_path, feeds, precision, calibration if precision == "int8" else None) > least_db


def test_a_row_wholly_masked_by_float32s_least_value_is_not_nan(tmp_path):
    model, feeds = masked_model("added", float(np.finfo(np.float32).min))
    assert worst_sqnr_db(model, tmp_path, feeds | {"mask": np.zeros((1, 7), np.int64)}) > 30


@pytest.mark.parametrize("style", STYLES, ids=str)
def test_quantized_models_need_no_calibration(tmp_path, style):
    assert worst_sqnr_db(quantized_model(tmp_path, *style), tmp_path, precision="int8") > 30


@pytest.mark.parametrize("tail", [APART["class token"], MIXED["mean"], MIXED["similarity"]])
def test_a_fixed_batch(tmp_path, tail):
    g = GraphBuilder()
    assert worst_sqnr_db(g.model(tail(g, g.conv(g.input("x", (3, 2, 5, 6)), 4, 3, pads=[1] * 4))), tmp_path) > 35


def test_the_node_tests_of_the_npus_operators():
    """Every third, for time. The script itself runs them all."""
    script = runpy.run_path(str(SCRIPTS / "node_tests.py"))
    cases = list(script["cases"](only_of_the_npu=True))[::3]
    results = {case.name: script["run_case"](case) for case in cases}
    assert {name: result for name, result in results.items() if result[0] not in ("npu", "cpu", "rounded")} == {}
    floats = Counter(results[case.name][0] for case in cases if case.is_float)
    assert floats.total() > 100 and floats["npu"] >= 0.8 * floats.total()


def test_the_page_of_operators_is_current():
    script = runpy.run_path(str(SCRIPTS / "operator_table.py"))
    assert script["PAGE"].read_text(encoding="utf-8") == script["page"](), "run scripts/operator_table.py"


@pytest.mark.parametrize(
    ("kind", "steps", "precision"), [("LSTM", 300, "bf16"), ("GRU", 6, "int8"), ("LSTM", 3, "int8")]
)
def test_recurrent_cells(tmp_path, kind, steps, precision):
    given = {"bias": "constant", "hidden": "input", "lengths": "input" if steps < 256 else "constant"}
    model, feeds = cell_model(kind, steps, 12, 3, given=given, outputs=(True, True), seed=1, direction="bidirectional")
    calibration = random_inputs(model, executions=32) | {"lengths": np.arange(96, dtype=np.int32) % (steps + 1)}
    feeds = {value.name: feeds[value.name] for value in model.graph.input}
    assert worst_sqnr_db(model, tmp_path, feeds, precision, calibration if precision == "int8" else None) > 20


@pytest.mark.parametrize("family", sampling_models.FAMILIES, ids=lambda family: family.__name__)
def test_operators_that_are_lowered_through_others(tmp_path, family):
    assert worst_sqnr_db(sampling_models.draw(family, 2), tmp_path) > 30
