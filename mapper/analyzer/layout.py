"""Lays a diagram out with Graphviz, which sees only numbered boxes of one size and never a model's names.

Graphviz's time grows faster than a graph, so a large one is cut at its narrowest places into slabs.
"""

import heapq
import itertools
import threading
from collections.abc import Iterator, Sequence
from typing import Final

from mapper.analyzer.diagrams import Diagram
from snapshot_format.record import Record

BOX_WIDTH: Final = 200
BOX_HEIGHT: Final = 42
SLAB_BOXES: Final = 300
_SLAB_RANKS_CROSSED: Final = 1500
"""Graphviz adds a hidden box wherever an arrow crosses a rank. Arrows past this budget are left to the page."""
_GAP: Final = 26
_POINTS_PER_INCH: Final = 72
_GRAPHVIZ: Final = threading.Lock()

_Arrow = tuple[int, int]
_Point = tuple[int, int]


class NodeBox(Record, frozen=True):
    key: str
    x: int
    y: int
    """Its centre, in pixels from the top left."""


class Route(Record, frozen=True):
    source: int
    target: int
    """These index `DiagramLayout.boxes`."""
    points: tuple[_Point, ...]
    """A cubic Bezier spline, or none if the page is to draw a plain curve."""


class DiagramLayout(Record, frozen=True):
    box_width: int
    box_height: int
    boxes: tuple[NodeBox, ...]
    routes: tuple[Route, ...]


def lay_out(diagram: Diagram) -> DiagramLayout:
    order = _flow_order(len(diagram.keys), diagram.arrows)
    places = {box: place for place, box in enumerate(order)}
    arrows = [(places[source], places[target]) for source, target in diagram.arrows]
    sources: list[list[int]] = [[] for _ in order]
    for source, target in arrows:
        if source < target:
            sources[target].append(source)

    centres: list[_Point] = []
    splines: dict[_Arrow, tuple[_Point, ...]] = {}
    top = 0
    for slab in _slabs(sources):
        own_centres, own_splines = _run_dot(slab, _affordable_arrows(slab, sources))
        entries = ((source, box) for box in slab for source in sources[box] if source < slab.start)
        left = next((centres[source][0] - own_centres[box - slab.start][0] for source, box in entries), 0)
        centres += [(x + left, y + top) for x, y in own_centres]
        splines |= {arrow: tuple((x + left, y + top) for x, y in points) for arrow, points in own_splines.items()}
        top += max(y for _, y in own_centres) + BOX_HEIGHT // 2 + _GAP
    return DiagramLayout(
        BOX_WIDTH,
        BOX_HEIGHT,
        tuple(NodeBox(diagram.keys[box], *centre) for box, centre in zip(order, centres, strict=True)),
        tuple(Route(*arrow, splines.get(arrow, ())) for arrow in arrows),
    )


def _flow_order(count: int, arrows: Sequence[_Arrow]) -> list[int]:
    """Each box after those that feed it, and otherwise as given. A damaged file's cycles come last."""
    waiting = [0] * count
    targets: list[list[int]] = [[] for _ in range(count)]
    for source, target in arrows:
        waiting[target] += 1
        targets[source].append(target)
    ready = [box for box in range(count) if not waiting[box]]
    order = []
    while ready:
        order.append(heapq.heappop(ready))
        for target in targets[order[-1]]:
            waiting[target] -= 1
            if not waiting[target]:
                heapq.heappush(ready, target)
    return order + [box for box in range(count) if waiting[box]]


def _slabs(sources: Sequence[Sequence[int]]) -> Iterator[range]:
    changes = [0] * (len(sources) + 1)
    for target, own in enumerate(sources):
        for source in own:
            changes[source + 1] += 1
            changes[target + 1] -= 1
    arrows_cut = list(itertools.accumulate(changes))
    start = 0
    while len(sources) - start > SLAB_BOXES:
        end = min(range(start + SLAB_BOXES, start + SLAB_BOXES // 2, -1), key=arrows_cut.__getitem__)
        yield range(start, end)
        start = end
    if sources:
        yield range(start, len(sources))


def _affordable_arrows(slab: range, sources: Sequence[Sequence[int]]) -> list[_Arrow]:
    ranks: dict[int, int] = {}
    for box in slab:
        ranks[box] = 1 + max((ranks[source] for source in sources[box] if source in slab), default=0)
    by_length = sorted(
        (ranks[box] - ranks[source] - 1, source, box) for box in slab for source in sources[box] if source in slab
    )
    crossed = itertools.accumulate(length for length, _, _ in by_length)
    kept = (arrow[1:] for arrow, total in zip(by_length, crossed, strict=True) if total <= _SLAB_RANKS_CROSSED)
    return sorted(kept)


def _run_dot(slab: range, arrows: Sequence[_Arrow]) -> tuple[list[_Point], dict[_Arrow, tuple[_Point, ...]]]:
    import pygraphviz

    gap = _GAP / _POINTS_PER_INCH
    with _GRAPHVIZ:  # Graphviz keeps its state in globals.
        graph = pygraphviz.AGraph(directed=True, ranksep=gap, nodesep=gap, nslimit=4, mclimit=0.5)
        width, height = BOX_WIDTH / _POINTS_PER_INCH, BOX_HEIGHT / _POINTS_PER_INCH
        graph.node_attr.update(shape="box", fixedsize="true", label="", width=width, height=height)
        graph.edge_attr.update(arrowhead="none")
        graph.add_nodes_from(slab)
        graph.add_edges_from(arrows)
        graph.layout("dot")
        top = float(graph.graph_attr["bb"].split(",")[3])
        centres = [_point(graph.get_node(box).attr["pos"], top) for box in slab]
        splines = {
            arrow: tuple(_point(text, top) for text in (graph.get_edge(*arrow).attr["pos"] or "").split())
            for arrow in arrows
        }
        graph.close()
    return centres, splines


def _point(text: str, top: float) -> _Point:
    x, y = map(float, text.split(","))
    return round(x), round(top - y)
