import itertools
import random

import networkx
import pytest

from mapper.analyzer.diagrams import STAGES, Diagram, diagram
from mapper.analyzer.layout import BOX_HEIGHT, BOX_WIDTH, SLAB_BOXES, lay_out
from snapshot_format.details import read_details

pytestmark = pytest.mark.usefixtures("extra")


def numbered(count, arrows):
    return Diagram(tuple(f"node:{index}" for index in range(count)), tuple(sorted(set(arrows))))


@pytest.mark.parametrize("stage", STAGES)
def test_data_flows_from_input_to_output_through_every_box_and_partition(folder, stage):
    flow = diagram(read_details(folder / "awkward/details.json"), stage)
    graph = networkx.DiGraph([(flow.keys[source], flow.keys[target]) for source, target in flow.arrows])
    assert networkx.descendants(graph, "input:0") == set(flow.keys) - {"input:0"}
    assert networkx.ancestors(graph, "output:0") == set(flow.keys) - {"output:0"}


@pytest.mark.parametrize(("seed", "reach"), [(0, 3), (1, 12), (2, 200)])
def test_boxes_do_not_overlap_and_arrows_point_down(seed, reach):
    generator, count = random.Random(seed), SLAB_BOXES + 60
    places = generator.sample(range(count), count)
    arrows = [
        (places[max(0, at - generator.randint(1, far))], places[at]) for at in range(1, count) for far in (2, reach)
    ]
    flow = numbered(count, arrows)
    layout = lay_out(flow)
    assert sorted(box.key for box in layout.boxes) == sorted(flow.keys)
    for a, b in itertools.combinations(layout.boxes, 2):
        assert abs(a.x - b.x) >= BOX_WIDTH or abs(a.y - b.y) >= BOX_HEIGHT
    ends = [(layout.boxes[route.source], layout.boxes[route.target]) for route in layout.routes]
    assert {(a.key, b.key) for a, b in ends} == {(flow.keys[a], flow.keys[b]) for a, b in flow.arrows}
    assert all(a.y < b.y for a, b in ends)
    assert all(len(route.points) % 3 == 1 for route in layout.routes if route.points)


def test_ten_thousand_layers_stand_in_one_line():
    layout = lay_out(numbered(10_000, itertools.pairwise(range(10_000))))
    assert len({box.x for box in layout.boxes}) == 1
    assert len({box.y for box in layout.boxes}) == 10_000


def test_an_empty_graph_and_a_cycle_are_laid_out():
    assert lay_out(numbered(0, [])).boxes == ()
    assert len(lay_out(numbered(3, [(0, 1), (1, 2), (2, 1)])).routes) == 3
