"""The estimate broken into terms of one layer or two, as a CP-SAT model needs it."""

from mapper.placement.cost.costs import Costs
from mapper.placement.cost.layer import kernel_cycles
from mapper.placement.cost.shares import layer_weight_bytes, share_of
from mapper.placement.sketch import Spot

_TILES = 6
"""A typical number of tiles, of which only the first one's transfer shows."""
_NEVER_CYCLES = 1e9


class Terms:
    def __init__(self, costs: Costs) -> None:
        self._costs, self._problem, self._rates = costs, costs.problem, costs.rates
        self._tiling_cycles = 2 * _TILES * costs.rates.device.overheads.kernel_call_cycles

    def compute_cycles(self, name: str, spot: Spot) -> float:
        spec = self._problem.specs[name]
        share = share_of(spec, self._costs.units.samples, spot.split)
        return min(kernel_cycles(spec, share.box, self._rates.device), _NEVER_CYCLES)

    def own_cycles(self, name: str, spot: Spot) -> float:
        """Starting, computing, reading the graph's inputs and constants, and writing to DDR."""
        costs, compute = self._costs, self.compute_cycles(name, spot)
        intakes = [costs.intake(name, spot, feed, None) for feed in costs.feeds[name] if not feed.producer]
        moving = sum(self._rates.map_cycles(each.ddr_column_bytes, each.ddr_unit_bytes) for each in intakes)
        writes = costs.output_writes(name, spot) + (spot.home == "l3" and bool(self._problem.readers[name]))
        made_bytes = writes * costs.kept_bytes(name, spot.split)
        moving += self._rates.map_cycles(made_bytes, made_bytes * spot.split.count)
        return costs.overhead_cycles + compute + self._shown(moving, compute)

    def pair_cycles(self, feeder: str, source: Spot, name: str, spot: Spot) -> tuple[float, float]:
        """The reader's wait after the feeder's end, and what streaming adds to its own time."""
        costs = self._costs
        feeds = (feed for feed in costs.feeds[name] if feed.producer == feeder)
        intakes = [costs.intake(name, spot, feed, source if source.home == "l2" else None) for feed in feeds]
        if source.home == "l3":
            moving = sum(self._rates.map_cycles(each.ddr_column_bytes, each.ddr_unit_bytes) for each in intakes)
            return 0.0, self._shown(moving, self.compute_cycles(name, spot) / 2)
        moving = sum(each.exchange_cycles for each in intakes)
        if moving < self._tiling_cycles:
            return moving, 0.0
        return self._shown(moving, self.compute_cycles(name, spot) + costs.overhead_cycles), 0.0

    def weight_cycles(self, name: str, spot: Spot) -> float:
        return max(
            self._column_weight_cycles(name, spot),
            layer_weight_bytes(self._problem.specs[name], spot.split) / self._rates.ddr,
        )

    def ddr_slowdown(self, name: str, spot: Spot) -> float:
        """How much slower a column gets its weights than its own streams allow."""
        return self.weight_cycles(name, spot) / max(self._column_weight_cycles(name, spot), 1.0)

    def _column_weight_cycles(self, name: str, spot: Spot) -> float:
        return self._rates.weights_cycles(
            share_of(self._problem.specs[name], self._costs.units.samples, spot.split).weight_bytes
        )

    def _shown(self, moving_cycles: float, hiding_cycles: float) -> float:
        tiled = moving_cycles / _TILES + max(moving_cycles * (1 - 1 / _TILES) - hiding_cycles, 0) + self._tiling_cycles
        return min(moving_cycles, tiled)
