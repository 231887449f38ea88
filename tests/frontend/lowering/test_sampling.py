import pytest

from tests.frontend.lowering.harness import check, cpu_reasons, kinds, lower
from tests.frontend.lowering.sampling_models import FAMILIES, draw
from tests.onnx_builder import GraphBuilder


@pytest.mark.parametrize("family", FAMILIES, ids=lambda family: family.__name__)
def test_any_attributes_match_onnxruntime(family):
    for seed in range(25):
        check(draw(family, seed), tolerance=2e-4)


def test_patches_that_lie_side_by_side_are_only_moved():
    g = GraphBuilder(opset=18)
    network = check(g.model(g.conv(g.op("Col2Im", g.input("x", (1, 12, 6)), [4, 6], [2, 2], strides=[2, 2]), 5)))
    assert [kind for kind in kinds(network) if kind != "move"] == ["conv"]


def test_a_computed_grid_on_a_large_map_stays_on_the_cpu():
    g = GraphBuilder()
    network = lower(g.model(g.op("GridSample", g.input("x", (1, 2, 8, 33)), g.input("grid", (1, 4, 4, 2)))))
    assert [reason.split(": ")[1] for reason in cpu_reasons(network).values()] == ["it has 16 points on [8, 33]"]
