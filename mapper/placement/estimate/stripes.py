"""Ways to cut a chain of several layers into stripes, and what each costs."""

import math
from typing import NamedTuple

import numpy as np

from mapper.cost.layer import kernel_cycles
from mapper.placement.cuts import largest_cell, whole_output
from mapper.placement.estimate.price import Intake, Price, Stage
from mapper.placement.estimate.rates import Rates
from mapper.placement.estimate.shares import Cell, cell_of, layer_weight_bytes, share_of
from mapper.placement.plan import Grid
from mapper.placement.problem import Problem
from mapper.placement.sketch import Spot
from mapper.placement.steps import rows_reached
from snapshot_format.numbers import ROWS, ceil_div

_ROW_STRIPES = (1, 2, 3, 4, 6, 8, 10, 14, 20, 28, 40, 56, 80, 112, 160, 224, 320)
_INTERFERENCE = 0.08
"""The share of the shorter of computing and moving data that shows, however fine the stripes."""
_FRAGMENTATION = 1.12
_WORTH_MORE_CALLS = 0.99
_MAX_CALLS = 4_000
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
        self._taken = np.zeros(self._width, int)
        for link in links:
            self._taken[self._columns(link)] += 1
        self._memory: dict[int, tuple[int, int]] = {}
        self._prices: dict[int, Price] = {}

    def price(self, room_bytes: float, buffer_bytes: float) -> Price | None:
        """The quickest stripes that fit, with no buffer over `buffer_bytes` if that can be helped."""
        return self._best(room_bytes, buffer_bytes) or self._best(room_bytes, self._rates.device.memory_tile_bytes)

    def _best(self, room_bytes: float, buffer_bytes: float) -> Price | None:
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
            if (cycles := price.cycles + price.ddr_lead_cycles) < _WORTH_MORE_CALLS * best_cycles:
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
        return int(_FRAGMENTATION * changes.cumsum(axis=0).max()), int(largest)

    def _price(self, count: int, working_bytes: int) -> Price:
        rates, overhead = self._rates, self._rates.device.fit.layer_overhead_cycles
        stripes, all_stripes = self._stripes(count), count * self._sample_stripes
        stages = [self._stage(index, stripe, count) for index, stripe in enumerate(stripes)]
        busy_cycles = self._busy_cycles(stages)
        read_bytes = written_bytes = tail_cycles = 0.0
        column_bytes = np.zeros(self._width)
        for link, spec, stripe, stage in zip(self._links, self._specs, stripes, stages, strict=True):
            share = share_of(spec, self._samples, link.spot.split)
            for intake, part, whole in zip(link.outer, stripe.cell.input_bytes, share.input_bytes, strict=True):
                read_bytes += intake.ddr_unit_bytes * max(part * all_stripes / max(whole, 1), 1)
            made_bytes = link.writes * self._samples * math.prod(spec.shape) * spec.result.element_bytes
            written_bytes += made_bytes
            tail_cycles = rates.map_cycles(link.writes * share.output_bytes, made_bytes) / all_stripes
            column_bytes[self._columns(link)] += stage.weights.column_bytes
        ddr_cycles = sum(stage.weights.ddr_cycles for stage in stages)
        weights = rates.weights(
            sum(stage.weights.blocks for stage in stages), int(column_bytes.max()), ddr_cycles * rates.ddr
        )
        traffic = rates.traffic_cycles(0, read_bytes, written_bytes)
        moving = max(
            traffic + ddr_cycles, *(sum(intake.exchange_cycles for intake in link.outer) for link in self._links)
        )
        is_pipeline = sum(link.spot.split.count for link in self._links) == np.count_nonzero(self._taken)
        first_reading = sum(
            rates.map_cycles(each.ddr_column_bytes, each.ddr_unit_bytes) for each in self._links[0].outer
        )
        return Price(
            cuts=Grid(self._sample_stripes, count),
            channels_outer=False,
            working_bytes=working_bytes,
            cycles=max(busy_cycles, moving)
            + min(busy_cycles, moving) * max(1 / all_stripes, _INTERFERENCE)
            + tail_cycles,
            lead_share=stages[0].first_need,
            ddr_lead_cycles=first_reading * stages[0].first_need,
            weights=weights,
            block_cycles=overhead + max(stage.rest_cycles for stage in stages)
            if is_pipeline
            else overhead + sum(stage.rest_cycles for stage in stages),
            map_traffic_cycles=traffic,
            stages=tuple(stages) if is_pipeline else (),
        )

    def _stage(self, index: int, stripe: _Stripe, count: int) -> Stage:
        link, spec, rates = self._links[index], self._specs[index], self._rates
        share = share_of(spec, self._samples, link.spot.split)
        all_stripes, turns = count * self._sample_stripes, stripe.turns * self._sample_stripes
        one = kernel_cycles(spec, stripe.cell.box, rates.device)
        total = one * (turns if stripe.turns == 1 else (turns + share.box.volume / stripe.cell.box.volume) / 2)
        growth = min(1 + stripe.lead_rows / stripe.rows, count) if stripe.turns > 1 else 1
        first_share = min(growth * stripe.cell.box.volume / share.box.volume, 1.0)
        halo = (
            max(part / whole for part, whole in zip(stripe.cell.input_bytes, share.input_bytes, strict=True) if whole)
            if any(share.input_bytes)
            else 0
        )
        hop = sum(
            self._hop_cycles(intake, link, whole, all_stripes)
            for intake, whole in zip(link.inner, share.input_bytes, strict=True)
        )
        outside = sum(
            each.exchange_cycles + rates.map_cycles(each.ddr_column_bytes, each.ddr_unit_bytes) for each in link.outer
        )
        follows = (
            index
            and self._names[index - 1] in self._problem.feeders[link.name]
            and self._taken[self._columns(link)].max() > 1
        )
        rest = (
            max(total - one * growth, 0) + hop * (turns - 1)
            if follows
            else max(total - one * growth, (hop * turns + outside) * (1 - first_share))
        )
        return Stage(
            name=link.name,
            first_column=link.spot.first_column,
            end_column=link.spot.end_column,
            first_share=first_share,
            first_need=min(max(first_share, halo + (growth - 1) / all_stripes), 1.0),
            hop_cycles=hop + outside / all_stripes,
            first_cycles=one * growth,
            rest_cycles=rest,
            last_cycles=one,
            weights=rates.weights(
                bool(share.weight_bytes), share.weight_bytes, layer_weight_bytes(spec, link.spot.split)
            ),
        )

    def _busy_cycles(self, stages: list[Stage]) -> float:
        """The first stripe's way through all the layers, and then the rest on the busiest columns."""
        overhead = self._rates.device.fit.layer_overhead_cycles
        first_done, rest = [0.0] * self._width, [0.0] * self._width
        ends: dict[str, tuple[float, float]] = {}
        for link, stage in zip(self._links, stages, strict=True):
            columns, width = self._columns(link), link.spot.split.count
            sources = [ends[name] for name in self._problem.feeders[link.name] if name in ends]
            start = max(*first_done[columns], *(first + stage.hop_cycles for first, _ in sources), 0.0)
            first_end, load = start + overhead + stage.first_cycles, max(rest[columns]) + stage.rest_cycles
            first_done[columns], rest[columns] = [first_end] * width, [load] * width
            drained = max((last + stage.hop_cycles + stage.last_cycles for _, last in sources), default=0.0)
            ends[link.name] = (first_end, max(first_end + load, drained))
        return max(last for _, last in ends.values())

    def _hop_cycles(self, intake: Intake, link: Link, whole_bytes: int, all_stripes: int) -> float:
        """One stripe's wait for other columns."""
        if not intake.exchange_cycles:
            return 0.0
        if link.spot.split.rows > 1 and intake.staged_bytes < whole_bytes / 2:  # Every stripe has the halo rows.
            return intake.exchange_cycles * (2 if all_stripes > self._sample_stripes else 1) / self._sample_stripes
        return intake.exchange_cycles / all_stripes + 2 * self._rates.device.overheads.l2_transfer_cycles
