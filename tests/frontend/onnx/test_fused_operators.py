"""Operators that optimisers and weight quantizers write are taken apart, and run on the NPU."""

import numpy as np
import pytest

from tests.frontend.lowering.harness import check
from tests.onnx_builder import GraphBuilder, random_inputs

CONTRIB = {"domain": "com.microsoft"}


@pytest.mark.parametrize("statistics", [["", ""], ["mean", "deviation"]])
@pytest.mark.parametrize(("kind", "vectors"), [("", 1), ("", 3), ("Simplified", 1), ("Simplified", 2)])
def test_a_skip_normalization_whose_sum_is_read(kind, vectors, statistics):
    g = GraphBuilder()
    x = g.input("x", (1, 5, 8))
    operands = [x, g.dense(x, 8), *(g.weights(8) for _ in range(vectors))]
    g.op(f"Skip{kind}LayerNormalization", *operands, outputs=["y", *statistics, "sum"], epsilon=1e-3, **CONTRIB)
    check(g.model(g.op("Mul", "y", "sum")))


@pytest.mark.parametrize("mask", [None, [4], [[1, 0, 1, 1, 0, 1, 1]]])
@pytest.mark.parametrize("biased", [False, True])
def test_multi_head_attention(mask, biased):
    g = GraphBuilder()
    sources = [g.input(name, (1, *shape)) for name, shape in (("q", (5, 8)), ("k", (7, 8)), ("v", (7, 12)))]
    feeds = {"mask": np.array(mask, np.int32)} if mask else {}
    padding = g.input("mask", feeds["mask"].shape, np.int32) if mask else ""
    extras = [g.weights(28), padding, g.weights(1, 2, 5, 7)] if biased else ["", padding]
    model = g.model(g.op("MultiHeadAttention", *sources, *extras, num_heads=2, **CONTRIB))
    network = check(model, feeds=random_inputs(model) | feeds, on_npu=not mask)
    assert len(network.npu_subgraphs) == 1 and network.macs_npu == network.macs_total > 0


@pytest.mark.parametrize("interleaved", [0, 1])
@pytest.mark.parametrize(("shape", "turned", "by_position"), [((2, 3, 5, 8), 8, False), ((2, 5, 24), 4, True)])
def test_rotary_embedding(shape, turned, by_position, interleaved):
    g = GraphBuilder(opset=23)
    angles = g.weights(*((9,) if by_position else (2, 5)), turned // 2)
    tables = [np.cos(angles), np.sin(angles), *([g.random.integers(0, 9, (2, 5))] if by_position else [])]
    attributes = {"num_heads": 3, "rotary_embedding_dim": turned, "interleaved": interleaved}
    check(g.model(g.op("RotaryEmbedding", g.input("x", shape), *tables, **attributes)))


@pytest.mark.parametrize(("bits", "zero_points"), [(4, None), (4, "packed"), (4, "float"), (8, None), (8, "packed")])
def test_weights_of_a_few_bits(bits, zero_points):
    g = GraphBuilder()
    codes = g.random.integers(0, 256, (6, 3, 2 * bits)).astype(np.uint8)
    packed = g.random.integers(0, 256, (6, -(-3 * bits // 8))).astype(np.uint8)
    offsets = {None: "", "packed": packed, "float": g.weights(6, 3)}[zero_points]
    operands = g.input("x", (1, 5, 40)), codes, g.weights(6, 3), offsets, "", g.weights(6)
    model = g.model(g.op("MatMulNBits", *operands, K=40, N=6, bits=bits, block_size=16, **CONTRIB))
    check(model, tolerance=1e-4 if bits == 4 else 0.01)


@pytest.mark.parametrize("form", ["DynamicQuantizeMatMul", "MatMulIntegerToFloat", "integer bias"])
def test_dynamically_quantized_products(form):
    g = GraphBuilder()
    x, weights = g.input("x", (1, 5, 16)), g.random.integers(0, 128, (16, 6)).astype(np.uint8)
    scale, zero, bias = g.constant(0.02), np.uint8(60), g.weights(6)
    codes, step, offset = g.op("DynamicQuantizeLinear", x, outputs=3)
    if form == "DynamicQuantizeMatMul":
        y = g.op(form, x, weights, scale, zero, bias, **CONTRIB)
    elif form == "MatMulIntegerToFloat":
        y = g.op(form, codes, weights, step, scale, offset, zero, bias, **CONTRIB)
    else:
        rounded = g.op("Cast", g.op("Floor", g.op("Div", bias, g.op("Mul", step, scale))), to=6)
        sums = g.op("Add", g.op("MatMulInteger", codes, weights, offset, zero), g.op("Reshape", rounded, [1, 1, -1]))
        y = g.op("Mul", g.op("Cast", sums, to=1), g.op("Mul", step, scale))
    check(g.model(y), tolerance=0.02)


@pytest.mark.parametrize("side", ["left", "right"])
@pytest.mark.parametrize("size", [-1, 0, 1])
def test_attention_with_a_window(side, size):
    g = GraphBuilder(opset=25)
    sources = [g.input(name, (1, 2, 3, 4)) for name in "qkv"]
    check(g.model(g.op("Attention", *sources, **{f"{side}_window_size": size})))


def test_fused_operators_whose_parts_the_opset_lacks_stay_whole():
    g = GraphBuilder(opset=8)
    operands = [g.input("x", (1, 3, 8)), g.weights(8, 12), g.weights(12), np.array([2], np.int32)]
    check(g.model(g.op("Attention", *operands, num_heads=2, **CONTRIB)), on_npu=False)
    g = GraphBuilder()
    activation = {"activation": "ScaledTanh", "activation_alpha": 0.5, "activation_beta": 2.0}
    check(g.model(g.op("FusedGemm", g.input("x", (1, 5)), g.weights(5, 3), **activation, **CONTRIB)), on_npu=False)
