"""The estimate broken into terms of one layer or two, as a solver needs it. Equal layers share their results."""

from typing import NamedTuple

from mapper.placement.cost.costs import Costs
from mapper.placement.cost.layer import call_cycles, kernel_cycles
from mapper.placement.cost.schedule import LEFT_OVER_CYCLES
from mapper.placement.l2_shares import PREFETCH_SHARE
from mapper.placement.sketch import Spot

_TILES = (2, 4, 8)
"""Of a layer's tiles, only the first one's transfer is not hidden."""
_INFEASIBLE_CYCLES = 1e9


class Own(NamedTuple):
    """One layer on one spot."""

    compute_cycles: float
    cycles: float
    """With starting, reading the graph's inputs and constants, and writing to DDR."""
    lane_cycles: float
    """For how long those reads and writes hold the lanes."""
    fetch_cycles: float
    """Of its weights."""
    weight_bytes: int
    kept_bytes: int
    """Of its output, on the fullest column."""

    def lead_cycles(self, room_bytes: float) -> float:
        """How much of the lanes' time for such weights fits in that room."""
        return PREFETCH_SHARE * max(room_bytes, 0) * self.fetch_cycles / max(self.weight_bytes, 1)


class Pair(NamedTuple):
    """What it takes to bring a producer's output to a consumer."""

    wait_cycles: float
    """After the producer's end."""
    streaming_cycles: float
    """Added to the consumer's own time."""
    lane_cycles: float


class Terms:
    def __init__(self, costs: Costs) -> None:
        self.costs, self._problem, self._rates = costs, costs.problem, costs.rates
        problem, kinds = costs.problem, dict[object, int]()
        self._tile_cycles = 2 * call_cycles(costs.device)
        self._kinds: dict[str, int] = {}
        self._edge_kinds: dict[tuple[str, str], int] = {}
        for name, spec in problem.specs.items():
            outer = tuple(edge for edge in costs.edges[name] if not edge.producer)
            kind = (spec, outer, name in problem.output_layers, bool(problem.readers[name]))
            self._kinds[name] = kinds.setdefault(kind, len(kinds))
            for producer in problem.feeders[name]:
                pieces = tuple(edge._replace(producer=None) for edge in costs.edges[name] if edge.producer == producer)
                self._edge_kinds[producer, name] = kinds.setdefault((kind, problem.specs[producer], pieces), len(kinds))
        self._owns: dict[tuple[int, Spot], Own] = {}
        self._pairs: dict[tuple[int, Spot, Spot], Pair] = {}

    @property
    def computed(self) -> tuple[int, int]:
        """How many terms of one layer, and of two, have been worked out."""
        return len(self._owns), len(self._pairs)

    def own(self, name: str, spot: Spot) -> Own:
        key = (self._kinds[name], spot)
        return self._owns.get(key) or self._owns.setdefault(key, self._own(name, spot))

    def pair(self, producer: str, source: Spot, name: str, spot: Spot) -> Pair:
        key = (self._edge_kinds[producer, name], source, spot)
        return self._pairs.get(key) or self._pairs.setdefault(key, self._pair(producer, source, name, spot))

    def _own(self, name: str, spot: Spot) -> Own:
        costs, rates, spec = self.costs, self._rates, self._problem.specs[name]
        share, is_read = costs.share(name, spot.split), bool(self._problem.readers[name])
        compute = min(kernel_cycles(spec, share.box, costs.device) + costs.spill_cycles(name, spot), _INFEASIBLE_CYCLES)
        moving = rates.reading_cycles(
            costs.input_load(name, spot, edge, None) for edge in costs.edges[name] if not edge.producer
        )
        made_bytes = (costs.output_writes(name, spot) + (spot.home == "l3" and is_read)) * share.output_bytes
        moving += rates.writing_cycles(made_bytes, made_bytes * spot.split.count)
        fetch = rates.weights(1, share.weight_bytes, rates.fetched_bytes(spec, spot.split)).cycles
        fetch = max(fetch, costs.least_fetch_cycles(name, spot))
        cycles = costs.overhead_cycles + compute + self._exposed_cycles(moving, compute)
        kept_bytes = share.output_bytes if spot.home == "l2" and is_read else 0
        return Own(compute, cycles, moving, fetch, share.weight_bytes, kept_bytes)

    def _pair(self, producer: str, source: Spot, name: str, spot: Spot) -> Pair:
        costs = self.costs
        edges = (edge for edge in costs.edges[name] if edge.producer == producer)
        loads = [costs.input_load(name, spot, edge, source if source.home == "l2" else None) for edge in edges]
        if source.home == "l3":
            moving = self._rates.reading_cycles(loads)
            return Pair(0.0, self._exposed_cycles(moving, self.own(name, spot).compute_cycles / 2), moving)
        moving = sum(each.exchange_cycles for each in loads)
        if not moving:
            return Pair(0.0, 0.0, 0.0)
        fixed = sum(each.piece_cycles for each in loads)
        hiding = self.own(name, spot).compute_cycles + costs.overhead_cycles
        return Pair(fixed + self._exposed_cycles(moving - fixed, hiding, fixed), 0.0, moving + LEFT_OVER_CYCLES)

    def _exposed_cycles(self, moving_cycles: float, hiding_cycles: float, piece_cycles: float = 0.0) -> float:
        exposed = moving_cycles
        for tiles in _TILES:
            later = moving_cycles * (1 - 1 / tiles) + (tiles - 1) * piece_cycles
            exposed = min(exposed, moving_cycles / tiles + max(later - hiding_cycles, 0) + tiles * self._tile_cycles)
        return exposed
