"""A Plan unrolled into steps, in each of which one layer makes one kernel call a column."""

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from mapper.placement.cuts import cut, cut_span, whole_output
from mapper.placement.plan import Chain, Grid, LayerPlan, Plan
from mapper.placement.problem import Problem, read_from
from snapshot_format.boxes import Box
from snapshot_format.footprint import footprints
from snapshot_format.numbers import ROWS, ceil_div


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
    order = list(itertools.product(range(areas.count), range(blocks.count)))
    if layer.channels_outer:
        order.sort(key=lambda pair: pair[1])
    for area_index, block_index in order:
        calls = []
        for column, column_areas in columns:
            area = column_areas[area_index]
            if area and (box := area if blocks.count == 1 else cut(area, blocks)[block_index]):
                calls.append(ColumnCall(column, box, area if stays else box))
        yield layer, tuple(calls)


def _stripe_steps(problem: Problem, chain: Chain, samples: int) -> Iterator[tuple[LayerPlan, tuple[ColumnCall, ...]]]:
    names = [layer.layer for layer in chain.layers]
    stripes = chain.stripes.rows
    reached = [rows_reached(problem, names, stripe + 1, stripes) for stripe in range(stripes)]
    for first_sample, last_sample in cut_span(0, samples, chain.stripes.samples):
        done = [0] * len(names)
        for targets in reached:
            for index, layer in enumerate(chain.layers):
                if targets[index] > done[index]:
                    whole = whole_output(problem.specs[layer.layer], samples)
                    stripe = whole._replace(n0=first_sample, n1=last_sample, h0=done[index], h1=targets[index])
                    cells = zip(layer.columns, cut(stripe, layer.split), strict=True)
                    yield layer, tuple(ColumnCall(column, box, box) for column, box in cells if box)
                    done[index] = targets[index]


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
