"""The estimate broken into terms of one layer or two, as a CP-SAT model needs it."""

from mapper.placement.cost.costs import Costs
from mapper.placement.cost.layer import call_cycles, kernel_cycles
from mapper.placement.sketch import Spot

_TILES = 6
"""A typical number of tiles, of which only the first one's transfer is not hidden."""
_INFEASIBLE_CYCLES = 1e9


class Terms:
    def __init__(self, costs: Costs) -> None:
        self._costs, self._problem, self._rates = costs, costs.problem, costs.rates
        self._tiling_cycles = 2 * _TILES * call_cycles(costs.device)

    def compute_cycles(self, name: str, spot: Spot) -> float:
        box = self._costs.share(name, spot.split).box
        cycles = kernel_cycles(self._problem.specs[name], box, self._costs.device)
        return min(cycles + self._costs.spill_cycles(name, spot), _INFEASIBLE_CYCLES)

    def own_cycles(self, name: str, spot: Spot) -> float:
        """Starting, computing, reading the graph's inputs and constants, and writing to DDR."""
        costs, compute = self._costs, self.compute_cycles(name, spot)
        loads = [costs.input_load(name, spot, edge, None) for edge in costs.edges[name] if not edge.producer]
        moving = self._rates.reading_cycles(loads)
        writes = costs.output_writes(name, spot) + (spot.home == "l3" and bool(self._problem.readers[name]))
        made_bytes = writes * costs.share(name, spot.split).output_bytes
        moving += self._rates.writing_cycles(made_bytes, made_bytes * spot.split.count)
        return costs.overhead_cycles + compute + self._exposed_cycles(moving, compute)

    def pair_cycles(self, producer: str, source: Spot, name: str, spot: Spot) -> tuple[float, float]:
        """The consumer's wait after the producer's end, and what streaming adds to its own time."""
        costs = self._costs
        edges = (edge for edge in costs.edges[name] if edge.producer == producer)
        loads = [costs.input_load(name, spot, edge, source if source.home == "l2" else None) for edge in edges]
        if source.home == "l3":
            moving = self._rates.reading_cycles(loads)
            return 0.0, self._exposed_cycles(moving, self.compute_cycles(name, spot) / 2)
        moving = sum(each.exchange_cycles for each in loads)
        if moving < self._tiling_cycles:
            return moving, 0.0
        return self._exposed_cycles(moving, self.compute_cycles(name, spot) + costs.overhead_cycles), 0.0

    def weight_cycles(self, name: str, spot: Spot) -> float:
        ddr_cycles = self._rates.fetched_bytes(self._problem.specs[name], spot.split) / self._rates.ddr
        return max(self._column_weight_cycles(name, spot), ddr_cycles)

    def ddr_slowdown(self, name: str, spot: Spot) -> float:
        """How much slower a column gets its weights than its own streams allow."""
        return self.weight_cycles(name, spot) / max(self._column_weight_cycles(name, spot), 1.0)

    def _column_weight_cycles(self, name: str, spot: Spot) -> float:
        return self._rates.weights_cycles(self._costs.share(name, spot.split).weight_bytes)

    def _exposed_cycles(self, moving_cycles: float, hiding_cycles: float) -> float:
        tiled = moving_cycles / _TILES + max(moving_cycles * (1 - 1 / _TILES) - hiding_cycles, 0) + self._tiling_cycles
        return min(moving_cycles, tiled)
