"""Finds what a quantized graph is certain to lose, so that it is not lost in silence."""

from collections.abc import Iterator

from mapper.ir.graph import Graph
from mapper.quantize.calibration.statistics import GraphStatistics
from mapper.quantize.structure import only_selects
from snapshot_format import operators as ops

FEWEST_STEPS = 2


def rounded_away(graph: Graph, statistics: GraphStatistics) -> Iterator[str]:
    """A message for each Concat with an operand that spans next to nothing of its 8-bit result."""
    for layer in graph.layers:
        number = graph.tensors[layer.output].type
        if isinstance(layer.stages[0].operator, ops.Concat) and only_selects(layer) and number.is_integer:
            small = (
                name
                for name in layer.inputs
                if name in statistics and 0 < statistics[name].magnitude < FEWEST_STEPS * number.scale
            )
            if name := next(small, None):
                yield (
                    f"{layer.name!r} joins {name!r} to far larger values, and INT8 rounds it to almost nothing. "
                    "Use --precision auto, or name the layers that read it with --bf16-layer."
                )
