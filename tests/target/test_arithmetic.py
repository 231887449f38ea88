import numpy as np
import onnx
import onnxruntime
import pytest

from mapper.target.arithmetic import decode, encode
from snapshot_format.numbers import BF16, NumberType
from tests.reference import nearest_bf16


@pytest.mark.parametrize("number_type", [NumberType("int8", 0.0123, -5), NumberType("uint8", 0.37, 100)])
def test_quantizing_matches_onnxruntime_even_on_ties(number_type):
    model = onnx.parser.parse_model(f"""
        <ir_version: 8, opset_import: ["": 13]>
        round_trip (float[N] x) => ({number_type.dtype}[N] q, float[N] y)
        <float scale = {{{number_type.scale}}}, {number_type.dtype} zero = {{{number_type.zero_point}}}>
        {{ q = QuantizeLinear(x, scale, zero)  y = DequantizeLinear(q, scale, zero) }}""")
    values = (np.arange(-1200, 1200) / 4 * number_type.scale).astype(np.float32)
    codes, restored = onnxruntime.InferenceSession(model.SerializeToString()).run(None, {"x": values})
    np.testing.assert_array_equal(encode(values, number_type), codes, strict=True)
    np.testing.assert_array_equal(decode(codes, number_type), restored, strict=True)


def test_float64_is_rounded_to_bf16_once():
    ties = np.arange(257, 512, 2) * np.array([[1.0], [-(2.0**-20)]])
    values = np.concatenate([ties, ties * (1 + 1e-12), ties * (1 - 1e-12)])
    np.testing.assert_array_equal(decode(encode(values, BF16), BF16), nearest_bf16(values))


def test_infinities_saturate_and_nan_is_the_zero_point():
    values = np.array([np.inf, -np.inf, np.nan], np.float32)
    assert encode(values, NumberType("int8", 0.1, 3)).tolist() == [127, -128, 3]
    assert encode(values, NumberType("int32")).tolist() == [(1 << 31) - 1, -(1 << 31), 0]
    np.testing.assert_array_equal(decode(encode(values, BF16), BF16), values)
