"""The layers of a chain, their stripes, and the L2 that the chain needs."""

import functools
import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from mapper.placement.cost.chain_cost import InputLoad
from mapper.placement.cost.shares import Cell, cell_of
from mapper.placement.cuts import largest_cell, whole_output
from mapper.placement.l2_shares import CHAIN_GROWTH
from mapper.placement.plan import Grid
from mapper.placement.sketch import Spot
from snapshot_format.footprint import footprints
from snapshot_format.layer import LayerSpec
from snapshot_format.numbers import ROWS, ceil_div


class ChainLayer(NamedTuple):
    """One layer of a chain."""

    name: str
    spec: LayerSpec
    spot: Spot
    share: Cell
    """Its busiest column's part of the whole output."""
    outer: tuple[InputLoad, ...]
    """For each input, what comes from outside the chain."""
    inner: tuple[InputLoad, ...]
    stays: bool
    """Its output waits in L2 for later chains."""
    writes: float
    """What it writes to DDR, counted in spills of its output."""
    written_bytes: float
    """That, for a whole unit."""
    writing_cycles: float
    spill_cycles: float
    """What the profile adds to all its calls on one column."""

    @property
    def exchange_cycles(self) -> float:
        return sum(load.exchange_cycles for load in self.outer)

    @property
    def columns(self) -> slice:
        return slice(self.spot.first_column, self.spot.end_column)


class Stripe(NamedTuple):
    """A typical stripe of one layer, on its busiest column."""

    cell: Cell
    turns: int
    """The stripes of a sample in which the layer has rows left to make."""
    rows: int
    lead_rows: int
    """How far the layer runs ahead of its own share, to feed later layers' halos."""
    first_growth: float
    """How much larger that makes its first stripe."""


def stripe_of(layer: ChainLayer, samples: int, stripes: Grid, lead_rows: int) -> Stripe:
    rows = layer.spec.shape[ROWS]
    lead_rows = lead_rows if stripes.rows > 1 else 0
    turns = max(min(ceil_div((rows - lead_rows) * stripes.rows, rows), rows), 1)
    cuts = Grid(stripes.samples, min(stripes.rows, rows) if turns > 1 else 1)
    area = largest_cell(whole_output(layer.spec, samples), cuts)
    height = area.h1 - area.h0
    growth = min(1 + lead_rows / height, stripes.rows) if turns > 1 else 1
    return Stripe(cell_of(layer.spec, largest_cell(area, layer.spot.split)), turns, height, lead_rows, growth)


class ChainMemory(NamedTuple):
    working_bytes: int
    largest_buffer_bytes: int


def chain_memory(
    layers: Sequence[ChainLayer], stripes: Sequence[Stripe], consumers: Mapping[str, tuple[str, ...]]
) -> ChainMemory:
    """Weights, and rows kept for later stripes, stay throughout; the rest lives until its last consumer."""
    positions = {layer.name: index for index, layer in enumerate(layers)}
    changes = np.zeros((len(layers) + 2, max(layer.spot.end_column for layer in layers)))
    largest_bytes = 0.0

    def hold(layer: ChainLayer, first: int, last: int, size_bytes: float) -> None:
        changes[first, layer.columns] += size_bytes
        changes[last + 1, layer.columns] -= size_bytes

    for index, (layer, stripe) in enumerate(zip(layers, stripes, strict=True)):
        made_bytes = stripe.cell.output_bytes
        staged_bytes = 0
        for part, whole, inner, outer in zip(
            stripe.cell.input_bytes, layer.share.input_bytes, layer.inner, layer.outer, strict=True
        ):
            size_bytes = min(part, inner.staged_bytes + outer.staged_bytes)
            if part == whole and stripe.turns > 1:  # Every stripe reads all of it, so it is staged once.
                hold(layer, 0, len(layers), size_bytes)
                largest_bytes = max(largest_bytes, size_bytes)
            else:
                staged_bytes += size_bytes
        comes_early = any(outer.staged_bytes for outer in layer.outer)
        hold(layer, 0, len(layers), layer.share.weight_bytes)
        hold(layer, max(index - comes_early, 0), index, staged_bytes * stripe.first_growth)
        largest_bytes = max(
            largest_bytes, layer.share.weight_bytes, max(staged_bytes, made_bytes) * stripe.first_growth
        )
        if not layer.stays:
            later = [positions[name] for name in consumers[layer.name] if name in positions]
            leads = (stripes[at].lead_rows * layer.spec.shape[ROWS] / layers[at].spec.shape[ROWS] for at in later)
            lag_rows = stripe.lead_rows - min(leads, default=stripe.lead_rows)
            # A halo reaches as far back as ahead, or under a stride only back, and keeps whole stripes alive.
            has_halo = stripe.turns > 1 and any(_rereads_rows(layers[at].spec) for at in later)
            kept = min(max(math.ceil(2 * lag_rows / stripe.rows), has_halo), stripe.turns)
            hold(layer, 0, len(layers), kept * made_bytes)
            last = max(later, default=index) + bool(layer.writes)
            hold(layer, index, last, made_bytes * max(stripe.first_growth - kept, 1))
    return ChainMemory(int(CHAIN_GROWTH * changes.cumsum(axis=0).max()), int(largest_bytes))


@functools.lru_cache(maxsize=1 << 12)
def _rereads_rows(layer: LayerSpec) -> bool:
    """Whether its lower half reads some of the rows that its upper half has read."""
    whole, half = whole_output(layer, 1), layer.shape[ROWS] // 2
    if not half:
        return False
    upper, lower = (footprints(layer, box)[0] for box in (whole._replace(h1=half), whole._replace(h0=half)))
    return bool(upper and lower and lower.h0 < upper.h1)
