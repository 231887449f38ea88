"""Ways to cut a chain of several layers into stripes, and what each costs."""

import math
from collections import Counter

from mapper.placement.cost.layer import kernel_cycles
from mapper.placement.cost.links import ChainMemory, Link, Stripe, chain_memory, stripe_of
from mapper.placement.cost.price import Intake, Price, Stage, Weights
from mapper.placement.cost.rates import Rates
from mapper.placement.cost.shares import layer_weight_bytes
from mapper.placement.plan import Grid
from mapper.placement.problem import Problem
from mapper.placement.steps import rows_reached
from snapshot_format.numbers import ROWS, ceil_div

_ROW_STRIPES = (2, 3, 4, 6, 8, 10, 14, 20, 28, 40, 56, 80, 112, 160, 224, 320)
_INTERFERENCE = 0.08
"""The share of the shorter of computing and moving data that shows, however fine the stripes."""
_SENDING_SHARE, _RECEIVING_SHARE = 0.5, 0.2
"""Of a stage's bytes, those that delay its kernels; a least-squares fit to the simulator."""
_WORTH_MORE_CALLS = 0.99
_MAX_CALLS = 4_000
"""Kernel calls in one chain; more would make the program slow to compile and to load."""


class ChainPricer:
    def __init__(self, problem: Problem, samples: int, links: tuple[Link, ...], rates: Rates) -> None:
        self._problem, self._samples, self._links, self._rates = problem, samples, links, rates
        halves = zip(rows_reached(problem, [link.name for link in links], 1, 2), links, strict=True)
        self._lead_rows = [reached - ceil_div(link.spec.shape[ROWS], 2) for reached, link in halves]
        by_samples = ceil_div(samples, max(link.spot.split.samples for link in links))
        most_rows = max(link.spec.shape[ROWS] // link.spot.split.rows for link in links)
        most_rows = min(most_rows, _MAX_CALLS // (by_samples * sum(link.spot.split.count for link in links)))
        self._grids = [Grid(by_samples), *(Grid(by_samples, rows) for rows in _ROW_STRIPES if rows <= most_rows)]
        uses = Counter(column for link in links for column in range(link.spot.first_column, link.spot.end_column))
        self._shared_columns = {column for column, count in uses.items() if count > 1}
        self._width = max(uses) + 1
        self._memories: dict[Grid, ChainMemory] = {}
        self._prices: dict[Grid, Price] = {}

    def price(self, room_bytes: float, buffer_bytes: float) -> Price | None:
        """The quickest stripes that fit, with no buffer over `buffer_bytes` if that can be helped."""
        return self._best(room_bytes, buffer_bytes) or self._best(room_bytes, self._rates.device.memory_tile_bytes)

    def _best(self, room_bytes: float, buffer_bytes: float) -> Price | None:
        best, best_cycles, worse = None, math.inf, 0
        for grid in self._grids:
            if grid not in self._memories:
                self._memories[grid] = chain_memory(self._links, self._stripes(grid), self._problem.readers)
            working_bytes, largest_bytes = self._memories[grid]
            if working_bytes > room_bytes or largest_bytes > buffer_bytes:
                continue
            if grid not in self._prices:
                self._prices[grid] = self._price(grid, working_bytes)
            price = self._prices[grid]
            if (cycles := price.cycles + price.ddr_lead_cycles) < _WORTH_MORE_CALLS * best_cycles:
                best, best_cycles, worse = price, cycles, 0
            elif (worse := worse + 1) == 2:
                break
        return best

    def _stripes(self, grid: Grid) -> list[Stripe]:
        pairs = zip(self._links, self._lead_rows, strict=True)
        return [stripe_of(link, self._samples, grid, lead_rows) for link, lead_rows in pairs]

    def _price(self, grid: Grid, working_bytes: int) -> Price:
        stripes, last = self._stripes(grid), self._links[-1]
        stages = tuple(self._stage(index, stripe, grid) for index, stripe in enumerate(stripes))
        weights, traffic = self._weights(stages), self._traffic_cycles(stripes, grid)
        exchanges = (sum(intake.exchange_cycles for intake in link.outer) for link in self._links)
        busy, moving = self._busy_cycles(stages), max(traffic + weights.ddr_cycles, *exchanges)
        tail = self._writing_cycles(last) / grid.count
        rests = [stage.rest_cycles for stage in stages]
        return Price(
            cuts=grid,
            channels_outer=False,
            working_bytes=working_bytes,
            cycles=max(busy, moving) + min(busy, moving) * max(1 / grid.count, _INTERFERENCE) + tail,
            lead_share=stages[0].first_need,
            ddr_lead_cycles=self._reading_cycles(self._links[0]) * stages[0].first_need,
            weights=weights,
            block_cycles=self._rates.device.fit.layer_overhead_cycles + (sum if self._shared_columns else max)(rests),
            map_traffic_cycles=traffic,
            stages=() if self._shared_columns else stages,
        )

    def _weights(self, stages: tuple[Stage, ...]) -> Weights:
        column_bytes = [0] * self._width
        for link in self._links:
            column_bytes[link.columns] = [held + link.share.weight_bytes for held in column_bytes[link.columns]]
        all_bytes = sum(layer_weight_bytes(link.spec, link.spot.split) for link in self._links)
        return self._rates.weights(sum(stage.weights.blocks for stage in stages), max(column_bytes), all_bytes)

    def _traffic_cycles(self, stripes: list[Stripe], grid: Grid) -> float:
        read_bytes = sum(
            intake.ddr_unit_bytes * _reads(part, whole, grid.count)
            for link, stripe in zip(self._links, stripes, strict=True)
            for intake, part, whole in zip(link.outer, stripe.cell.input_bytes, link.share.input_bytes, strict=True)
        )
        return self._rates.traffic_cycles(0, read_bytes, sum(map(self._written_bytes, self._links)))

    def _written_bytes(self, link: Link) -> float:
        return link.writes * self._samples * math.prod(link.spec.shape) * link.spec.result.element_bytes

    def _writing_cycles(self, link: Link) -> float:
        return self._rates.map_cycles(link.writes * link.share.output_bytes, self._written_bytes(link))

    def _reading_cycles(self, link: Link) -> float:
        return sum(self._rates.map_cycles(each.ddr_column_bytes, each.ddr_unit_bytes) for each in link.outer)

    def _contention_cycles(self, stripe: Stripe) -> float:
        """In a pipeline, the stripes before and after this one take streams from its kernel."""
        if self._shared_columns:
            return 0.0
        held_bytes = _SENDING_SHARE * stripe.cell.output_bytes + _RECEIVING_SHARE * sum(stripe.cell.input_bytes)
        return held_bytes / (self._rates.device.streams.up * self._rates.stream)

    def _stage(self, index: int, stripe: Stripe, grid: Grid) -> Stage:
        link, share, growth = self._links[index], self._links[index].share, stripe.first_growth
        turns, cells = stripe.turns * grid.samples, share.box.volume / stripe.cell.box.volume
        one = kernel_cycles(link.spec, stripe.cell.box, self._rates.device) + self._contention_cycles(stripe)
        # Uneven cuts make some stripes smaller, though not quicker in proportion.
        rest = max(one * ((turns if stripe.turns == 1 else (turns + cells) / 2) - growth), 0)
        first_share = min(growth / cells, 1.0)
        sizes = zip(stripe.cell.input_bytes, share.input_bytes, link.spec.inputs, strict=True)
        reads = [(part, whole) for part, whole, tensor in sizes if whole and not tensor.constant]
        read_share = max((part / whole for part, whole in reads), default=0.0)
        hop = sum(self._hop_cycles(link, *each, grid) for each in zip(link.inner, share.input_bytes, strict=True))
        outside = self._reading_cycles(link) + sum(each.exchange_cycles for each in link.outer)
        follows_feeder = index > 0 and self._links[index - 1].name in self._problem.feeders[link.name]
        if follows_feeder and link.spot.first_column in self._shared_columns:
            rest += hop * (turns - 1)
        else:
            rest = max(rest, (hop * turns + outside) * (1 - first_share))
        if not self._shared_columns:  # No other layer's kernels fill a stage's wait for DDR.
            rereads = max((_reads(part, whole, turns) for part, whole in reads), default=1.0)
            rest = max(rest, rereads * self._reading_cycles(link) * (1 - first_share), self._writing_cycles(link))
        all_bytes = layer_weight_bytes(link.spec, link.spot.split)
        return Stage(
            name=link.name,
            first_column=link.spot.first_column,
            end_column=link.spot.end_column,
            first_share=first_share,
            first_need=min(max(first_share, read_share + (growth - 1) / grid.count), 1.0),
            hop_cycles=hop + outside / grid.count,
            first_cycles=one * growth,
            rest_cycles=rest,
            last_cycles=one,
            weights=self._rates.weights(bool(share.weight_bytes), share.weight_bytes, all_bytes),
        )

    def _busy_cycles(self, stages: tuple[Stage, ...]) -> float:
        """The first stripe's way through all the layers, and then the rest on the busiest columns."""
        overhead = self._rates.device.fit.layer_overhead_cycles
        first_done, rest = [0.0] * self._width, [0.0] * self._width
        ends: dict[str, tuple[float, float]] = {}
        for link, stage in zip(self._links, stages, strict=True):
            columns, width = link.columns, link.spot.split.count
            sources = [ends[name] for name in self._problem.feeders[link.name] if name in ends]
            start = max(*first_done[columns], *(first + stage.hop_cycles for first, _ in sources), 0.0)
            first_end, load = start + overhead + stage.first_cycles, max(rest[columns]) + stage.rest_cycles
            first_done[columns], rest[columns] = [first_end] * width, [load] * width
            drained = max((last + stage.hop_cycles + stage.last_cycles for _, last in sources), default=0.0)
            ends[link.name] = (first_end, max(first_end + load, drained))
        return max(last for _, last in ends.values())

    def _hop_cycles(self, link: Link, intake: Intake, whole_bytes: int, grid: Grid) -> float:
        """One stripe's wait for other columns."""
        if not intake.exchange_cycles:
            return 0.0
        if link.spot.split.rows > 1 and intake.is_halo(whole_bytes):  # Every stripe has the halo rows.
            return intake.exchange_cycles * min(grid.rows, 2) / grid.samples
        return intake.exchange_cycles / grid.count + 2 * self._rates.device.overheads.l2_transfer_cycles


def _reads(part_bytes: int, whole_bytes: int, stripes: int) -> float:
    """How often an input is read in all. Every stripe reads its halo again, but what all read alike is kept."""
    return max(part_bytes * stripes / whole_bytes, 1.0) if part_bytes < whole_bytes else 1.0
