"""Operators on codes, where onnxruntime's differ from the float ones."""

import itertools

import numpy as np
import pytest

from tests.frontend.lowering.harness import cpu_reasons, lower, run_network
from tests.onnx_builder import GraphBuilder, random_inputs, run_onnxruntime

SCALE = 0.025


def assert_same_codes(g, middle, zero_point, scale=SCALE, result_zero_point=None):
    """All but the few that lie on a tie."""
    codes = middle(g.op("QuantizeLinear", g.input("x", (1, 3, 7, 10)), SCALE, *zero_point))
    model = g.model(g.op("DequantizeLinear", codes, scale, *(result_zero_point or zero_point)))
    network, feeds = lower(model), random_inputs(model)
    assert not cpu_reasons(network)
    steps = np.abs(run_network(network, feeds)[0] - run_onnxruntime(model, feeds)[0]) / scale
    assert steps.max() < 1.01 and (steps > 0.5).mean() < 0.05


@pytest.mark.parametrize(("opset", "own", "axis"), list(itertools.product((12, 13), (12, 13), (None, 1, -2))))
def test_softmax_has_an_opset_and_a_default_axis_of_its_own(opset, own, axis):
    g, zero = GraphBuilder(opset=opset), np.uint8(0)
    attributes = {"domain": "com.microsoft", "opset": own} | ({} if axis is None else {"axis": axis})

    def softmax(x):
        return g.op("QLinearSoftmax", x, SCALE, np.uint8(120), 1 / 256, zero, **attributes)

    assert_same_codes(g, softmax, [np.uint8(120)], 1 / 256, [zero])


@pytest.mark.parametrize(("counted", "pads"), list(itertools.product((0, 1), ([0] * 4, [1, 1, 0, 1], [0, 2, 2, 0]))))
def test_the_average_of_a_window_that_ceil_mode_adds(counted, pads):
    g, zero = GraphBuilder(), np.uint8(120)
    window = {"kernel_shape": [3, 3], "strides": [2, 2], "pads": pads, "ceil_mode": 1, "count_include_pad": counted}

    def pool(x):
        return g.op("QLinearAveragePool", x, SCALE, zero, 0.0217, zero, domain="com.microsoft", **window)

    assert_same_codes(g, pool, [zero], 0.0217)


@pytest.mark.parametrize("zero_point", [[], [np.uint8(120)], [np.int8(-20)]], ids=str)
def test_a_linear_resize_of_codes_drops_the_fraction(zero_point):
    g = GraphBuilder()
    assert_same_codes(g, lambda x: g.op("Resize", x, "", [1.0, 1.0, 2.0, 2.0], mode="linear"), zero_point)


def test_a_where_of_codes():
    g, zero = GraphBuilder(), np.uint8(120)

    def masked(x):
        weights = g.random.integers(0, 256, (10, 10), np.uint8)
        scores = g.op("QLinearMatMul", x, SCALE, zero, weights, 1 / 256, zero, SCALE, zero)
        operands = (scores, SCALE, zero, np.uint8(7), 0.02, zero, SCALE, zero)
        return g.op("QLinearWhere", np.tri(7, 10, dtype=bool), *operands, domain="com.microsoft")

    assert_same_codes(g, masked, [zero])
