"""A fixed batch is cut into samples exactly where nothing mixes them."""

import numpy as np
import pytest

from tests.frontend.lowering.harness import check
from tests.onnx_builder import GraphBuilder


def tokens(g, x):
    return g.op("Transpose", g.op("Reshape", x, [3, 4, -1]), perm=[0, 2, 1])


def heads_in_the_batch(g, x):
    heads = g.op("Reshape", x, [6, 10, 6])
    return g.op("Reshape", g.op("MatMul", heads, g.op("Transpose", heads, perm=[0, 2, 1])), [3, -1])


def time_first(g, x):
    rows = g.op("Reshape", g.op("Transpose", tokens(g, x), perm=[1, 0, 2]), [90, 4])
    return g.op("Transpose", g.op("Reshape", g.dense(rows, 5), [30, 3, 5]), perm=[1, 0, 2])


def recurrent(g, x):
    steps, start = g.op("Transpose", tokens(g, x), perm=[1, 0, 2]), np.zeros((1, 3, 2), np.float32)
    states = g.op("LSTM", steps, g.weights(1, 8, 4), g.weights(1, 8, 2), "", "", start, start, hidden_size=2)
    return g.op("Transpose", states, perm=[2, 0, 1, 3])


APART = {
    "dense": lambda g, x: g.op("Gemm", g.op("Flatten", g.batch_norm(x)), g.weights(120, 5), g.weights(5)),
    "class token": lambda g, x: g.op("Concat", g.op("Expand", g.weights(1, 1, 4), [3, 1, 4]), tokens(g, x), axis=1),
    "resize to sizes": lambda g, x: g.op("Resize", x, "", "", [3, 4, 10, 9]),
    "softmax": lambda g, x: g.op("Softmax", g.op("ReduceMean", x, axes=[2], keepdims=0), axis=1),
    "heads in the batch": heads_in_the_batch,
    "time first": time_first,
    "lstm": recurrent,
}
MIXED = {
    "softmax": lambda g, x: g.op("Softmax", x, axis=0),
    "mean": lambda g, x: g.op("Sub", x, g.op("ReduceMean", x, axes=[0])),
    "a constant for each sample": lambda g, x: g.op("Add", x, g.weights(3, 1, 1, 1)),
    "reversed": lambda g, x: g.op("Slice", x, [-1], [-9], [0], [-1]),
    "gathered": lambda g, x: g.op("Gather", x, [1, 2, 0]),
    "shifted": lambda g, x: g.op("Pad", x, [1, 0, 0, 0, -1, 0, 0, 0]),
    "similarity": lambda g, x: g.op("Gemm", g.op("Flatten", x), g.op("Flatten", x), transB=1),
    "reshaped across": lambda g, x: g.op("Reshape", g.op("Softmax", g.op("Reshape", x, [2, -1])), [3, -1]),
    "batch not first": lambda g, x: g.op("Transpose", g.op("Reshape", x, [3, 3, -1]), perm=[1, 0, 2]),
    "interleaved": lambda g, x: g.op("Reshape", g.op("Transpose", x, perm=[1, 0, 2, 3]), [12, -1]),
    "unknown operator": lambda g, x: g.op("CumSum", x, 0),
}


def network_of(tail):
    g = GraphBuilder()
    return check(g.model(tail(g, g.conv(g.input("x", (3, 2, 5, 6)), 4, 3, pads=[1] * 4))), on_npu=False)


@pytest.mark.parametrize("name", APART)
def test_independent_samples_are_cut_apart(name):
    network = network_of(APART[name])
    assert (network.model_batch, network.samples_per_execution, network.inputs[0].shape) == (3, 1, (1, 2, 5, 6))


@pytest.mark.parametrize("name", MIXED)
def test_mixed_samples_stay_one_execution(name):
    network = network_of(MIXED[name])
    assert (network.model_batch, network.samples_per_execution, network.inputs[0].shape) == (3, 3, (3, 2, 5, 6))
    assert network.nodes[0].macs == 4 * 2 * 9 * 5 * 6


def test_the_steps_of_a_recurrent_layer_are_not_samples():
    g = GraphBuilder()
    network = check(
        g.model(g.op("GRU", g.input("x", (6, 2, 4)), g.weights(1, 9, 4), g.weights(1, 9, 3), hidden_size=3))
    )
    assert (network.model_batch, network.macs_total) == (1, 6 * 2 * 9 * (4 + 3))
