"""A Plan unrolled into steps, in each of which one layer makes one kernel call a column."""

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from mapper.placement.cuts import cut, cut_span, whole_output
from mapper.placement.l2_shares import BAND_SHARE
from mapper.placement.plan import Chain, Grid, LayerPlan, Plan
from mapper.placement.problem import Problem, read_from
from snapshot_format.boxes import Box
from snapshot_format.footprint import footprints
from snapshot_format.numbers import ROWS, ceil_div

_MOST_SEPARATE_BUFFERS = 4
"""So few are worth keeping apart: the first can be sent on while the last is made."""


class ColumnCall(NamedTuple):
    column: int
    output: Box
    buffer: Box
    """The box of the buffer that receives `output`, which other calls may fill too."""


class KernelStep(NamedTuple):
    chain: int
    layer: LayerPlan
    calls: tuple[ColumnCall, ...]


def unroll(problem: Problem, plan: Plan) -> Iterator[KernelStep]:
    for index, chain in enumerate(plan.chains):
        if len(chain.layers) == 1:
            steps = _tile_steps(problem, chain.layers[0], plan.units.samples)
        else:
            steps = _stripe_steps(problem, chain, plan.units.samples)
        yield from (KernelStep(index, layer, calls) for layer, calls in steps if calls)


def _tile_steps(problem: Problem, layer: LayerPlan, samples: int) -> Iterator[tuple[LayerPlan, tuple[ColumnCall, ...]]]:
    tiles = layer.tiles
    shares = cut(whole_output(problem.specs[layer.layer], samples), layer.split)
    areas, blocks = Grid(tiles.samples, tiles.rows, tiles.width), Grid(channels=tiles.channels)
    columns = [(column, cut(share, areas)) for column, share in zip(layer.columns, shares, strict=True) if share]
    stays = layer.home == "l2" and bool(problem.readers[layer.layer])
    buffers = {column: _waiting_buffers(problem, layer, column_areas) for column, column_areas in columns if stays}
    order = list(itertools.product(range(areas.count), range(blocks.count)))
    if layer.channels_outer:
        order.sort(key=lambda pair: pair[1])
    for area_index, block_index in order:
        calls = []
        for column, column_areas in columns:
            area = column_areas[area_index]
            if area and (box := area if blocks.count == 1 else cut(area, blocks)[block_index]):
                calls.append(ColumnCall(column, box, buffers[column][area] if stays else box))
        yield layer, tuple(calls)


def _stripe_steps(problem: Problem, chain: Chain, samples: int) -> Iterator[tuple[LayerPlan, tuple[ColumnCall, ...]]]:
    names = [layer.layer for layer in chain.layers]
    stripes = chain.stripes.rows
    reached = [rows_reached(problem, names, stripe + 1, stripes) for stripe in range(stripes)]
    for first_sample, last_sample in cut_span(0, samples, chain.stripes.samples):
        calls = []
        for index, layer in enumerate(chain.layers):
            whole = whole_output(problem.specs[layer.layer], samples)._replace(n0=first_sample, n1=last_sample)
            edges = [0, *(targets[index] for targets in reached)]
            cells = [cut(whole._replace(h0=top, h1=end), layer.split) for top, end in itertools.pairwise(edges)]
            readers = problem.readers[layer.layer]
            only_waits = layer.home == "l2" and bool(readers) and not any(reader in names for reader in readers)
            calls.append(
                [
                    _stripe_calls(problem, layer, *each, only_waits)
                    for each in zip(layer.columns, zip(*cells, strict=True), strict=True)
                ]
            )
        for stripe in range(stripes):
            for layer, columns in zip(chain.layers, calls, strict=True):
                yield layer, tuple(call for column_calls in columns if (call := column_calls[stripe]))


def _stripe_calls(
    problem: Problem, layer: LayerPlan, column: int, boxes: Sequence[Box | None], only_waits: bool
) -> list[ColumnCall | None]:
    buffers = _waiting_buffers(problem, layer, boxes) if only_waits else {}
    return [box and ColumnCall(column, box, buffers.get(box, box)) for box in boxes]


def _waiting_buffers(problem: Problem, layer: LayerPlan, boxes: Sequence[Box | None]) -> dict[Box, Box]:
    """For one column's outputs that wait in L2. They share buffers, since readers copy what lies in many parts."""
    present = [box for box in boxes if box]
    if len(present) <= _MOST_SEPARATE_BUFFERS:
        return {box: box for box in present}
    element_bytes = problem.specs[layer.layer].result.element_bytes
    most_volume = BAND_SHARE * problem.target.device.memory_tile_bytes / element_bytes
    runs = [[present[0]]]
    for box in present[1:]:
        joined = runs[-1][0]._replace(h1=box.h1)
        if runs[-1][-1].h1 == box.h0 and joined._replace(h0=box.h0) == box and joined.volume <= most_volume:
            runs[-1].append(box)
        else:
            runs.append([box])
    return {box: run[0]._replace(h1=run[-1].h1) for run in runs for box in run}


def rows_reached(problem: Problem, names: Sequence[str], stripes_done: int, stripes: int) -> list[int]:
    """The rows that each layer of a chain must have made: its share, and what later layers read."""
    position = {problem.layers[name].output: index for index, name in enumerate(names)}
    reached = [ceil_div(problem.specs[name].shape[ROWS] * stripes_done, stripes) for name in names]
    for index in reversed(range(len(names))):
        spec, inputs = problem.specs[names[index]], problem.layers[names[index]].inputs
        needs = footprints(spec, whole_output(spec, 1)._replace(h1=reached[index]))
        for name, need in zip(inputs, needs, strict=True):
            for piece in problem.graph.pieces(name) if need else ():
                if need and piece.tensor in position and (read := read_from(piece, need)):
                    reached[position[piece.tensor]] = max(reached[position[piece.tensor]], read.h1)
    return reached
