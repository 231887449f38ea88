"""Sketches for a decoder's step, whose layers are so small that starting one takes longer than computing it.

Each layer gets only the columns that repay their exchanges, and attention keeps each shared head on one column, so that
its cache is fetched once, in long runs. The estimate sees neither that a cache comes far ahead, nor how many small
transfers get in one another's way. So these are judged by the simulator alone.
"""

import math
from dataclasses import replace
from typing import Final

from mapper.placement.context import Context
from mapper.placement.cost.costs import Costs
from mapper.placement.cost.layer import kernel_cycles
from mapper.placement.cuts import whole_output
from mapper.placement.plan import Grid
from mapper.placement.sketch import Sketch, Spot, layer_by_layer
from mapper.placement.splits import rows_or_channels
from snapshot_format.layer import LayerSpec
from snapshot_format.numbers import CHANNELS, ROWS, WIDTH
from snapshot_format.operators import Conv, MatMul, Softmax

_MOST_TOKENS: Final = 64
_BLOCKS_AHEAD: Final = 256
"""Enough for the last layer's weights to come while DDR idles before it."""
_COMPUTING_SHARES: Final = (0.5, 0.25)
"""Of a layer's fixed cost: how long each of its columns is to compute."""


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
    # For a prompt the wider one gains little, and is slow to simulate.
    shares = _COMPUTING_SHARES if max(tokens) == 1 else _COMPUTING_SHARES[:1]
    return [_sketch(context.costs(context.units()), share) for share in shares]


def _sketch(costs: Costs, share: float) -> Sketch:
    problem, columns = costs.problem, costs.units.columns
    budget_cycles = max(share * costs.device.profile.layer_overhead_cycles, 1)
    spots: dict[str, Spot] = {}
    fetched_bytes = [0] * columns

    def emptiest(name: str, split: Grid) -> Spot:
        """Layers take turns over the columns, so that all of L2 and every DDR channel serve their fetches."""
        first = min(range(columns - split.count + 1), key=lambda at: sum(fetched_bytes[at : at + split.count]))
        cell = costs.share(name, split)
        for column in range(first, first + split.count):
            fetched_bytes[column] += sum(cell.input_bytes) + cell.weight_bytes
        return Spot(first, split)

    for name, spec in problem.specs.items():
        before = [spots[each] for each in problem.feeders[name]]
        by_heads = next((each for each in before if each.split.width > 1), None)
        wanted = min(math.ceil(kernel_cycles(spec, whole_output(spec, 1), costs.device) / budget_cycles), columns)
        if isinstance(spec.operator, MatMul | Softmax) and by_heads:
            spots[name] = Spot(by_heads.first_column, _by_heads(spec, by_heads.split.width))
        elif isinstance(spec.operator, MatMul) and (heads := _even_share(spec.operator.matrices(1), columns)) > 1:
            spots[name] = emptiest(name, _by_heads(spec, heads))
        elif isinstance(spec.operator, Conv | MatMul):
            split = rows_or_channels(spec, wanted)
            spots[name] = next((each for each in before if each.split == split), None) or emptiest(name, split)
        else:
            split = Grid(rows=min(wanted, spec.shape[ROWS]))
            spots[name] = Spot(min(before[0].first_column if before else 0, columns - split.count), split)
    return replace(layer_by_layer(costs.units, spots), prefetch=_BLOCKS_AHEAD, puts_off_fetches=False)


def _even_share(heads: int, columns: int) -> int:
    return max(count for count in range(1, min(heads, columns) + 1) if heads % count == 0)


def _by_heads(spec: LayerSpec, count: int) -> Grid:
    if spec.shape[WIDTH] >= count:
        return Grid(width=count)
    return rows_or_channels(spec, count) if spec.shape[CHANNELS] >= count else Grid()
