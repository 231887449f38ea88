"""Masks in the middle of a network, as speech models have them, do not cut the NPU's work in two."""

import numpy as np
import pytest

import mapper
from tests.frontend.lowering.harness import check
from tests.onnx_builder import GraphBuilder, random_inputs, run_onnxruntime

PADDING = np.array([[[False], [False], [False], [True], [True]]])


def npu_subgraphs(g, result, mask=PADDING):
    model = g.model(g.dense(result, 3))
    return len(check(model, feeds=random_inputs(model) | {"mask": mask}, on_npu=False).npu_subgraphs)


@pytest.mark.parametrize("fill", [-np.inf, -1e4])
@pytest.mark.parametrize("opset", [11, 17])
def test_shares_that_are_masked_again_behind_the_softmax(fill, opset):
    g = GraphBuilder(opset=opset)
    mask = g.input("mask", (1, 5, 5), bool)
    scores = g.op("Where", mask, fill, g.dense(g.input("x", (1, 5, 8)), 5))
    shares = g.op("Where", mask, 0.0, g.op("Softmax", scores, axis=2))
    assert npu_subgraphs(g, shares, PADDING | PADDING.transpose(0, 2, 1)) == 1


@pytest.mark.parametrize(("epsilon", "expected"), [(1e-5, 1), (0.0, 2)])
def test_a_mask_behind_a_spelled_out_normalisation(epsilon, expected):
    g = GraphBuilder()
    x = g.dense(g.input("x", (1, 5, 8)), 8)
    deviation = g.op("Sqrt", g.op("Add", g.op("ReduceMean", g.op("Pow", x, 2.0), axes=[2]), epsilon))
    assert npu_subgraphs(g, g.op("Where", g.input("mask", (1, 5, 1), bool), 0.0, g.op("Div", x, deviation))) == expected


def test_a_choice_between_two_feature_maps():
    g = GraphBuilder()
    x = g.input("x", (1, 5, 8))
    assert npu_subgraphs(g, g.op("Where", g.input("mask", (1, 5, 1), bool), g.dense(x, 4), g.dense(x, 4))) == 1


@pytest.mark.parametrize("function", ["Log", "Sqrt", "Acosh"])
@pytest.mark.parametrize("blends", [False, True])
def test_a_mask_that_hides_the_nan_of_a_function_of_an_input(function, blends):
    g = GraphBuilder()
    x = g.input("x", (2, 3, 5))
    features = g.dense(x, 5)
    risky = g.op("Mul", features, g.op(function, x))
    check(g.model(g.op("Where", g.op("Greater", x, 1.0), risky, features if blends else 0.0)), on_npu=False)


@pytest.mark.parametrize("test", ["IsNaN", "Equal"])
def test_a_mask_that_looks_for_nan_in_an_input(test):
    g = GraphBuilder()
    target = g.input("target", (1, 3))
    known = g.op("Equal", target, target) if test == "Equal" else g.op("Not", g.op("IsNaN", target))
    model = g.model(g.op("Where", known, g.op("Sub", g.dense(g.input("x", (1, 5)), 3), target), 0.0))
    check(model, feeds=random_inputs(model) | {"target": np.array([[1, np.nan, 2]], np.float32)}, on_npu=False)


def test_a_comparison_that_hides_nan():
    g = GraphBuilder()
    root = g.op("Sqrt", g.dense(g.input("x", (1, 3, 5)), 7))
    check(g.model(g.op("Where", g.op("Greater", root, 0.5), root, 0.0)), on_npu=False)


def test_a_guarded_row_that_two_masks_cover_between_them():
    g = GraphBuilder()
    causal = g.op("Add", g.dense(g.input("x", (1, 3, 5)), 4), np.triu(np.full((3, 4), -np.inf, np.float32), 1))
    shares = g.op("Softmax", g.op("Add", causal, g.input("mask", (1, 1, 4))))
    model = g.model(g.op("Where", g.op("IsNaN", shares), 0.0, shares))
    check(model, feeds=random_inputs(model) | {"mask": np.array([[[-np.inf, 0, 0, 0]]], np.float32)}, on_npu=False)


def finite_inputs(network):
    return [value.name for value in network.inputs if value.must_be_finite]


def masked(g, x, fill=0.0):
    return g.op("Where", g.input("mask", (1, 5, 1), bool), fill, x)


HIDDEN = {
    "logarithm": lambda g, x: g.op("Log", x),
    "root": lambda g, x: g.op("Pow", x, 0.5),
    "division": lambda g, x: g.op("Div", x, g.op("Relu", x)),
    "overflow": lambda g, x: g.op("Exp", g.op("Mul", x, -200.0)),
    "constant": lambda g, x: g.op("Add", x, np.where(PADDING, -np.inf, 0).astype(np.float32)),
    "empty rows": lambda g, x: g.op("Softmax", g.op("Add", x, np.where(PADDING, -np.inf, 0).astype(np.float32))),
}
BETWEEN = {
    "nothing": lambda g, x: x,
    "conv": lambda g, x: g.op("Conv", x, np.ones((5, 1, 1), np.float32), group=5),
    "layers": lambda g, x: g.dense(g.op("LayerNormalization", g.dense(x, 8), g.weights(8)), 8),
}


@pytest.mark.filterwarnings("ignore:overflow")
@pytest.mark.parametrize("fill", [0.0, -1e38])
@pytest.mark.parametrize("between", BETWEEN)
@pytest.mark.parametrize("source", HIDDEN)
def test_a_mask_hides_what_was_made_layers_before_it(source, between, fill):
    g = GraphBuilder()
    x = g.op("MatMul", g.input("x", (1, 5, 8)), np.eye(8, dtype=np.float32))
    model = g.model(g.op("Tanh", masked(g, BETWEEN[between](g, HIDDEN[source](g, x)), fill)))
    feeds = {"x": np.where(PADDING, -1, 1 + g.weights(1, 5, 8, scale=0.2)), "mask": PADDING}
    assert np.isfinite(run_onnxruntime(model, feeds)[0]).all()
    check(model, feeds=feeds, on_npu=False)


def attention(g, x, mask):
    scores = g.op("MatMul", g.dense(x, 4), g.op("Transpose", g.dense(x, 4), perm=[0, 2, 1]))
    return g.op("Add", x, g.op("MatMul", g.op("Softmax", mask(g.op("Mul", scores, 0.5))), g.dense(x, 8)))


@pytest.mark.parametrize("kind", ["keys", "causal", "lowest", "again"])
def test_masks_in_every_layer_stay_on_the_npu(kind):
    g = GraphBuilder()
    x, padding = g.input("x", (1, 5, 8)), g.input("mask", (1, 5, 1), bool)
    keys = np.triu(np.ones((5, 5), bool), 1) if kind == "causal" else g.op("Transpose", padding, perm=[0, 2, 1])
    fill = np.finfo(np.float32).min if kind == "lowest" else -np.inf
    for _ in range(3):
        if kind == "again":
            shares = g.op("Softmax", g.op("Where", keys, fill, g.dense(x, 5)))
            x = g.op("MatMul", g.op("Where", keys, 0.0, shares), x)
        else:
            x = attention(g, x, lambda scores: g.op("Where", keys, fill, scores))
        x = x if kind == "keys" else g.op("Where", padding, 0.0, g.dense(x, 8))
    assert npu_subgraphs(g, x) == 1


def test_functions_in_pieces_in_every_layer_stay_on_the_npu():
    g = GraphBuilder()
    x = g.input("x", (1, 8))
    for _ in range(3):
        x = g.dense(x, 8)
        x = g.op("Where", g.op("Greater", x, 0.0), x, g.op("Mul", g.op("Sub", g.op("Exp", x), 1.0), 1.6))
    check(g.model(x))


@pytest.mark.parametrize("batch", [1, 2])
def test_only_the_inputs_that_a_mask_multiplies_must_be_finite(batch):
    g = GraphBuilder()
    scores = g.op("Add", g.dense(g.input("x", (batch, 5, 8)), 5), g.input("bias", (batch, 1, 5)))
    shares = g.op("Where", g.input("mask", (batch, 5, 1), bool), 0.0, g.op("Softmax", scores))
    network = check(g.model(g.op("Add", shares, g.input("y", (batch, 5, 5)))), on_npu=False)
    assert finite_inputs(network) == ["x"] and network.samples_per_execution == 1


def test_an_input_that_is_masked_at_once_may_hold_nan():
    g = GraphBuilder()
    x = g.dense(masked(g, g.input("x", (1, 5, 8))), 8)
    feeds = {"x": np.where(PADDING, np.nan, g.weights(1, 5, 8)), "mask": PADDING}
    assert not finite_inputs(check(g.model(g.op("Where", "mask", 0.0, x)), feeds=feeds, on_npu=False))


def test_the_runner_refuses_nan_that_a_mask_on_the_npu_would_spread(tmp_path):
    g = GraphBuilder()
    model = g.model(masked(g, g.dense(g.input("x", (1, 5, 8)), 8)))
    mapper.compile(model, output=tmp_path / "snapshot", strategy="data_parallel")
    with pytest.raises(mapper.MapperError, match="NaN"):
        mapper.Runner(tmp_path / "snapshot")([np.where(PADDING, np.nan, g.weights(1, 5, 8)), PADDING])
