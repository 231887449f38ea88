"""A small file cannot make folding take much memory, and a lack of memory never changes a partition."""

import numpy as np
import pytest
from onnx import numpy_helper

from mapper.errors import MapperError
from mapper.frontend import load_model
from mapper.frontend.onnx import evaluation, folding_budget, submodels
from tests.frontend.lowering.harness import check, cpu_reasons, lower
from tests.onnx_builder import GraphBuilder

SIDE = 16384


@pytest.fixture
def nothing_is_computed(monkeypatch):
    monkeypatch.setattr(evaluation, "run_node", lambda node, *_: pytest.fail(f"{node.name} was computed"))


def filled(g, *shape):
    return g.op("ConstantOfShape", list(shape), value=numpy_helper.from_array(np.float32([2])))


HUGE = {
    "filled": lambda g: filled(g, SIDE, SIDE),
    "expanded": lambda g: g.op("Expand", [2.0], [SIDE, SIDE]),
    "tiled": lambda g: g.op("Tile", [[2.0]], [SIDE, SIDE]),
    "padded": lambda g: g.op("Pad", [[2.0]], [0, 0, SIDE - 1, SIDE - 1]),
    "counted": lambda g: g.op("Range", 0.0, float(SIDE * SIDE), 1.0),
    "broadcast": lambda g: g.op("Add", g.weights(SIDE, 1), g.weights(SIDE)),
    "resized": lambda g: g.op("Resize", [[2.0]], "", [SIDE + 0.5, SIDE + 0.5]),
}


@pytest.mark.usefixtures("nothing_is_computed")
@pytest.mark.parametrize("name", HUGE)
def test_a_huge_constant_is_left_for_run_time(name):
    g = GraphBuilder()
    total = g.op("ReduceSum", g.op("Sqrt", HUGE[name](g)), keepdims=0)
    reasons = cpu_reasons(lower(g.model(g.op("Add", g.input("x", (1, 4)), total))))
    assert all("too large to fold" in reasons[node.name] for node in g.nodes[:-1])


@pytest.mark.usefixtures("nothing_is_computed")
def test_constants_past_the_limit_are_refused_from_their_shapes():
    g = GraphBuilder()
    total = g.op("Sum", *(g.op("Sqrt", filled(g, SIDE, SIDE)) for _ in range(9)))
    with pytest.raises(MapperError, match="limit of 8 GB"):
        load_model(g.model(g.op("Add", g.input("x", (1, 1)), total)))


def test_each_copy_counts_and_results_hold_past_the_budget(monkeypatch):
    monkeypatch.setattr(folding_budget, "folding_budget_bytes", lambda _: 3 * 64 * 64 * 4)
    g = GraphBuilder()
    weights = filled(g, 64, 64)
    for _ in range(4):
        weights = g.op("Sqrt", weights)
    rows = g.op("Reshape", g.input("x", (2, 8, 8)), g.op("Concat", [-1], g.op("Shape", weights, end=1), axis=0))
    network = check(g.model(g.op("MatMul", rows, weights)), on_npu=False)
    assert list(cpu_reasons(network)) == ["sqrt3", "sqrt4"] and network.macs_npu == network.macs_total > 0


def test_weights_that_are_filled_have_a_budget_of_their_own(monkeypatch):
    monkeypatch.setattr(folding_budget, "folding_budget_bytes", lambda _: 0)
    g = GraphBuilder()
    check(g.model(g.op("Conv", g.input("x", (1, 32, 4, 4)), filled(g, 32, 32, 3, 3))))


class Starved:
    def __init__(self, error):
        self.error = error

    def run(self, *_):
        raise self.error


@pytest.mark.parametrize("while_loading", [False, True])
@pytest.mark.parametrize(
    "error",
    [
        MemoryError(),
        RuntimeError("Non-zero status code returned while running Sqrt node. Status Message: std::bad_alloc"),
        RuntimeError("Exception during initialization: bad allocation"),
        RuntimeError("Failed to allocate memory for requested buffer of size 1024"),
    ],
)
def test_a_failed_allocation_is_no_refusal(monkeypatch, error, while_loading):
    submodels.newest_opset()
    monkeypatch.setattr(
        submodels, "session_of_model", Starved(error).run if while_loading else lambda *_: Starved(error)
    )
    g = GraphBuilder()
    with pytest.raises(MemoryError):
        lower(g.model(g.op("Add", g.input("x", (1, 4)), g.op("Sqrt", [1.0, 2.0, 3.0, 4.0]))))


def test_a_constant_that_onnxruntime_cannot_compute_is_an_error():
    g = GraphBuilder()
    with pytest.raises(MapperError, match=r"gather0.*out of data bounds"):
        load_model(g.model(g.op("Add", g.input("x", (1, 4)), g.op("Gather", [1.0, 2.0], 5))))
