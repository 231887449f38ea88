"""All the work is counted, or the nodes whose work cannot be are named."""

import numpy as np
import pytest

from mapper.cli.summary import where_it_runs
from mapper.compiler.pipeline import check_model
from mapper.frontend import load_model
from mapper.frontend.onnx import folding
from mapper.frontend.partition.macs import count_macs
from mapper.options import Options
from mapper.progress import Progress
from tests.frontend.onnx.test_loops import loop, parsed
from tests.onnx_builder import GraphBuilder

MS = {"domain": "com.microsoft"}


def coverage(model):
    return check_model(model, Options(), Progress())[0]


def branches(taken, other):
    nodes = f"""m = MatMul (x, w) [choice] y = If (c) <then_branch = t () => (float[] a) {{ {taken} }},
        else_branch = e () => (float[] b) {{ {other} }}>"""
    return parsed("float[] y", nodes, inputs="float[1, 3, 2] x, bool c")


def test_equal_branches_count_once_and_leave_no_doubt():
    found = coverage(branches("a = MatMul (m, w)", "r = Relu (m) b = MatMul (r, w)"))
    assert (found.macs_npu, found.macs_total, found.uncounted_nodes) == (12, 24, ())
    assert "50% of" in where_it_runs(found)


DOUBTFUL = {
    "branches differ": (branches("a = MatMul (m, w)", "b = Relu (m)"), 24),
    "number of turns": (loop("three", "yes", "s = ReduceMax <keepdims = 0> (v) again = Less (s, s)"), 12),
    "shapes of the MatMul inside": (
        loop("many", "yes", "again = Identity (no) c = Concat <axis = 1> (v, x)", "next = MatMul (c, w)"),
        0,
    ),
    "turns depends on the data": (
        parsed(
            "float[] y",
            """y = Loop (three, yes) <body = b (int64 i, bool go) => (bool again, float[1, 3, 2] p)
                { p = MatMul (x, w) s = ReduceMax <keepdims = 0> (p) again = Less (s, s) }>""",
        ),
        12,
    ),
    "depends on the data": (
        parsed("float[] y", "m = MatMul (x, w) u = Unique <axis = 1> (m) y = MatMul (u, w)"),
        12,
    ),
    "no formula": (parsed("float[] y", 'm = MatMul (x, w) y = Einsum <equation = "nab,bc,cd"> (m, w, w)'), 12),
}


@pytest.mark.parametrize("cause", DOUBTFUL)
def test_work_that_cannot_be_known_is_named_and_gives_no_share(monkeypatch, cause):
    monkeypatch.setattr(folding, "MAX_UNROLLED_NODES", 0)
    model, macs = DOUBTFUL[cause]
    found = coverage(model)
    (node,) = found.uncounted_nodes
    assert cause in node.reason and found.macs_total == macs
    assert "%" not in where_it_runs(found) and "unknown share" in where_it_runs(found)


def test_a_loop_without_products_leaves_no_doubt():
    found = coverage(loop("three", "yes", "s = ReduceMax <keepdims = 0> (v) again = Less (s, s)", "next = Abs (v)"))
    assert found.cpu_nodes and not found.uncounted_nodes


def packed_attention(g):
    past = g.input("past", (2, 1, 2, 5, 4))
    return g.op(
        "Attention", g.input("x", (1, 3, 8)), g.weights(8, 24), g.weights(24), "", past, outputs=2, num_heads=2, **MS
    )


def multi_head_attention(g):
    query, key, value = g.input("q", (1, 3, 8)), g.input("k", (1, 4, 8)), g.input("v", (1, 4, 12))
    return g.op("MultiHeadAttention", query, key, value, num_heads=2, **MS)


def group_query_attention(g):
    new = [g.input(name, (1, 1, size)) for name, size in (("q", 32), ("k", 16), ("v", 16))]
    past = [g.input(name, (1, 2, 9, 8)) for name in ("past_k", "past_v")]
    lengths = g.input("last", (1,), np.int32), g.input("total", (1,), np.int32)
    return g.op("GroupQueryAttention", *new, *past, *lengths, outputs=3, num_heads=4, kv_num_heads=2, **MS)


def experts(g):
    routes, up, down = g.input("r", (3, 4)), g.weights(4, 16, 8), g.weights(4, 8, 16)
    return g.op("MoE", g.input("x", (1, 3, 8)), routes, up, "", down, k=2, activation_type="relu", **MS)


def turned_product(g):
    return g.op("FusedMatMul", g.input("a", (5, 2, 3)), g.input("b", (2, 5, 7)), transA=1, transBatchA=1, **MS)


@pytest.mark.parametrize(
    ("make", "macs"),
    [
        (packed_attention, 3 * 8 * 24 + 2 * 3 * 8 * (5 + 3)),
        (multi_head_attention, 3 * 4 * (8 + 12)),
        (group_query_attention, 2 * 32 * 9),
        (experts, 3 * 2 * 2 * 8 * 16),
        (turned_product, 2 * 3 * 5 * 7),
    ],
)
def test_onnxruntimes_own_operators_are_counted_whole(monkeypatch, make, macs):
    monkeypatch.setattr(folding, "rewrite", lambda *_: None)
    g = GraphBuilder()
    model = g.model(np.ravel(make(g)).tolist()[0])
    (node,) = load_model(model).nodes
    assert count_macs(node) == (macs, None)
