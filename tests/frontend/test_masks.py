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
