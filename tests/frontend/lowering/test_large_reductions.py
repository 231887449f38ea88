"""Reductions and normalisations over more than a memory tile holds still fit the NPU."""

import pytest

import mapper
from tests.frontend.lowering.harness import check
from tests.onnx_builder import GraphBuilder
from tests.small_models import A080


def placed_wholly(model, folder):
    summary = mapper.compile(model, ip=A080, output=folder / "snap", precision="bf16", strategy="tensor_parallel")
    return (summary["npu_subgraphs"], summary["cpu_subgraphs"]) == (1, 0)


@pytest.mark.parametrize("groups", [1, 2])
def test_a_group_norm_of_a_large_map_as_pytorch_writes_it(groups, tmp_path):
    g = GraphBuilder()
    grouped = g.op("Reshape", g.conv(g.input("x", (1, 2, 90, 100)), 64), [1, groups, -1])
    normal = g.op("InstanceNormalization", grouped, g.weights(groups), g.weights(groups))
    model = g.model(g.conv(g.op("Reshape", normal, [1, 64, 90, 100]), 2))
    check(model, tolerance=1e-3)
    assert placed_wholly(model, tmp_path)


@pytest.mark.parametrize("op_type", ["ReduceMean", "ReduceSum", "ReduceMax", "ReduceMin"])
@pytest.mark.parametrize(("shape", "axis"), [((1, 20011, 3), 1), ((1, 300000), 1), ((1, 2, 150001), 2)])
def test_a_long_axis_with_or_without_a_divisor(op_type, shape, axis):
    g = GraphBuilder(opset=18)
    network = check(g.model(g.op(op_type, g.op("Sigmoid", g.input("x", shape)), [axis])))
    graph = network.steps[0].graph
    reductions = [layer for layer in graph.layers if hasattr(layer.stages[0].operator, "axes")]
    lengths = [
        graph.tensors[each.inputs[0]].shape[axis] for each in reductions for axis in each.stages[0].operator.axes
    ]
    assert 1 < max(lengths) <= 8192
