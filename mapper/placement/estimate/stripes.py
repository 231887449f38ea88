"""Ways to cut a chain of several layers into stripes, and what each costs."""

import math
from typing import NamedTuple

import numpy as np

from mapper.cost.layer import kernel_cycles
from mapper.placement.cuts import largest_cell, whole_output
from mapper.placement.estimate.price import Intake, Price
from mapper.placement.estimate.rates import Rates
from mapper.placement.estimate.shares import Cell, cell_of, layer_weight_bytes, share_of
from mapper.placement.plan import Grid
from mapper.placement.problem import Problem
from mapper.placement.sketch import Spot
from mapper.placement.steps import rows_reached
from snapshot_format.numbers import ROWS, ceil_div

_ROW_STRIPES = (1, 2, 3, 4, 6, 8, 10, 14, 20, 28, 40, 56, 80, 112, 160, 224, 320)
_MAX_CALLS = 12_000
"""Kernel calls in one chain; more would make the program slow to compile and to load."""


class Link(NamedTuple):
    """One layer of a chain."""

    name: str
    spot: Spot
    outer: tuple[Intake, ...]
    """For each input, what comes from outside the chain."""
    inner: tuple[Intake, ...]
    stays: bool
    writes: int


class _Stripe(NamedTuple):
    cell: Cell
    turns: int
    rows: float
    lead_rows: int
    """How far the layer runs ahead of its own share, to feed later layers' halos."""


class ChainPricer:
    def __init__(self, problem: Problem, samples: int, links: tuple[Link, ...], rates: Rates) -> None:
        self._problem, self._samples, self._links, self._rates = problem, samples, links, rates
        self._names = [link.name for link in links]
        self._specs = [problem.specs[name] for name in self._names]
        self._positions = {name: index for index, name in enumerate(self._names)}
        self._first_column = min(link.spot.first_column for link in links)
        self._width = max(link.spot.end_column for link in links) - self._first_column
        self._sample_stripes = ceil_div(samples, max(link.spot.split.samples for link in links))
        halves = rows_reached(problem, self._names, 1, 2)
        self._leads = [
            reached - ceil_div(spec.shape[ROWS], 2) for reached, spec in zip(halves, self._specs, strict=True)
        ]
        most_rows = max(spec.shape[ROWS] // link.spot.split.rows for spec, link in zip(self._specs, links, strict=True))
        calls = self._sample_stripes * sum(link.spot.split.count for link in links)
        self._counts = [
            count for count in _ROW_STRIPES if count == 1 or (count <= most_rows and count * calls <= _MAX_CALLS)
        ]
        self._memory: dict[int, tuple[int, int]] = {}
        self._prices: dict[int, Price] = {}

    def price(self, room_bytes: float, buffer_bytes: float) -> Price | None:
        best, best_cycles, worse = None, math.inf, 0
        for count in self._counts:
            if count not in self._memory:
                self._memory[count] = self._working_bytes(count)
            working, largest = self._memory[count]
            if working > room_bytes or largest > buffer_bytes:
                continue
            if count not in self._prices:
                self._prices[count] = self._price(count, working)
            price = self._prices[count]
            if (cycles := price.cycles + price.ddr_lead_cycles) < best_cycles:
                best, best_cycles, worse = price, cycles, 0
            elif (worse := worse + 1) == 2:
                break
        return best

    def _stripes(self, count: int) -> list[_Stripe]:
        stripes = []
        for link, spec, lead in zip(self._links, self._specs, self._leads, strict=True):
            rows = spec.shape[ROWS]
            lead = lead if count > 1 else 0
            own_count = max(min(ceil_div((rows - lead) * count, rows), rows), 1)
            area = largest_cell(
                whole_output(spec, self._samples), Grid(self._sample_stripes, min(count, rows) if own_count > 1 else 1)
            )
            stripes.append(
                _Stripe(cell_of(spec, largest_cell(area, link.spot.split)), own_count, area.h1 - area.h0, lead)
            )
        return stripes

    def _columns(self, link: Link) -> slice:
        return slice(link.spot.first_column - self._first_column, link.spot.end_column - self._first_column)

    def _working_bytes(self, count: int) -> tuple[int, int]:
        """Weights and rows kept for later stripes stay throughout; the rest lives until its last reader."""
        stripes = self._stripes(count)
        changes = np.zeros((len(stripes) + 2, self._width))
        largest = 0.0
        for index, (link, stripe) in enumerate(zip(self._links, stripes, strict=True)):
            columns, cell = self._columns(link), stripe.cell
            share = share_of(self._specs[index], self._samples, link.spot.split)
            readers = [self._positions[name] for name in self._problem.readers[link.name] if name in self._positions]
            first_growth = min(1 + stripe.lead_rows / stripe.rows, count)
            staged = sum(
                min(part, inner.staged_bytes + outer.staged_bytes)
                for part, inner, outer in zip(cell.input_bytes, link.inner, link.outer, strict=True)
            )
            from_outside = any(outer.staged_bytes for outer in link.outer)
            changes[0, columns] += share.weight_bytes
            changes[max(index - from_outside, 0), columns] += staged * first_growth
            changes[index + 1, columns] -= staged * first_growth
            largest = max(largest, share.weight_bytes, staged * first_growth, cell.output_bytes * first_growth)
            if link.stays:
                continue
            scale = self._specs[index].shape[ROWS]
            lags = (stripe.lead_rows - stripes[at].lead_rows * scale / self._specs[at].shape[ROWS] for at in readers)
            lag = max(lags, default=0)
            kept = math.ceil(2 * lag / stripe.rows) if lag > 0 else 0
            last = max(readers, default=index) + bool(link.writes)
            changes[0, columns] += min(kept, count) * cell.output_bytes
            fresh = cell.output_bytes * max(first_growth - kept, 1)
            changes[index, columns] += fresh
            changes[last + 1, columns] -= fresh
        return int(changes.cumsum(axis=0).max()), int(largest)

    def _price(self, count: int, working_bytes: int) -> Price:
        rates, device = self._rates, self._rates.device
        overhead = device.fit.layer_overhead_cycles
        stripes = self._stripes(count)
        all_stripes = count * self._sample_stripes
        first_done, last_done = np.zeros(self._width), np.zeros(self._width)
        load, weights = np.zeros(self._width), np.zeros(self._width)
        first_ends: dict[str, float] = {}
        last_ends: dict[str, float] = {}
        read_bytes = written_bytes = weight_bytes = lead_cycles = tail_cycles = 0.0
        for index, (link, spec, stripe) in enumerate(zip(self._links, self._specs, stripes, strict=True)):
            columns = self._columns(link)
            share = share_of(spec, self._samples, link.spot.split)
            own_stripes = stripe.turns * self._sample_stripes
            one = kernel_cycles(spec, stripe.cell.box, device)
            total = one * max(
                own_stripes, (all_stripes + share.box.volume / stripe.cell.box.volume) / 2 if stripe.turns > 1 else 0
            )
            hop = sum(
                self._hop_cycles(intake, link, whole, all_stripes)
                for intake, whole in zip(link.inner, share.input_bytes, strict=True)
            )
            feeders = [name for name in self._problem.feeders[link.name] if name in first_ends]
            waits = (
                bool(index)
                and self._names[index - 1] in feeders
                and self._links[index - 1].spot.first_column == link.spot.first_column
            )
            growth = min(1 + stripe.lead_rows / stripe.rows, count) if stripe.turns > 1 else 1
            start = max([first_done[columns].max(), *(first_ends[name] + hop for name in feeders)])
            first_ends[link.name] = first_done[columns] = start + overhead + one * growth
            load[columns] += total - one * growth + waits * hop * (own_stripes - 1)
            end = max([(first_done[columns] + load[columns]).max(), *(last_ends[name] + hop + one for name in feeders)])
            last_ends[link.name] = last_done[columns] = end
            weights[columns] += share.weight_bytes
            weight_bytes += layer_weight_bytes(spec, link.spot.split)
            for intake, part, whole in zip(link.outer, stripe.cell.input_bytes, share.input_bytes, strict=True):
                read_bytes += intake.ddr_unit_bytes * max(part * all_stripes / max(whole, 1), 1)
                lead_cycles += (
                    (not index)
                    * rates.map_cycles(intake.ddr_column_bytes, intake.ddr_unit_bytes)
                    * growth
                    / all_stripes
                )
            made_bytes = link.writes * self._samples * math.prod(spec.shape) * spec.result.element_bytes
            written_bytes += made_bytes
            tail_cycles = rates.map_cycles(link.writes * share.output_bytes, made_bytes) / all_stripes
        traffic = rates.traffic_cycles(0, read_bytes, written_bytes)
        busy = float(last_done.max())
        outer_exchange = max(sum(intake.exchange_cycles for intake in link.outer) for link in self._links)
        moving = max(rates.traffic_cycles(weight_bytes, read_bytes, written_bytes), outer_exchange)
        return Price(
            cuts=Grid(self._sample_stripes, count),
            channels_outer=False,
            working_bytes=working_bytes,
            cycles=max(busy, moving + min(busy, moving) / all_stripes) + tail_cycles,
            lead_share=1 / all_stripes,
            ddr_lead_cycles=lead_cycles,
            weight_blocks=len(self._links) if weight_bytes else 0,
            block_cycles=busy * (1 - 1 / all_stripes) + overhead,
            column_weight_bytes=int(weights.max()),
            column_weight_cycles=rates.weights_cycles(float(weights.max())),
            ddr_weight_cycles=weight_bytes / rates.ddr,
            map_traffic_cycles=traffic,
        )

    def _hop_cycles(self, intake: Intake, link: Link, whole_bytes: int, all_stripes: int) -> float:
        """One stripe's wait for other columns."""
        if not intake.exchange_cycles:
            return 0.0
        if link.spot.split.rows > 1 and intake.staged_bytes < whole_bytes / 2:  # Every stripe has the halo rows.
            return intake.exchange_cycles * (2 if all_stripes > self._sample_stripes else 1) / self._sample_stripes
        return intake.exchange_cycles / all_stripes + 2 * self._rates.device.overheads.l2_transfer_cycles
