"""Sketches for a decoder's step, whose layers are so small that starting one takes longer than computing it.

Each layer gets only the columns that repay their exchanges, and attention keeps each shared head on columns of its own,
so that its cache is fetched once. The estimate sees neither that a cache comes far ahead, nor how many small
transfers get in one another's way. So these are judged by the simulator alone.
"""

import itertools
import math
from dataclasses import replace
from typing import Final

from mapper.placement.context import Context
from mapper.placement.cost.costs import Costs
from mapper.placement.cost.layer import kernel_cycles
from mapper.placement.cuts import whole_output
from mapper.placement.plan import MOST_MEMORY_STREAMS, Grid
from mapper.placement.problem import Problem
from mapper.placement.sketch import Sketch, Spot, layer_by_layer
from mapper.placement.splits import rows_or_channels
from mapper.target.dma import memory_bytes_per_cycle
from mapper.target.kernel_work import layer_macs
from mapper.target.wiring import LANE_REACH
from snapshot_format.layer import LayerSpec
from snapshot_format.numbers import CHANNEL_GROUP, CHANNELS, ROWS, WIDTH, ceil_div
from snapshot_format.operators import Conv, MatMul, Softmax

_MOST_TOKENS: Final = 64
_BLOCKS_AHEAD: Final = 256
"""Enough for the last layer's weights to come while DDR idles before it."""
_COMPUTING_SHARES: Final = (0.5, 0.25)
"""Of a layer's fixed cost: how long each of its columns is to compute."""
_OVERBOOKING: Final = 1.5
"""A memory serves this many times the streams that would fill it, since each idles while it starts."""


def narrow_sketches(context: Context) -> list[Sketch]:
    """None unless the graph attends to a cache, with few tokens."""
    problem = context.problem
    attending = (layer for layer in problem.graph.layers if isinstance(layer.stages[0].operator, MatMul))
    tokens = [
        problem.specs[layer.name].shape[ROWS]
        for layer in attending
        if any(problem.graph.tensors[name].is_state for name in problem.graph.sources(layer))
    ]
    if not tokens or max(tokens) > _MOST_TOKENS:
        return []
    costs, (narrower, wider) = context.costs(context.units()), _COMPUTING_SHARES
    if max(tokens) > 1:  # For a prompt the wider one gains little, and is slow to simulate.
        return [_sketch(costs, narrower)]
    streams = math.ceil(_OVERBOOKING * memory_bytes_per_cycle(costs.device) / costs.device.streams.bytes_per_cycle)
    return [replace(_sketch(costs, narrower), memory_streams=min(streams, MOST_MEMORY_STREAMS)), _sketch(costs, wider)]


def _sketch(costs: Costs, share: float) -> Sketch:
    problem, columns = costs.problem, costs.units.columns
    budget_cycles = max(share * costs.device.profile.layer_overhead_cycles, 1)
    spots: dict[str, Spot] = {}
    fetched_bytes = [0] * columns

    def emptiest(name: str, split: Grid, within: range = range(columns)) -> Spot:
        """Layers take turns over the columns, so that all of L2 and every DDR channel serve their fetches."""
        first = min(within[: len(within) - split.count + 1], key=lambda at: sum(fetched_bytes[at : at + split.count]))
        cell = costs.share(name, split)
        for column in range(first, first + split.count):
            fetched_bytes[column] += sum(cell.input_bytes) + cell.weight_bytes
        return Spot(first, split)

    for name, spec in problem.specs.items():
        before = [spots[each] for each in problem.feeders[name]]
        by_heads = next((each for each in before if each.split.width > 1), None)
        wanted = min(math.ceil(kernel_cycles(spec, whole_output(spec, 1), costs.device) / budget_cycles), columns)
        if isinstance(spec.operator, MatMul | Softmax) and by_heads:
            split = _by_heads(spec, by_heads.split.width)
            spots[name] = Spot(by_heads.first_column + (by_heads.split.count - split.count) // 2, split)
        elif isinstance(spec.operator, MatMul) and (heads := _even_share(spec.operator.matrices(1), columns)) > 1:
            spots[name] = emptiest(name, _by_heads_and_keys(spec, heads, wanted, columns))
        elif len(siblings := _siblings(problem, name)) > 1:
            within = _own_columns(siblings, name, columns)
            spots[name] = emptiest(name, rows_or_channels(spec, min(wanted, len(within))), within)
        elif isinstance(spec.operator, Conv | MatMul):
            split = rows_or_channels(spec, wanted)
            spots[name] = next((each for each in before if each.split == split), None) or emptiest(name, split)
        else:
            split = Grid(rows=min(wanted, spec.shape[ROWS]))
            spots[name] = Spot(min(before[0].first_column if before else 0, columns - split.count), split)
    sketch = layer_by_layer(costs.units, spots)
    return replace(sketch, prefetch=_BLOCKS_AHEAD, puts_off_fetches=False, avoids_tiles=True)


def _siblings(problem: Problem, name: str) -> dict[str, int]:
    """A Conv and the others that wait for the same layers, each with its MACs."""
    feeders = problem.feeders[name]
    if not feeders or not isinstance(problem.specs[name].operator, Conv):
        return {}
    alike = (each for each in problem.readers[feeders[0]] if problem.feeders[each] == feeders)
    return {each: layer_macs(problem.specs[each]) for each in alike if isinstance(problem.specs[each].operator, Conv)}


def _own_columns(siblings: dict[str, int], name: str, columns: int) -> range:
    """In proportion to its work, so that they all run side by side."""
    sums = [0, *itertools.accumulate(siblings.values())]
    first, end = (columns * each // sums[-1] for each in sums[list(siblings).index(name) :][:2])
    return range(first, max(end, first + 1))


def _even_share(heads: int, columns: int) -> int:
    return max(count for count in range(1, min(heads, columns) + 1) if heads % count == 0)


def _by_heads(spec: LayerSpec, count: int) -> Grid:
    if spec.shape[WIDTH] >= count:
        return Grid(width=count)
    return rows_or_channels(spec, count) if spec.shape[CHANNELS] >= count else Grid()


def _by_heads_and_keys(spec: LayerSpec, heads: int, wanted: int, columns: int) -> Grid:
    """Scores are also cut along the keys, as far as the column that takes a head next stays within a move's reach."""
    split = _by_heads(spec, heads)
    if split.width == 1 or spec.shape[ROWS] > 1:
        return split
    most = min(columns // heads, 1 + 2 * LANE_REACH // heads, ceil_div(spec.shape[CHANNELS], CHANNEL_GROUP))
    return Grid(width=heads, channels=min(ceil_div(wanted, heads), most))
