"""Masks in the middle of a network, as speech models have them, do not cut the NPU's work in two."""

import numpy as np
import pytest

from tests.lowering.harness import check
from tests.onnx_builder import GraphBuilder, random_inputs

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
