"""Ways to cut a chain of several layers into stripes, and what each costs."""

import math
from collections import Counter

from mapper.placement.cost.chain_cost import ChainCost, InputLoad, StageCost, Weights
from mapper.placement.cost.chain_layers import ChainLayer, ChainMemory, Stripe, chain_memory, stripe_of
from mapper.placement.cost.layer import kernel_cycles
from mapper.placement.cost.rates import CALL_TASKS, TRANSFER_TASKS, Rates
from mapper.placement.plan import Grid
from mapper.placement.problem import Problem
from mapper.placement.steps import rows_reached
from snapshot_format.numbers import ROWS, ceil_div

_ROW_STRIPES = (2, 3, 4, 6, 8, 10, 14, 20, 28, 40, 56, 80, 112, 160, 224, 320)
_INTERFERENCE = 0.08
"""The share of the shorter of computing and moving data that is not hidden, however fine the stripes."""
_HIDING_KERNELS = 2
_WORTH_MORE_CALLS = 0.99
"""Finer stripes are taken only if they cut the time to this share."""
_MAX_CALLS = 4_000
"""Kernel calls in one chain; more would make the program slow to compile and to load."""


class StripeChooser:
    def __init__(self, problem: Problem, samples: int, layers: list[ChainLayer], rates: Rates) -> None:
        self._problem, self._samples, self._layers, self._rates = problem, samples, layers, rates
        self._lead_rows = _lead_rows(problem, layers)
        by_samples = ceil_div(samples, max(layer.spot.split.samples for layer in layers))
        most_rows = max(layer.spec.shape[ROWS] // layer.spot.split.rows for layer in layers)
        most_rows = min(most_rows, _MAX_CALLS // (by_samples * sum(layer.spot.split.count for layer in layers)))
        if self._lead_rows[0] == layers[0].spec.shape[ROWS]:  # Its first stripe would be all of it.
            most_rows = 1
        self._grids = [Grid(by_samples), *(Grid(by_samples, rows) for rows in _ROW_STRIPES if rows <= most_rows)]
        uses = Counter(column for layer in layers for column in range(layer.spot.first_column, layer.spot.end_column))
        self._shared_columns = {column for column, count in uses.items() if count > 1}
        self._width, self._columns = max(uses) + 1, len(uses)
        self._memories: dict[Grid, ChainMemory] = {}
        self._costs: dict[Grid, ChainCost] = {}

    def choose(self, room_bytes: float, buffer_bytes: float) -> ChainCost | None:
        """The quickest stripes that fit, with no buffer over `buffer_bytes` if that can be helped."""
        return self._best(room_bytes, buffer_bytes) or self._best(room_bytes, self._rates.device.memory_tile_bytes)

    def _best(self, room_bytes: float, buffer_bytes: float) -> ChainCost | None:
        best, best_cycles, worse = None, math.inf, 0
        for grid in self._grids:
            if grid not in self._memories:
                self._memories[grid] = chain_memory(self._layers, self._stripes(grid), self._problem.readers)
            working_bytes, largest_bytes = self._memories[grid]
            if working_bytes > room_bytes or largest_bytes > buffer_bytes:
                continue
            if grid not in self._costs:
                self._costs[grid] = self._cost(grid, working_bytes)
            cost = self._costs[grid]
            if (cycles := cost.cycles + cost.ddr_lead_cycles) < _WORTH_MORE_CALLS * best_cycles:
                best, best_cycles, worse = cost, cycles, 0
            elif (worse := worse + 1) == 2:
                break
        return best

    def _stripes(self, grid: Grid) -> list[Stripe]:
        pairs = zip(self._layers, self._lead_rows, strict=True)
        return [stripe_of(layer, self._samples, grid, lead_rows) for layer, lead_rows in pairs]

    def _cost(self, grid: Grid, working_bytes: int) -> ChainCost:
        stripes = self._stripes(grid)
        stages = tuple(self._stage(index, stripe, grid) for index, stripe in enumerate(stripes))
        weights, traffic = self._weights(stages), self._traffic_cycles(stripes, grid)
        loads = [load for layer in self._layers for load in (*layer.outer, *layer.inner)]
        exchanges = [load.exchange_cycles + (grid.count - 1) * load.piece_cycles for load in loads]
        lanes, control = (sum if self._shared_columns else max)(exchanges), self._control_cycles(stripes, grid)
        busy, moving = self._busy_cycles(stages), max(traffic + weights.ddr_cycles, lanes, control)
        overlapped = max(busy, moving) + min(busy, moving) * max(1 / grid.count, _INTERFERENCE)
        tail = self._layers[-1].writing_cycles / grid.count
        rests = [stage.rest_cycles for stage in stages]
        return ChainCost(
            cuts=grid,
            channels_outer=False,
            working_bytes=working_bytes,
            cycles=max(overlapped, busy + self._stall_cycles(stages) * (1 - 1 / grid.count)) + tail,
            lead_share=stages[0].first_need,
            ddr_lead_cycles=self._rates.reading_cycles(self._layers[0].outer) * stages[0].first_need,
            weights=weights,
            block_cycles=self._rates.overhead_cycles + (sum if self._shared_columns else max)(rests),
            map_traffic_cycles=traffic + sum(load.relay_cycles for load in loads),
            control_cycles=control,
            lane_cycles=lanes + traffic,
            stages=() if self._shared_columns else stages,
        )

    def _stall_cycles(self, stages: tuple[StageCost, ...]) -> float:
        """On shared columns a stripe's buffer is soon needed again, so only the next few kernels hide its spill."""
        if not self._shared_columns:
            return 0.0
        times = [self._rates.overhead_cycles + stage.first_cycles + stage.rest_cycles for stage in stages] * 2
        return sum(
            max(layer.writing_cycles - sum(times[index + 1 :][:_HIDING_KERNELS]), 0.0)
            for index, layer in enumerate(self._layers)
        )

    def _control_cycles(self, stripes: list[Stripe], grid: Grid) -> float:
        tasks = 0
        for layer, stripe in zip(self._layers, stripes, strict=True):
            transfers = sum(load.transfers for load in (*layer.outer, *layer.inner)) + bool(layer.writes)
            tasks += layer.spot.split.count * stripe.turns * grid.samples * (CALL_TASKS + TRANSFER_TASKS * transfers)
        return self._rates.control_cycles(self._columns, tasks / self._columns)

    def _weights(self, stages: tuple[StageCost, ...]) -> Weights:
        column_bytes = [0] * self._width
        for layer in self._layers:
            column_bytes[layer.columns] = [held + layer.share.weight_bytes for held in column_bytes[layer.columns]]
        all_bytes = sum(self._rates.fetched_bytes(layer.spec, layer.spot.split) for layer in self._layers)
        return self._rates.weights(sum(stage.weights.blocks for stage in stages), max(column_bytes), all_bytes)

    def _traffic_cycles(self, stripes: list[Stripe], grid: Grid) -> float:
        read_bytes = sum(
            load.ddr_unit_bytes * _reads(part, whole, grid.count)
            for layer, stripe in zip(self._layers, stripes, strict=True)
            for load, part, whole in zip(layer.outer, stripe.cell.input_bytes, layer.share.input_bytes, strict=True)
        )
        return self._rates.traffic_cycles(0, read_bytes, sum(layer.written_bytes for layer in self._layers))

    def _stage(self, index: int, stripe: Stripe, grid: Grid) -> StageCost:
        layer, share, growth = self._layers[index], self._layers[index].share, stripe.first_growth
        turns, cells = stripe.turns * grid.samples, share.box.volume / stripe.cell.box.volume
        one = kernel_cycles(layer.spec, stripe.cell.box, self._rates.device) + layer.spill_cycles / cells
        # Uneven cuts make some stripes smaller, though not quicker in proportion.
        rest = max(one * ((turns if stripe.turns == 1 else (turns + cells) / 2) - growth), 0)
        if not self._shared_columns.isdisjoint(range(layer.spot.first_column, layer.spot.end_column)):
            rest += (turns - 1) * self._rates.overhead_cycles  # Each turn is a change of layer.
        first_share = min(growth / cells, 1.0)
        sizes = zip(stripe.cell.input_bytes, share.input_bytes, layer.spec.inputs, strict=True)
        reads = [(part, whole) for part, whole, tensor in sizes if whole and not tensor.constant]
        read_share = max((part / whole for part, whole in reads), default=0.0)
        hop = sum(self._hop_cycles(layer, *each, grid) for each in zip(layer.inner, share.input_bytes, strict=True))
        reading = self._rates.reading_cycles(layer.outer)
        outside = reading + layer.exchange_cycles
        follows_producer = index > 0 and self._layers[index - 1].name in self._problem.feeders[layer.name]
        if follows_producer and layer.spot.first_column in self._shared_columns:
            rest += hop * (turns - 1)
        else:
            rest = max(rest, (hop * turns + outside) * (1 - first_share))
        if not self._shared_columns:  # No other layer's kernels fill a stage's wait for DDR.
            rereads = max((_reads(part, whole, turns) for part, whole in reads), default=1.0)
            rest = max(rest, rereads * reading * (1 - first_share), layer.writing_cycles)
        all_bytes = self._rates.fetched_bytes(layer.spec, layer.spot.split)
        return StageCost(
            name=layer.name,
            first_column=layer.spot.first_column,
            end_column=layer.spot.end_column,
            first_share=first_share,
            first_need=min(max(first_share, read_share + (growth - 1) / grid.count), 1.0),
            hop_cycles=hop + outside / grid.count,
            first_cycles=one * growth,
            rest_cycles=rest,
            last_cycles=one,
            weights=self._rates.weights(bool(share.weight_bytes), share.weight_bytes, all_bytes),
        )

    def _busy_cycles(self, stages: tuple[StageCost, ...]) -> float:
        """The first stripe's way through all the layers, and then the rest on the busiest columns."""
        overhead = self._rates.overhead_cycles
        first_done, rest = [0.0] * self._width, [0.0] * self._width
        ends: dict[str, tuple[float, float]] = {}
        for layer, stage in zip(self._layers, stages, strict=True):
            columns, width = layer.columns, layer.spot.split.count
            sources = [ends[name] for name in self._problem.feeders[layer.name] if name in ends]
            start = max(*first_done[columns], *(first + stage.hop_cycles for first, _ in sources), 0.0)
            first_end, backlog = start + overhead + stage.first_cycles, max(rest[columns]) + stage.rest_cycles
            first_done[columns], rest[columns] = [first_end] * width, [backlog] * width
            drained = max((last + stage.hop_cycles + stage.last_cycles for _, last in sources), default=0.0)
            ends[layer.name] = (first_end, max(first_end + backlog, drained))
        return max(last for _, last in ends.values())

    def _hop_cycles(self, layer: ChainLayer, load: InputLoad, whole_bytes: int, grid: Grid) -> float:
        """One stripe's wait for other columns."""
        if not load.exchange_cycles:
            return 0.0
        if layer.spot.split.rows > 1 and load.is_halo(whole_bytes):  # Every stripe has the halo rows.
            return load.exchange_cycles * min(grid.rows, 2) / grid.samples
        return load.piece_cycles + (load.exchange_cycles - load.piece_cycles) / grid.count


def _lead_rows(problem: Problem, layers: list[ChainLayer]) -> list[int]:
    """How far each layer runs ahead: as far as halfway through, or by all its rows if the first stripe needs them."""
    names, heights = [layer.name for layer in layers], [layer.spec.shape[ROWS] for layer in layers]
    halfway, at_first = (rows_reached(problem, names, 1, stripes) for stripes in (2, max(heights)))
    return [
        rows if first == rows > 1 else half - ceil_div(rows, 2)
        for rows, half, first in zip(heights, halfway, at_first, strict=True)
    ]


def _reads(part_bytes: int, whole_bytes: int, stripes: int) -> float:
    """How often an input is read in all. Every stripe reads its halo again, but what all read alike is kept."""
    return max(part_bytes * stripes / whole_bytes, 1.0) if part_bytes < whole_bytes else 1.0
