"""The time and memory of one chain, given where its inputs lie."""

from typing import NamedTuple

from mapper.placement.plan import Grid


class InputLoad(NamedTuple):
    """What must be moved for one input of a layer, if it ran in one piece."""

    staged_bytes: int = 0
    """Into the busiest column, from L2 or DDR."""
    exchange_cycles: float = 0.0
    piece_cycles: float = 0.0
    """Of those, what each piece of it would pay again."""
    relay_cycles: float = 0.0
    """Of those, the ones that keep DDR busy."""
    transfers: int = 0
    """For each piece."""
    ddr_column_bytes: int = 0
    ddr_unit_bytes: float = 0.0

    def is_halo(self, needed_bytes: int) -> bool:
        """Whether the column has most of what it needs."""
        return self.staged_bytes < needed_bytes / 2


class Weights(NamedTuple):
    blocks: int
    column_bytes: int
    ddr_cycles: float
    """For how long they keep DDR busy."""
    cycles: float
    """That, or the time through one column's streams if it is longer."""
    is_broadcast: bool


class StageCost(NamedTuple):
    """One layer of a pipeline."""

    name: str
    first_column: int
    end_column: int
    first_share: float
    """Of its output, in its first stripe."""
    first_need: float
    """Of its inputs, for its first stripe."""
    hop_cycles: float
    first_cycles: float
    rest_cycles: float
    last_cycles: float
    weights: Weights


class ChainCost(NamedTuple):
    cuts: Grid
    """A single layer's tiles, or a chain's stripes."""
    channels_outer: bool
    working_bytes: int
    """On the fullest column, beside the tensors that wait there."""
    cycles: float
    """From the first kernel's start to the last transfer's end, if the weights never lag."""
    lead_share: float
    """The share of the inputs that must arrive before the first kernel."""
    ddr_lead_cycles: float
    weights: Weights
    block_cycles: float
    """The kernels that follow the arrival of the last block of weights."""
    map_traffic_cycles: float
    """For how long its feature maps keep DDR busy."""
    lane_cycles: float
    """For how long they hold the lanes, with those that pass between columns."""
    stages: tuple[StageCost, ...] = ()
    """Only if each layer has columns of its own."""
    stationary: bool = False
    control_cycles: float = 0.0
    """Of a chain of several layers, on the busiest controller."""

    def finish_cycles(self, fetched_cycles: float, overhead_cycles: float, ping_pong: bool) -> float:
        """The time from the start, when `fetched_cycles` of the weights came before it."""
        blocks, cycles = self.weights.blocks, self.weights.cycles
        if blocks < 2:
            return self.cycles
        streaming = max(cycles - fetched_cycles, 0.0) + self.block_cycles
        if ping_pong and blocks > 2 and not self.stationary:  # The third block must wait for the first one's buffer.
            streaming += max(overhead_cycles + self.block_cycles - cycles / blocks, 0.0)
        return max(self.cycles, streaming)

    def alone_cycles(self, exchange_cycles: float, overhead_cycles: float) -> float:
        """With a typical layer before it, which hides an overhead's worth of the first weights."""
        first_block = self.weights.cycles / max(self.weights.blocks, 1)
        waiting = max(exchange_cycles * self.lead_share + self.ddr_lead_cycles, first_block - overhead_cycles)
        return waiting + self.finish_cycles(first_block, overhead_cycles, True)
