from dataclasses import replace

import pytest

from mapper.errors import IllegalProgramError
from mapper.ir.validate import validate_network
from tests.frontend.lowering.harness import kinds, lower
from tests.onnx_builder import GraphBuilder


def _with_stage(layer, **changes):
    return replace(layer, stages=(replace(layer.stages[0], **changes),))


DAMAGE = {
    "before it is made": lambda first, second: (second, first),
    "is made twice": lambda first, second: (first, replace(first, name="again"), second),
    "is used twice": lambda first, second: (first, replace(second, name=first.name)),
    "unknown tensor 'lost'": lambda first, second: (first, replace(second, inputs=("lost",))),
    "not each made by a layer": lambda first, second: (first,),
    "convolutions have weights": lambda first, second: (first, _with_stage(second, weights=None)),
    "its weights have shape": lambda first, second: (first, _with_stage(second, weights=first.stages[0].weights)),
}


@pytest.mark.parametrize("fault", DAMAGE)
def test_a_damaged_graph_is_reported_as_a_fault_of_the_compiler(fault):
    g = GraphBuilder()
    network = lower(g.model(g.conv(g.conv(g.input("x", (1, 3, 8, 8)), 8, kernel=3), 4)))
    (step,) = network.steps
    graph = replace(step.graph, layers=DAMAGE[fault](*step.graph.layers))
    with pytest.raises(IllegalProgramError, match=f"{fault}.*a fault in mapper, not in the model"):
        validate_network(replace(network, steps=(replace(step, graph=graph),)))


def test_a_window_that_fusion_will_split_is_valid():
    g = GraphBuilder()
    pooled = g.op("MaxPool", g.input("x", (1, 1, 4200, 4200)), kernel_shape=[4100, 4100])
    assert kinds(lower(g.model(pooled))) == ["pool", "pool"]
