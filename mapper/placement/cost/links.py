"""The layers of a chain, their stripes, and the L2 that the chain needs."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from mapper.placement.cost.price import Intake
from mapper.placement.cost.shares import Cell, cell_of
from mapper.placement.cuts import largest_cell, whole_output
from mapper.placement.plan import Grid
from mapper.placement.sketch import Spot
from snapshot_format.layer import LayerSpec
from snapshot_format.numbers import ROWS, ceil_div

_FRAGMENTATION = 1.12


class Link(NamedTuple):
    """One layer of a chain."""

    name: str
    spec: LayerSpec
    spot: Spot
    share: Cell
    """Its busiest column's part of the whole output."""
    outer: tuple[Intake, ...]
    """For each input, what comes from outside the chain."""
    inner: tuple[Intake, ...]
    stays: bool
    """Its output waits in L2 for later chains."""
    writes: float
    """What it writes to DDR, counted in spills of its output."""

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


def stripe_of(link: Link, samples: int, stripes: Grid, lead_rows: int) -> Stripe:
    rows = link.spec.shape[ROWS]
    lead_rows = lead_rows if stripes.rows > 1 else 0
    turns = max(min(ceil_div((rows - lead_rows) * stripes.rows, rows), rows), 1)
    cuts = Grid(stripes.samples, min(stripes.rows, rows) if turns > 1 else 1)
    area = largest_cell(whole_output(link.spec, samples), cuts)
    height = area.h1 - area.h0
    growth = min(1 + lead_rows / height, stripes.rows) if turns > 1 else 1
    return Stripe(cell_of(link.spec, largest_cell(area, link.spot.split)), turns, height, lead_rows, growth)


class ChainMemory(NamedTuple):
    working_bytes: int
    largest_buffer_bytes: int


def chain_memory(
    links: Sequence[Link], stripes: Sequence[Stripe], readers: Mapping[str, tuple[str, ...]]
) -> ChainMemory:
    """Weights, and rows kept for later stripes, stay throughout; the rest lives until its last reader."""
    positions = {link.name: index for index, link in enumerate(links)}
    changes = np.zeros((len(links) + 2, max(link.spot.end_column for link in links)))
    largest_bytes = 0.0

    def hold(link: Link, first: int, last: int, size_bytes: float) -> None:
        changes[first, link.columns] += size_bytes
        changes[last + 1, link.columns] -= size_bytes

    for index, (link, stripe) in enumerate(zip(links, stripes, strict=True)):
        made_bytes = stripe.cell.output_bytes
        staged_bytes = 0
        for part, whole, inner, outer in zip(
            stripe.cell.input_bytes, link.share.input_bytes, link.inner, link.outer, strict=True
        ):
            size_bytes = min(part, inner.staged_bytes + outer.staged_bytes)
            if part == whole and stripe.turns > 1:  # Every stripe reads all of it, so it is staged once.
                hold(link, 0, len(links), size_bytes)
                largest_bytes = max(largest_bytes, size_bytes)
            else:
                staged_bytes += size_bytes
        comes_early = any(outer.staged_bytes for outer in link.outer)
        hold(link, 0, len(links), link.share.weight_bytes)
        hold(link, max(index - comes_early, 0), index, staged_bytes * stripe.first_growth)
        largest_bytes = max(largest_bytes, link.share.weight_bytes, max(staged_bytes, made_bytes) * stripe.first_growth)
        if not link.stays:
            later = [positions[name] for name in readers[link.name] if name in positions]
            leads = (stripes[at].lead_rows * link.spec.shape[ROWS] / links[at].spec.shape[ROWS] for at in later)
            lag_rows = stripe.lead_rows - min(leads, default=stripe.lead_rows)
            # A halo reaches as far back as ahead, and keeps whole stripes alive.
            kept = min(math.ceil(2 * max(lag_rows, 0) / stripe.rows), stripe.turns)
            hold(link, 0, len(links), kept * made_bytes)
            last = max(later, default=index) + bool(link.writes)
            hold(link, index, last, made_bytes * max(stripe.first_growth - kept, 1))
    return ChainMemory(int(_FRAGMENTATION * changes.cumsum(axis=0).max()), int(largest_bytes))
