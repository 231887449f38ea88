"""What fusion joins, and what it must leave apart."""

import math

import numpy as np
import pytest

from mapper.ir.text import graph_text
from tests.frontend.lowering.harness import check, kinds
from tests.onnx_builder import GraphBuilder, random_inputs


def image(g, channels=8):
    return g.input("x", (1, channels, 6, 10))


def test_a_residual_block_is_its_convolutions():
    g = GraphBuilder()
    x = image(g)
    y = g.batch_norm(g.conv(g.op("Relu", g.batch_norm(g.conv(x, 8, 3, pads=[1] * 4))), 8))
    network = check(g.model(g.op("Relu", g.op("Add", x, y))))
    assert kinds(network) == ["conv", "conv+elementwise"]
    graph = network.steps[0].graph
    assert sorted(name for layer in graph.layers for name in layer.nodes) == sorted(node.name for node in g.nodes)
    assert "elementwise('x', previous, function=add, min=0) -> float32" in graph_text(graph)


def test_a_residual_add_joins_the_deeper_branch():
    g = GraphBuilder()
    x = image(g)
    main = g.conv(g.op("Relu", g.conv(x, 8)), 8)
    layers = check(g.model(g.op("Add", main, g.conv(x, 8)))).steps[0].graph.layers
    assert {layer.name: len(layer.stages) for layer in layers} == {"conv0": 1, "conv2": 2, "conv3": 1}


def test_one_weight_feeds_two_batch_norms():
    g = GraphBuilder()
    x, weights = image(g), g.constant(g.weights(4, 8, 3, 3))
    assert kinds(check(g.model(*(g.batch_norm(g.op("Conv", x, weights)) for _ in range(2))))) == ["conv", "conv"]


def test_a_result_with_another_use_is_not_folded_over():
    g = GraphBuilder()
    y = g.conv(image(g), 8)
    normal = g.batch_norm(y)
    assert kinds(check(g.model(y, normal, g.op("Relu", normal)))) == ["conv", "conv", "lookup"]


@pytest.mark.parametrize(("pads", "layers"), [([0, 0, 0, 0], 1), ([0, 0, 0, 1], 2), ([1, 0, 0, 0], 2)])
def test_a_shift_folds_into_its_consumer_only_without_padding(pads, layers):
    g = GraphBuilder()
    assert len(kinds(check(g.model(g.conv(g.batch_norm(image(g)), 8, 3, group=2, pads=pads))))) == layers


@pytest.mark.parametrize("op_type", ["Add", "Sub", "Mul", "Div", "Max", "Min"])
@pytest.mark.parametrize("shape", [(), (8, 1, 1), (10,), (1, 8, 6, 10)])
def test_a_constant_as_either_operand(op_type, shape):
    g = GraphBuilder()
    constant = g.constant(np.asarray(2 + np.abs(g.weights(*shape))))
    x = g.op("Exp", image(g))
    first, second = (g.op("Conv", x, np.abs(g.weights(8, 8, 1, 1))) for _ in range(2))
    assert len(kinds(check(g.model(g.op(op_type, constant, first), g.op(op_type, second, constant))))) == 3


SPELLED_ACTIVATIONS = {
    "silu": lambda g, x: g.op("Mul", g.op("Sigmoid", x), x),
    "hardswish": lambda g, x: g.op("Div", g.op("Mul", x, g.op("Clip", g.op("Add", x, 3.0), 0.0, 6.0)), 6.0),
    "gelu": lambda g, x: g.op("Mul", g.op("Mul", x, g.op("Add", g.op("Erf", g.op("Div", x, math.sqrt(2))), 1.0)), 0.5),
    "tanh gelu": lambda g, x: g.op(
        "Mul",
        g.op("Mul", 0.5, x),
        g.op("Add", 1.0, g.op("Tanh", g.op("Add", x, g.op("Mul", g.op("Pow", x, 3.0), 0.04)))),
    ),
    "mish": lambda g, x: g.op("Mul", x, g.op("Tanh", g.op("Softplus", x))),
    "leaky": lambda g, x: g.op("Max", x, g.op("Mul", x, 0.1)),
}


@pytest.mark.parametrize("name", SPELLED_ACTIVATIONS)
def test_a_spelled_out_activation_is_one_lookup(name):
    g = GraphBuilder()
    assert kinds(check(g.model(SPELLED_ACTIVATIONS[name](g, g.conv(image(g), 8))))) == ["conv+lookup"]


def attention(g, x, masked=lambda scores: scores):
    query, key, value = (
        g.op("Transpose", g.op("Reshape", g.dense(x, 24), [1, 7, 3, 8]), perm=order)
        for order in ([0, 2, 1, 3], [0, 2, 3, 1], [0, 2, 1, 3])
    )
    shares = g.op("Softmax", masked(g.op("Div", g.op("MatMul", g.op("Mul", query, 0.7), key), 2.0)), axis=-1)
    return g.dense(g.op("Reshape", g.op("Transpose", g.op("MatMul", shares, value), perm=[0, 2, 1, 3]), [1, 7, 24]), 24)


def test_attention_needs_no_move():
    g = GraphBuilder()
    found = kinds(check(g.model(attention(g, g.input("x", (1, 7, 24))))))
    assert found == ["conv", "conv", "conv", "matmul", "softmax", "matmul", "conv"]


def masked_model(style, fill):
    g = GraphBuilder()
    x, mask = g.input("x", (1, 7, 24)), g.op("Reshape", g.input("mask", (1, 7), np.int64), [1, 1, 1, 7])
    causal = np.tril(np.ones((7, 7), bool))
    masked = {
        "added": lambda scores: g.op("Add", scores, g.op("Where", g.op("Equal", mask, 0), fill, 0.0)),
        "filled": lambda scores: g.op("Where", g.op("Expand", g.op("Equal", mask, 0), [1, 3, 7, 7]), fill, scores),
        "causal": lambda scores: g.op("Where", causal, scores, fill),
        "multiplied": lambda scores: g.op(
            "Add", scores, g.op("Mul", g.op("Sub", 1.0, g.op("Cast", mask, to=1)), max(fill, -3.4e38))
        ),
    }[style]
    model = g.model(attention(g, attention(g, x, masked), masked))
    return model, random_inputs(model) | {"mask": np.array([[1, 1, 0, 1, 1, 0, 0]])}


MASKS = [(style, fill) for style in ("added", "filled", "causal", "multiplied") for fill in (-1e4, -3.4e38, -math.inf)]


@pytest.mark.parametrize(("style", "fill"), MASKS)
def test_masks_do_not_cut_attention_apart(style, fill):
    model, feeds = masked_model(style, fill)
    assert len(check(model, feeds=feeds, on_npu=False).npu_subgraphs) == 1


@pytest.mark.parametrize("zero", [0.0, [0.0]])
@pytest.mark.parametrize("mask", ["none", "constant", "input", "first", "float input"])
def test_pytorchs_guard_against_wholly_masked_rows_stays_on_the_npu(mask, zero):
    g = GraphBuilder()
    x, is_open = g.input("x", (1, 5, 8)), np.tril(np.ones((1, 5, 5), bool), -1)
    scores, feeds = g.op("MatMul", x, g.op("Transpose", x, perm=[0, 2, 1])), {}
    if mask == "float input":
        feeds = {"mask": np.where(is_open, 0, -np.inf).astype(np.float32)}
        scores = g.op("Add", scores, g.input("mask", (1, 5, 5)))
    elif mask != "none":
        feeds = {} if mask == "constant" else {"mask": is_open}
        added = g.op("Where", g.input("mask", (1, 5, 5), bool) if feeds else is_open, 0.0, -math.inf)
        scores = g.op("Add", added, scores) if mask == "first" else g.op("Add", scores, added)
    shares = g.op("Softmax", scores)
    model = g.model(g.op("MatMul", g.op("Where", g.op("IsNaN", shares), zero, shares), x))
    assert len(check(model, feeds=random_inputs(model) | feeds, on_npu=False).npu_subgraphs) == 1


def test_a_mask_over_a_sum_of_several_products_stays_on_the_npu():
    g = GraphBuilder()
    x = g.input("x", (1, 5, 8))
    terms = [g.op("Div", g.dense(x, 5), 3.0) for _ in range(3)]
    scores = g.op("Add", g.op("Add", *terms[:2]), terms[2])
    model = g.model(g.op("MatMul", g.op("Softmax", g.op("Where", g.input("mask", (1, 1, 5), bool), -1e4, scores)), x))
    assert len(check(model, on_npu=False).npu_subgraphs) == 1


def test_a_where_that_hides_nan_stays_a_where():
    g = GraphBuilder()
    roots = g.op("Sqrt", g.op("MatMul", g.input("x", (1, 4)), np.eye(4, dtype=np.float32)))
    model = g.model(g.op("Where", np.array([True, False, True, False]), g.op("Neg", roots), 0.0))
    check(model, feeds={"x": np.array([[1, -1, 4, -4]], np.float32)}, on_npu=False)


def test_flatten_into_a_dense_layer_moves_nothing():
    g = GraphBuilder()
    assert kinds(check(g.model(g.dense(g.op("Flatten", g.conv(image(g), 6)), 5)))) == ["conv", "conv"]


@pytest.mark.parametrize("shape", [(1, 8, 70, 90), (1, 60001), (1, 5000, 2, 6)])
def test_a_very_long_dense_layer_is_summed_in_blocks(shape):
    g = GraphBuilder()
    x = g.op("Relu", g.input("x", shape))
    layers = check(g.model(g.dense(g.op("Flatten", x), 3))).steps[0].graph.layers
    sizes = [layer.stages[0].weights.values[0].size for layer in layers if layer.stages[0].weights]
    assert sum(sizes) == math.prod(shape) and max(sizes) < 32768


def test_a_reshape_where_equal_dimensions_hide_the_layout():
    g = GraphBuilder()
    y = g.conv(g.input("x", (1, 3, 6, 6)), 6)
    y = g.op("Reshape", g.op("Transpose", y, perm=[0, 2, 3, 1]), [1, 6, 6, 6])
    assert kinds(check(g.model(g.conv(y, 6, 3)))) == ["conv", "move", "conv"]


def test_strided_slices_joined_again_are_one_rearrangement():
    g = GraphBuilder()
    x = g.conv(image(g), 8)
    pieces = [g.op("Slice", x, start, [99, 99], [2, 3], [2, 2]) for start in ([0, 0], [1, 0], [0, 1], [1, 1])]
    assert kinds(check(g.model(g.conv(g.op("Concat", *pieces, axis=1), 8, 3)))) == ["conv", "move", "conv"]


def test_local_response_and_unit_length():
    g = GraphBuilder()
    x = g.op("LRN", g.conv(image(g), 12), size=5, alpha=0.7, beta=0.6, bias=2.0)
    assert kinds(check(g.model(g.op("LpNormalization", x, axis=1))))[-1] == "normalize+lookup"


def test_a_concat_of_very_many_operands():
    g = GraphBuilder()
    x = image(g, 2)
    graph = check(g.model(g.op("Concat", *(g.op("Add", x, float(i)) for i in range(70)), axis=1))).steps[0].graph
    assert max(len(layer.inputs) for layer in graph.layers) == 32


@pytest.mark.parametrize("shape", [(1, 8, 6, 10), (1, 4, 100, 120)])
def test_instance_and_group_normalisation(shape):
    g = GraphBuilder(opset=21)
    x, channels = g.conv(g.input("x", shape), shape[1]), shape[1]
    x = g.op("InstanceNormalization", x, g.weights(channels), g.weights(channels))
    check(g.model(g.op("GroupNormalization", x, g.weights(channels), g.weights(channels), num_groups=2)))


@pytest.mark.parametrize(
    "equation", ["bhqd,bhkd->bhqk", "bqhd,bkhd->bhqk", "abcd,de->abec", "...ij,...kj", "abc,cd->d", "abc->ca"]
)
@pytest.mark.parametrize("constant", [False, True])
def test_einsum(equation, constant):
    g = GraphBuilder()
    terms = equation.split("->")[0].replace("...", "ab").split(",")
    first, *others = ([2 + ord(letter) % 4 for letter in term] for term in terms)
    operands = [g.input("x", first), *(g.weights(*shape) if constant else g.input("y", shape) for shape in others)]
    check(g.model(g.op("Einsum", *operands, equation=equation)))
