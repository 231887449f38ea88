"""Seeded graphs agree with onnxruntime before and after fusion, whatever the partition."""

import math

import numpy as np
import pytest

from mapper.frontend import load_model
from mapper.frontend.partition import build_network
from mapper.ir.passes.fuse import fuse
from mapper.ir.validate import validate_network
from tests.frontend.lowering.harness import check, run_network
from tests.onnx_builder import GraphBuilder, random_inputs, run_onnxruntime
from tests.random_models import random_cnn, random_model


@pytest.mark.parametrize("make", [random_cnn, random_model])
def test_random_models_run_wholly_on_the_npu(make):
    for seed in (*range(20), 421):
        assert len(check(make(seed)).steps) == 1


def test_any_nodes_can_be_sent_to_the_cpu():
    for seed in range(20):
        proto = random_model(seed)
        model, feeds = load_model(proto), random_inputs(proto)
        random = np.random.default_rng(seed)
        failsafe = {node.name: "too large" for node in model.nodes if random.random() < 0.15}
        network = build_network(model, failsafe=failsafe)
        assert {node.name for step in network.cpu_subgraphs for node in step.nodes if node.failsafe} == failsafe.keys()
        for each in (network, fuse(network)):
            validate_network(each)
            for actual, expected in zip(run_network(each, feeds), run_onnxruntime(proto, feeds), strict=True):
                np.testing.assert_allclose(actual, expected, atol=1e-4 * np.abs(expected).max() + 1e-7)


def _factors(random, size):
    dims = [1] * int(random.integers(1, 6))
    for prime in (2, 3, 5, 7, 11, 13):
        while size % prime == 0:
            dims[random.integers(len(dims))] *= prime
            size //= prime
    dims[0] *= size
    return dims


def _rearranged(g, x):
    random, shape = g.random, g.shape(x)
    axis = int(random.integers(len(shape)))
    some_ones = [size if random.random() < 0.5 else 1 for size in shape]
    step = int(random.choice([1, 1, 2, -1, -2]))
    steps = [
        lambda: g.op("Reshape", x, _factors(random, math.prod(shape))),
        lambda: g.op("Reshape", x, _factors(random, math.prod(shape))),
        lambda: g.op("Transpose", x, perm=random.permutation(len(shape)).tolist()),
        lambda: g.op("Transpose", x, perm=random.permutation(len(shape)).tolist()),
        lambda: g.op("Slice", x, [shape[axis] // 2], [99999 if step > 0 else -99999], [axis], [step]),
        lambda: g.op("Gather", x, random.integers(-shape[axis], shape[axis], random.integers(1, 5)), axis=axis),
        lambda: g.op("Concat", x, g.op(str(random.choice(["Neg", "Identity"])), x), axis=axis),
        lambda: g.op("Concat", g.weights(*shape[:axis], 2, *shape[axis + 1 :]), x, axis=axis),
        lambda: g.op("Expand", x, [max(size, 2) for size in shape]),
        lambda: g.op("Tile", x, [1 + (each == axis) for each in range(len(shape))]),
        lambda: g.op("Sub", g.weights(*some_ones), x),
        lambda: g.op("Mul", x, g.input(f"y{len(g.nodes)}", some_ones)),
        lambda: g.op("Add", *(g.op("ReduceMax", x, axes=[int(random.integers(len(shape)))]) for _ in range(2))),
        lambda: g.op("Softmax", x, axis=axis),
        lambda: g.op("Tanh", x),
        lambda: g.op("MatMul", x, g.weights(shape[-1], 6, scale=shape[-1] ** -0.5)),
        lambda: g.op(
            "MatMul",
            g.weights(4, shape[-min(2, len(shape))], scale=0.2),
            g.op("Unsqueeze", x, [-1 if len(shape) == 1 else 0]),
        ),
        lambda: g.op("MatMul", x, g.input(f"y{len(g.nodes)}", [*some_ones[:-2], shape[-1], 3])),
    ]
    return steps[random.integers(len(steps) if math.prod(shape) < 3000 and len(shape) < 7 else 6)]()


def layout_model(seed):
    g = GraphBuilder(seed)
    values = [g.op("Abs", g.input("x", _factors(g.random, int(g.random.choice([36, 64, 120, 360])))))]
    for _ in range(g.random.integers(2, 9)):
        values.append(_rearranged(g, values[-1]))
    return g.model(*dict.fromkeys([values[-1], values[g.random.integers(len(values))]]))


def test_any_chain_of_rearrangements_and_consumers():
    for seed in range(120):
        check(layout_model(seed))
