"""What runs where, and why."""

import numpy as np
import pytest
from onnx import TensorProto, helper

from mapper.errors import MapperError
from mapper.frontend import load_model
from mapper.frontend.partition import build_network
from mapper.ir.network import NpuSubgraph
from tests.frontend.lowering.harness import check, cpu_reasons, lower
from tests.onnx_builder import GraphBuilder


def sides(network):
    return "".join("N" if isinstance(step, NpuSubgraph) else "C" for step in network.steps)


def image(g):
    return g.input("x", (1, 4, 5, 7))


def on_cpu(g, x):
    return g.op("Asinh", x)


def test_npu_to_cpu_to_npu_beside_a_direct_edge():
    g = GraphBuilder()
    y = g.conv(image(g), 4)
    network = check(g.model(g.conv(g.op("Add", y, on_cpu(g, y)), 4)), on_npu=False)
    assert sides(network) == "NCN"
    assert list(cpu_reasons(network).values()) == ["the NPU has no rule for Asinh"]
    assert network.macs_npu == network.macs_total == 2 * 4 * 4 * 5 * 7


def test_branches_share_subgraphs():
    g = GraphBuilder()
    x = image(g)
    branches = [g.conv(on_cpu(g, x), 4), g.conv(x, 4), g.conv(on_cpu(g, on_cpu(g, x)), 4)]
    assert sides(check(g.model(g.op("Concat", *branches, axis=1)), on_npu=False)) == "CN"


def test_a_reason_gives_the_rule_and_the_offending_value():
    g = GraphBuilder()
    model = g.model(g.op("Pow", image(g), [2.0] * 7, name="up"))
    assert cpu_reasons(check(model, on_npu=False)) == {"up": "the exponent must be one number: it has 7"}


def test_the_failsafe_takes_its_node_alone():
    g = GraphBuilder()
    model = load_model(g.model(g.conv(g.conv(g.conv(image(g), 4), 8), 4)))
    network = build_network(model, failsafe={"conv1": "its tile needs 600 KB"})
    assert sides(network) == "NCN"
    assert [(node.name, node.reason, node.failsafe) for node in network.steps[1].nodes] == [
        ("conv1", "its tile needs 600 KB", True)
    ]
    assert network.macs_total - network.macs_npu == 4 * 8 * 5 * 7
    assert [node.step for node in network.nodes] == [0, 1, 2]


def test_outputs_that_are_inputs_constants_copies_or_used_inside():
    g = GraphBuilder()
    x = image(g)
    y = g.conv(x, 4)
    constant = g.op("Neg", g.weights(3))
    check(
        g.model(
            x,
            y,
            g.op("Identity", y),
            g.op("Flatten", y),
            g.op("Relu", y),
            g.op("Identity", x),
            constant,
            g.op("Shape", y),
        )
    )


def test_names_that_collide_once_punctuation_is_dropped():
    g = GraphBuilder()
    names = ["a/b", "a_b", "a.b", "a:b", "a/b/lookup", "a/b/move", "a/b~2", "../é <b>", "A/B"]
    x = g.input("a b", (1, 4, 5, 7))
    for index, name in enumerate(names):
        x = g.op("Add", x, g.weights(5, 7), outputs=[name], name=names[-1 - index])
    assert len(check(g.model(*names)).steps[0].outputs) == len(names)


def test_data_dependent_shapes_run_on_the_cpu():
    g = GraphBuilder()
    y = g.op("Flatten", g.conv(image(g), 4))
    kept = g.op("Compress", y, g.op("Greater", g.op("Squeeze", y), 0.0), axis=1)
    network = check(g.model(g.op("Relu", kept, name="after")), on_npu=False)
    assert sides(network) == "NC" and network.outputs[0].shape is None
    assert cpu_reasons(network)["after"].startswith("shapes must not depend on the data")


def branch(op_type, source):
    output = helper.make_tensor_value_info("inner", TensorProto.FLOAT, None)
    return helper.make_graph([helper.make_node(op_type, [source], ["inner"])], op_type, [], [output])


@pytest.mark.parametrize("known", [True, False])
def test_an_if_is_inlined_where_its_condition_is_known(known):
    g = GraphBuilder()
    y = g.conv(image(g), 4)
    condition = g.op("Greater", g.op("Size", y), 3) if known else g.input("flag", (), bool)
    chosen = g.op("If", condition, then_branch=branch("Relu", y), else_branch=branch("Neg", y))
    model = g.model(g.op("Conv", chosen, g.weights(4, 4, 1, 1)))
    assert sides(check(model, on_npu=False)) == ("N" if known else "NCN")


def test_float_arithmetic_on_indices_stays_exact():
    g = GraphBuilder()
    scaled = g.op("Mul", g.op("Cast", g.input("ids", (1, 6), np.int64), to=1), 301.0, name="scaled")
    rows = g.op("Gather", g.weights(2500, 6), g.op("Cast", scaled, to=7))
    network = check(g.model(g.dense(scaled, 3), rows), on_npu=False)
    assert "exact" in cpu_reasons(network)["scaled"]


@pytest.mark.parametrize("dtype", [np.int64, np.float32])
@pytest.mark.parametrize("product", ["Mul", "MatMul"])
def test_the_angles_of_a_positional_encoding_stay_exact(dtype, product):
    g = GraphBuilder()
    positions = g.op("Cast", g.input("positions", (1, 3, 1), dtype), to=1)
    angles = g.op(product, positions, np.array([[1, 0.1, 0.01, 0.001]], np.float32), name="angles")
    waves = g.op("Concat", g.op("Sin", angles, name="sin"), g.op("Cos", angles, name="cos"), axis=2)
    model = g.model(g.op("Sin", g.dense(waves, 5), name="activation"))
    network = check(model, feeds={"positions": np.array([[[3], [517], [999]]], dtype)}, on_npu=False)
    assert sides(network) == "CN" and {"angles", "sin", "cos"} <= cpu_reasons(network).keys()
    assert "activation" not in cpu_reasons(network)


def test_the_grid_of_a_warp_is_summed_on_the_cpu():
    g = GraphBuilder()
    x = image(g)
    flow = g.op("Div", g.op("Transpose", g.conv(x, 2, name="flow"), perm=[0, 2, 3, 1]), 7.0)
    grid = g.op("Add", flow, g.weights(5, 7, 2, scale=0.5), name="grid")
    network = check(g.model(g.conv(g.op("GridSample", g.conv(x, 4), grid, padding_mode="reflection"), 4)), on_npu=False)
    assert sides(network) == "NCN" and "coordinates" in cpu_reasons(network)["grid"]
    assert network.macs_npu == network.macs_total


def test_an_infinity_that_reaches_an_output_stays_infinite():
    g = GraphBuilder()
    masked = g.op("Add", g.conv(image(g), 4), np.array([0, 0, 0, -np.inf, 0, 0, 0], np.float32))
    assert sides(check(g.model(masked), on_npu=False)) == "NC"


def test_an_operator_that_nothing_can_run_is_named():
    g = GraphBuilder()
    with pytest.raises(MapperError, match=r"Mystery.*onnxruntime"):
        lower(g.model(g.op("Mystery", image(g), domain="com.example")))


def test_a_chain_of_ten_thousand_layers():
    g = GraphBuilder()
    x, weights = g.input("x", (1, 2, 2, 3)), g.constant(np.eye(2, dtype=np.float32).reshape(2, 2, 1, 1))
    for _ in range(10_000):
        x = g.op("Conv", x, weights)
    assert len(lower(g.model(x)).steps[0].graph.layers) == 10_000


def test_a_sine_of_an_input_over_a_short_period_stays_exact():
    g = GraphBuilder()
    waves = g.op("Sin", g.op("Div", g.input("time", (1, 16)), 0.001), name="sin")
    assert "angles" in cpu_reasons(check(g.model(g.dense(waves, 5)), on_npu=False))["sin"]
