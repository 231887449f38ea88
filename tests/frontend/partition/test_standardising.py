"""An input whose mean dwarfs its deviation is standardised before it is rounded."""

import numpy as np
import pytest

import mapper
from tests.frontend.lowering.harness import check
from tests.onnx_builder import GraphBuilder, run_onnxruntime

MEAN, DEVIATION = np.float32([0.1, 1013, 290, 5]), np.float32([1, 2, 0.5, 3])
ONES = np.ones(4, np.float32)
SPELLINGS = {
    "shift first": lambda g, x: g.op("Div", g.op("Sub", x, MEAN), DEVIATION),
    "scale first": lambda g, x: g.op("Add", -MEAN / DEVIATION, g.op("Mul", 1 / DEVIATION, x)),
    "batch norm": lambda g, x: g.op("BatchNormalization", x, ONES, 0 * ONES, MEAN, DEVIATION**2),
}


@pytest.mark.parametrize("name", SPELLINGS)
def test_the_result_is_right_with_no_data(name, tmp_path):
    g = GraphBuilder()
    model = g.model(g.dense(SPELLINGS[name](g, g.op("Flatten", g.input("x", (1, 2, 2)))), 8))
    x = (MEAN + DEVIATION * g.weights(4)).reshape(1, 2, 2)
    assert mapper.compile(model, output=tmp_path / "snapshot", strategy="data_parallel")["npu_subgraphs"] == 1
    (actual,), (expected,) = mapper.Runner(tmp_path / "snapshot")([x]), run_onnxruntime(model, {"x": x})
    np.testing.assert_allclose(actual, expected, atol=0.02 * np.abs(expected).max())


@pytest.mark.parametrize(("gain", "mean", "deviation"), [(1.0, 0.45, 0.22), (1.0, 124, 1.0), (255.0, 124, 58.0)])
def test_the_usual_scalings_of_images_stay_on_the_npu(gain, mean, deviation):
    g = GraphBuilder()
    x = g.op("Sub", g.op("Mul", g.input("x", (1, 3, 6, 9)), gain), np.full((3, 1, 1), mean, np.float32))
    check(g.model(g.conv(g.op("Div", x, deviation), 4)))


def test_a_mask_is_no_standardisation():
    g = GraphBuilder()
    mask = g.op("Mul", g.op("Sub", 1.0, g.input("mask", (1, 5))), -1e4)
    check(g.model(g.op("Softmax", g.op("Add", g.dense(g.input("x", (1, 8)), 5), mask))))
