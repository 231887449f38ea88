"""Gathers and scatters at constant indices."""

import numpy as np
import pytest

from tests.frontend.lowering.harness import check, cpu_reasons
from tests.onnx_builder import GraphBuilder

SHAPE = (2, 4, 5, 7)


def grid(*lines):
    return np.stack(np.meshgrid(*lines, indexing="ij"), -1)


@pytest.mark.parametrize("indices", [[1], [[1, -1], [0, 2], [1, 0]], grid([1], [3, 0], [0, 1, 1, 4], [-7, 6])])
def test_gather_nd(indices):
    g = GraphBuilder()
    check(g.model(g.op("GatherND", g.conv(g.input("x", SHAPE), 4), indices)))


@pytest.mark.parametrize(
    ("axis", "distinct", "shape"),
    [(-1, (1, 1, 5, 3), (2, 4, 5, 3)), (1, (2, 6, 3, 7), (2, 6, 3, 7)), (2, (1, 1, 2, 1), (2, 3, 2, 7))],
)
def test_gather_elements(axis, distinct, shape):
    g = GraphBuilder()
    indices = np.broadcast_to(g.random.integers(-SHAPE[axis], SHAPE[axis], distinct), shape)
    check(g.model(g.op("GatherElements", g.conv(g.input("x", SHAPE), 4), indices, axis=axis)))


@pytest.mark.parametrize("into_zeros", [False, True])
@pytest.mark.parametrize(
    "lines",
    [([1],), ([0, 1], range(4), range(5), [2, 3]), ([0, 1], [0, 2], [-2, -1]), ([1, 0], range(4), [4, 1, 2])],
)
def test_assigning_to_a_slice(lines, into_zeros):
    g = GraphBuilder()
    indices = grid(*lines)
    data = np.zeros(SHAPE, np.float32) if into_zeros else g.conv(g.input("x", SHAPE), 4)
    updates = g.op("Tanh", g.input("y", (*indices.shape[:-1], *SHAPE[len(lines) :])))
    check(g.model(g.conv(g.op("ScatterND", data, indices, updates), 3)))


@pytest.mark.parametrize(("indices", "reduction"), [([[0, 1], [1, 2]], "none"), ([[0, 1], [0, 2]], "add")])
def test_other_scatters_run_on_the_cpu(indices, reduction):
    g = GraphBuilder()
    operands = g.conv(g.input("x", SHAPE), 4), indices, g.input("y", (2, 5, 7))
    model = g.model(g.op("ScatterND", *operands, reduction=reduction, name="scatter"))
    assert list(cpu_reasons(check(model, on_npu=False))) == ["scatter"]
