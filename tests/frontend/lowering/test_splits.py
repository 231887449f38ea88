"""Layers that read too much at once are cut into parts with the same sum."""

import pytest

import mapper
from mapper.ir.passes import fuse_splits
from tests.frontend.lowering.harness import check, kinds
from tests.frontend.lowering.test_quantized import STYLES, quantized_model
from tests.frontend.lowering.window_models import draws
from tests.onnx_builder import GraphBuilder
from tests.random_models import random_model
from tests.small_models import A080


@pytest.mark.parametrize(("footprint", "terms"), [(40, 1000), (1000, 8), (100, 16)])
def test_any_layer_can_be_split(monkeypatch, tmp_path, footprint, terms):
    models = [model for family in ("conv", "conv_transpose", "max_pool", "average_pool") for model in draws(family, 8)]
    models += map(random_model, range(4))
    whole = sum(len(kinds(check(model, on_npu=False))) for model in models)
    monkeypatch.setattr(fuse_splits, "MAX_FOOTPRINT_ELEMENTS", footprint)
    monkeypatch.setattr(fuse_splits, "MAX_SUM_TERMS", terms)
    assert sum(len(kinds(check(model, on_npu=False))) for model in models) > whole + 10
    check(quantized_model(tmp_path, *STYLES[1]), tolerance=0.02)


@pytest.mark.parametrize("order", [[0, 2, 3, 1], [0, 2, 1, 3]])
def test_a_matmul_with_heads_side_by_side_can_be_split(monkeypatch, order):
    monkeypatch.setattr(fuse_splits, "MAX_SUM_TERMS", 8)
    g = GraphBuilder()
    heads = g.op("Reshape", g.dense(g.input("x", (1, 20, 6)), 60), [1, 20, 3, 20])
    product = g.op("MatMul", g.op("Transpose", heads, perm=[0, 2, 1, 3]), g.op("Transpose", heads, perm=order))
    assert kinds(check(g.model(product))).count("matmul+elementwise") == 2


LARGE = {
    "dilated": lambda g: g.conv(g.input("x", (1, 960, 32, 34)), 8, 3, dilations=[24, 24], pads=[24] * 4),
    "dense": lambda g: g.dense(g.op("Flatten", g.conv(g.input("x", (1, 3, 40, 50)), 64)), 4),
    "pool": lambda g: g.op("AveragePool", g.input("x", (1, 8, 200, 400)), kernel_shape=[200, 200], strides=[200, 200]),
    "reshape": lambda g: g.conv(g.op("Reshape", g.conv(g.input("x", (1, 3, 150, 220)), 10), [1, 11, 200, 150]), 8, 3),
}


@pytest.mark.parametrize("name", LARGE)
def test_large_layers_stay_on_the_npu(tmp_path, name):
    g = GraphBuilder()
    model = g.model(LARGE[name](g))
    summary = mapper.compile(model, ip=A080, output=tmp_path / "out", precision="bf16", strategy="tensor_parallel")
    assert summary["cpu_nodes"] == []
