"""Changes of number type, and functions written in pieces, that stay on the NPU."""

import numpy as np
import pytest
from onnx import TensorProto

from mapper.quantize.given import is_prequantized
from tests.frontend.lowering.harness import check, kinds
from tests.onnx_builder import GraphBuilder


@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
@pytest.mark.parametrize("cast_first", [False, True])
def test_an_image_of_bytes_enters_the_npu_as_it_is(dtype, cast_first):
    g = GraphBuilder()
    x = g.input("x", (1, 6, 9, 3), dtype)
    x = g.op("Cast", x, to=1) if cast_first else x
    x = g.op("Transpose", g.op("Gather", x, [2, 1, 0], axis=3), perm=[0, 3, 1, 2])
    x = x if cast_first else g.op("Cast", x, to=1)
    model = g.model(g.conv(g.op("Sub", g.op("Div", x, 255.0), g.weights(3, 1, 1)), 4, 3, pads=[1] * 4))
    network = check(model, feeds={"x": g.random.integers(0, 256, (1, 6, 9, 3)).astype(dtype)})
    assert network.steps[0].inputs[0].holds_codes and not is_prequantized(network)


@pytest.mark.parametrize(("zero_point", "domain"), [(np.int16(-9000), ""), (np.uint16(0), "com.microsoft")])
def test_16_bit_feature_maps_keep_their_range(zero_point, domain):
    g = GraphBuilder(opset=21)
    codes = g.op("QuantizeLinear", g.conv(g.input("x", (1, 3, 6, 9)), 4), 2e-5, zero_point, domain=domain)
    y = g.op("DequantizeLinear", codes, 2e-5, zero_point, domain=domain)
    assert kinds(check(g.model(g.op("Conv", y, g.weights(2, 4, 1, 1))))) == ["conv", "conv"]


def test_a_cast_to_bfloat16_and_back_is_dropped():
    g = GraphBuilder()
    y = g.op("Cast", g.op("Cast", g.conv(g.input("x", (1, 3, 6, 9)), 4), to=TensorProto.BFLOAT16), to=1)
    assert kinds(check(g.model(g.conv(y, 2, 3)), tolerance=0.01)) == ["conv", "conv"]


@pytest.mark.parametrize("comparison", ["Greater", "Less", "GreaterOrEqual", "LessOrEqual"])
@pytest.mark.parametrize("number_first", [False, True])
def test_a_function_in_pieces_is_one_lookup(comparison, number_first):
    g = GraphBuilder()
    x = g.op("MatMul", g.input("x", (1, 5)), np.eye(5, dtype=np.float32))
    operands = [g.op("Mul", x, 2.0), 1.0][:: -1 if number_first else 1]
    y = g.op("Where", g.op(comparison, *operands), g.op("Div", g.op("Softplus", x), 2.0), -3.0)
    assert kinds(check(g.model(y), feeds={"x": np.array([[-2, 0.49, 0.5, 0.51, 3]], np.float32)})) == ["conv+lookup"]


def test_a_piece_that_overflows_where_it_is_not_taken_does_no_harm():
    g = GraphBuilder()
    x = g.op("MatMul", g.input("x", (1, 3)), np.eye(3, dtype=np.float32))
    y = g.op("Where", g.op("Greater", x, 0.0), x, g.op("Sub", g.op("Exp", x), 1.0))
    check(g.model(y), feeds={"x": np.array([[-2, 0, 1000]], np.float32)})


@pytest.mark.parametrize(("upper", "offset"), [(0, []), (1, [1]), (0, [-2])])
def test_a_triangle_of_a_feature_map(upper, offset):
    g = GraphBuilder()
    check(g.model(g.op("Trilu", g.dense(g.input("x", (1, 5, 3)), 7), *offset, upper=upper)))
