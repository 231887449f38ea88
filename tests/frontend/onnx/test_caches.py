"""Attention with a cache, in each of its forms, is one NPU subgraph that computes what onnxruntime does."""

import numpy as np
import pytest

from tests.frontend.lowering.harness import check, kinds, lower, run_network
from tests.onnx_builder import GraphBuilder, random_inputs

CONTRIB = {"domain": "com.microsoft"}


def check_whole(g, outputs, macs=None, **feeds):
    model = g.model(*outputs)
    feeds = random_inputs(model) | feeds
    network = check(model, feeds=feeds, on_npu=False)
    assert len(network.npu_subgraphs) == 1 and network.macs_npu == network.macs_total > 0
    assert macs in (None, network.macs_total)
    return network


def caches(g, *shape):
    return [g.input(name, shape) for name in ("past_k", "past_v")]


@pytest.mark.parametrize(
    ("tokens", "options"),
    [(1, {}), (3, {"is_causal": 1}), (2, {"softcap": 1.5, "scale": 0.7}), (3, {"is_causal": 1, "left_window_size": 2})],
)
@pytest.mark.parametrize("masked", [False, True])
def test_attention_with_past_keys(tokens, options, masked):
    g = GraphBuilder(opset=25)
    sources = [g.input(name, (1, tokens, width)) for name, width in (("q", 32), ("k", 16), ("v", 16))]
    mask = g.input("mask", (tokens, 5 + tokens), bool) if masked else ""
    outputs = g.op(
        "Attention", *sources, mask, *caches(g, 1, 2, 5, 8), outputs=3, q_num_heads=4, kv_num_heads=2, **options
    )
    check_whole(g, outputs, 2 * tokens * 32 * (5 + tokens))


@pytest.mark.parametrize(("samples", "tokens", "mode"), [(1, 1, "linear"), (1, 3, "circular"), (2, 2, "linear")])
def test_attention_over_a_cache_that_tensor_scatter_writes(samples, tokens, mode):
    g = GraphBuilder(opset=24)
    x, start, length = (
        g.input("x", (samples, 2, tokens, 8)),
        g.input("start", (samples,), int),
        g.input("n", (samples,), int),
    )
    k, v = (g.op("TensorScatter", past, g.dense(x, 8), start, mode=mode) for past in caches(g, samples, 2, 6, 8))
    y = g.op("Attention", x, k, v, "", "", "", length, is_causal=1)
    first = np.array([4, 1][:samples])
    check_whole(g, [y, k, v], 4 * tokens * 8 * (8 + 6), start=first, n=np.minimum(first + tokens, 6))


def grouped(g, samples, tokens, stored, total, *, packed=False, turned=0, **options):
    widths = {"q": 128} if packed else {"q": 64, "k": 32, "v": 32}
    sources = [*(g.input(name, (samples, tokens, width)) for name, width in widths.items()), "", ""][:3]
    pasts = caches(g, samples, 2, stored, 16) if stored else ["", ""]
    total = g.input("total", (), np.int32) if total is None else np.int32(total)
    angles = g.weights(12, turned // 2)
    tables = [np.cos(angles), np.sin(angles)] if turned else []
    return g.op(
        "GroupQueryAttention", *sources, *pasts, g.input("last", (samples,), np.int32), total, *tables,
        outputs=3, num_heads=4, kv_num_heads=2, do_rotary=int(turned > 0), **options, **CONTRIB,
    )  # fmt: skip


@pytest.mark.parametrize(
    ("tokens", "stored", "total", "last"),
    [(1, 7, 8, [7]), (1, 7, 8, [3]), (1, 8, 8, [0]), (1, 8, 8, [7, 2]), (3, 8, 8, [5]), (4, 8, 4, [3]), (4, 0, 4, [3])],
)
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"packed": True, "turned": 16, "local_window_size": 3},
        {"turned": 16, "rotary_interleaved": 1, "softcap": 2.0},
    ],
)
def test_group_query_attention(tokens, stored, total, last, options):
    g = GraphBuilder()
    outputs = grouped(g, len(last), tokens, stored, total, **options)
    network = check_whole(g, outputs, 2 * tokens * 64 * total, last=np.int32(last))
    layers = network.npu_subgraphs[0].graph.layers
    copied = [network.npu_subgraphs[0].graph.tensors[each.output].shape for each in layers]
    assert all(np.prod(shape) < len(last) * 64 * total for shape in copied) or tokens > 1, "the cache is repeated"


def test_a_length_past_the_capacity_fails_at_a_node_that_says_so():
    g = GraphBuilder()
    model = g.model(*grouped(g, 1, 1, 8, None))
    feeds = random_inputs(model) | {"total": np.array(6, np.int32), "last": np.int32([5])}
    network = check(model, feeds=feeds, on_npu=False)
    with pytest.raises(Exception, match="length_must_fit_the_cache"):
        run_network(network, feeds | {"total": np.array(9, np.int32), "last": np.int32([8])})


@pytest.mark.parametrize(("tokens", "causal"), [(1, 0), (3, 1)])
def test_multi_head_attention_with_past_keys(tokens, causal):
    g = GraphBuilder()
    sources = [g.input(name, (1, tokens, 16)) for name in "qkv"]
    extras = [g.weights(48), g.input("mask", (1, 5 + tokens), np.int32), "", *caches(g, 1, 2, 5, 8)]
    outputs = g.op("MultiHeadAttention", *sources, *extras, outputs=3, num_heads=2, unidirectional=causal, **CONTRIB)
    check_whole(g, outputs, mask=np.int32([[1, 1, 0, 0, 0, *[1] * tokens]]))


def test_cross_attention_over_keys_by_head():
    g = GraphBuilder()
    operands = [g.input("q", (1, 2, 16)), *caches(g, 1, 2, 5, 8), g.weights(48)]
    check_whole(g, [g.op("MultiHeadAttention", *operands, num_heads=2, **CONTRIB)])


def test_attention_with_keys_and_values_in_one_cache():
    g = GraphBuilder()
    operands = [
        g.input("x", (1, 2, 16)),
        g.weights(16, 48, scale=0.3),
        g.weights(48),
        "",
        g.input("past", (2, 1, 2, 5, 8)),
    ]
    check_whole(g, g.op("Attention", *operands, outputs=2, num_heads=2, unidirectional=1, **CONTRIB))


@pytest.mark.parametrize(("shape", "positions"), [((1, 3, 32), [[4, 0, 2]]), ((1, 2, 3, 16), [2])])
def test_onnxruntimes_rotary_embedding(shape, positions):
    g = GraphBuilder()
    angles, positions = g.weights(9, 8), np.array(positions)
    source, places = g.dense(g.input("x", shape), shape[-1]), g.input("at", positions.shape, int)
    y = g.op("RotaryEmbedding", source, places, np.cos(angles), np.sin(angles), **CONTRIB)
    check_whole(g, [y], at=positions)


def written(g, form, past, rows, at, count):
    spread = g.op("Reshape", at, [1, 1, count, 1])
    if form == "elements":
        return g.op("ScatterElements", past, g.op("Expand", spread, [1, 2, count, 8]), rows, axis=2)
    grid = np.indices((1, 2, count))[..., None]
    heads = grid[1] if form == "grid" else 1 - grid[1]
    return g.op("ScatterND", past, g.op("Concat", grid[0], heads, g.op("Expand", spread, [1, 2, 1, 1]), axis=-1), rows)


@pytest.mark.parametrize("form", ["elements", "grid", "any"])
@pytest.mark.parametrize("positions", [[4], [-1, 2, 0], [3, 3]])
def test_a_spelled_out_cache_that_a_scatter_writes(form, positions):
    g, count = GraphBuilder(), len(positions)
    x, at = g.input("x", (1, 2, count, 8)), g.input("at", (count,), int)
    cache = written(g, form, g.input("past", (1, 2, 6, 8)), g.dense(x, 8), at, count)
    y = g.op("MatMul", x, g.op("Transpose", cache, perm=[0, 1, 3, 2]))
    network = check_whole(g, [y, cache], 2 * count * 8 * (8 + 6), at=np.array(positions))
    assert [each.name for each in network.inputs if each.must_be_finite] == ["x", "past"]


@pytest.mark.parametrize("spread", [(2, 1, 1), (2, 1, 8)])
def test_a_row_whose_position_differs_by_sample_or_element(spread):
    g = GraphBuilder()
    rows, at = g.dense(g.input("x", (2, 1, 8)), 8), g.op("Expand", g.input("at", spread, int), [2, 1, 8])
    cache = g.op("ScatterElements", g.input("past", (2, 6, 8)), at, rows, axis=-2)
    check_whole(g, [g.dense(cache, 4), cache], at=g.random.integers(-6, 6, spread))


def test_a_scatter_that_nothing_reads_stays_exact_on_the_cpu():
    g = GraphBuilder()
    rows = g.dense(g.input("x", (1, 2, 1, 8)), 8)
    network = lower(g.model(written(g, "grid", g.input("past", (1, 2, 6, 8)), rows, g.input("at", (1,), int), 1)))
    assert kinds(network) == ["conv"]
