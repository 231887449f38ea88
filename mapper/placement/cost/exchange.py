"""What it takes to bring a layer what other columns hold: moves along the lanes, or a relay through DDR."""

import bisect
import functools
import math
from typing import NamedTuple

from mapper.placement.cost.ddr_layout import run_slowdown, slice_channels
from mapper.placement.cost.rates import MAX_IN_PLACE_SHARERS, MAX_OPERAND_PARTS, MIN_PIECE_BYTES, Rates
from mapper.placement.cost.shares import InputFootprint
from mapper.placement.cuts import cut, cut_span, largest_cell
from mapper.placement.plan import Grid
from mapper.target.dma import TRANSFER_ENDS
from mapper.target.wiring import is_broadcast, moves_directly, wiring_of
from snapshot_format.boxes import Box, overlap
from snapshot_format.numbers import CHANNEL_GROUP, ceil_div, round_up
from snapshot_format.target import Ddr

_PACKING = 1.3
"""Moves of unequal spans leave holes on a lane."""
_LATE_WRITES = 0.8
"""The share of a burst of transfers' writes that cannot be made ahead, because queues and pools are short."""


class ExchangeCost(NamedTuple):
    staged_bytes: int = 0
    cycles: float = 0.0
    piece_cycles: float = 0.0
    """Of those, the hand-overs, which each piece pays again if the input comes in several."""
    relay_cycles: float = 0.0
    """Of those, the ones that take DDR and lanes from layers on other columns too."""
    transfers: int = 0
    """Into one column, for each piece: one from every column that holds some of its channels."""


class _Lack(NamedTuple):
    """What one column cannot read in place."""

    size_bytes: int
    sources: int
    distance: int
    parts: int
    """Of the operand, with those that it has."""


@functools.lru_cache(maxsize=1 << 18)
def exchange(
    footprint: InputFootprint, whole: Box, split: Grid, offset: int, scattered: bool, pieces: int, rates: Rates
) -> ExchangeCost:
    """From a producer with `split`, whose first column is `offset` before the layer's own.

    If stripes have `scattered` the rows over the columns, no column has anything in place. Nor has it if this
    is one of so many `pieces` of an operand that their parts are too many for one call.
    """
    lacks = [_lack(footprint, index + offset, box, whole, split, scattered) for index, box in footprint.boxes]
    if not scattered and pieces > 1 and any(lack.parts * pieces > MAX_OPERAND_PARTS for lack in lacks):
        return exchange(footprint, whole, split, offset, True, pieces, rates)
    boxes = max(footprint.reading_columns / footprint.sharers, 1)
    moved: list[_Lack] = []
    relayed: list[_Lack] = []
    for lack in lacks:
        if lack.size_bytes:
            is_direct = moves_directly(lack.distance, footprint.sharers, int(boxes) * rates.units)
            (moved if is_direct else relayed).append(lack)
    staged_bytes = max((lack.size_bytes for lack in lacks), default=0)

    def cycles(share: float) -> tuple[float, float]:
        """In all and in relays, for that share of the bytes in as many transfers."""
        moving = _moving_cycles(moved, share, len(moved) / len(lacks), footprint, rates) if moved else 0.0
        if not relayed:
            return moving, 0.0
        relaying = _relay_cycles(relayed, share, boxes * len(relayed) / len(lacks), footprint, whole, split, rates)
        return max(moving, relaying) + min(moving, relaying) / 2, relaying

    if not staged_bytes:
        return ExchangeCost()
    (all_cycles, relay_cycles), (piece_cycles, relay_delay_cycles) = cycles(1.0), cycles(0.0)
    transfers = max((min(lack.sources, split.channels) for lack in moved), default=1)
    return ExchangeCost(staged_bytes, all_cycles, piece_cycles, relay_cycles - relay_delay_cycles, transfers)


def _lack(footprint: InputFootprint, position: int, box: Box, whole: Box, split: Grid, scattered: bool) -> _Lack:
    cells, first, last, sources = cut(whole, split), 0, 0, 1
    for axis, starts in enumerate(_starts(whole, split)):
        low, high = bisect.bisect_right(starts, box[2 * axis]) - 1, bisect.bisect_left(starts, box[2 * axis + 1]) - 1
        first, last, sources = first * len(starts) + low, last * len(starts) + high, sources * (high - low + 1)
    near = [] if scattered else cells[max(position - 1, 0) : max(position + 2, 0)]
    held = [common.volume for cell in near if cell and (common := overlap(cell, box))]
    if sum(held) < box.volume and footprint.sharers > MAX_IN_PLACE_SHARERS:
        held = []
    distance = max(position - first, last - position, footprint.sharers - 1)
    size_bytes = (box.volume - sum(held)) * footprint.element_bytes
    return _Lack(size_bytes, max(sources - len(held), 1), distance, len(held) + min(sources - len(held), 2))


@functools.lru_cache(maxsize=1 << 12)
def _starts(whole: Box, split: Grid) -> tuple[list[int], ...]:
    parts = ((split.samples, 1), (split.rows, 1), (split.width, 1), (split.channels, CHANNEL_GROUP))
    return tuple(
        [start for start, _ in cut_span(0, size, *part)] for size, part in zip(whole.extent, parts, strict=True)
    )


def _moving_cycles(lacks: list[_Lack], share: float, movers: float, footprint: InputFootprint, rates: Rates) -> float:
    """A move holds its lane on every column that it crosses, so the longer they are, the fewer run at once."""
    lanes = len(wiring_of(rates.target).tiles[-1].outbound)
    alone, crowded, all_transfers = 0.0, 0.0, 0
    for size_bytes, sources, distance, _ in lacks:
        transfers = max(sources, min(size_bytes // MIN_PIECE_BYTES, lanes))
        lane_cycles = share * size_bytes / rates.stream + transfers * rates.hand_over_cycles
        alone = max(alone, lane_cycles / min(transfers, lanes) - rates.hand_over_cycles)
        span = 1 + (distance + 1) / 2 if sources > 1 else 1 + distance
        all_transfers += transfers
        crowded += lane_cycles * min(span * movers, footprint.reading_columns) / lanes
    writing = TRANSFER_ENDS * all_transfers / len(lacks) * _tasks_cycles(movers * footprint.reading_columns, rates)
    return max(alone, _PACKING * crowded / len(lacks)) + writing


def _tasks_cycles(columns: float, rates: Rates) -> float:
    """What a task in each of so many columns of every unit adds, beyond what their controller writes ahead."""
    return _LATE_WRITES * min(columns * rates.units, rates.served_columns) * rates.device.control.task_cycles


def _relay_cycles(
    lacks: list[_Lack], share: float, boxes: float, footprint: InputFootprint, whole: Box, split: Grid, rates: Rates
) -> float:
    wiring, overheads = wiring_of(rates.target), rates.device.overheads
    column_bytes, whole_bytes = max(lack.size_bytes for lack in lacks), whole.volume * footprint.element_bytes
    unit_bytes = share * boxes * sum(lack.size_bytes for lack in lacks) / len(lacks)
    written_bytes = min(unit_bytes, whole_bytes)
    write_slowdown, read_slowdown = _slowdowns(footprint, whole, split, rates.device.ddr)
    turns = math.ceil(min(split.count * rates.units, rates.segment_columns) / len(wiring.tiles[-1].outbound))
    turn_cycles = overheads.ddr_write_cycles + rates.hand_over_cycles
    queueing = turns * (written_bytes / split.count / rates.stream + turn_cycles)
    writing = max(written_bytes * write_slowdown * rates.units / rates.ddr + turn_cycles, queueing)
    writing += _tasks_cycles(split.count, rates)
    bands = min(wiring.lanes, ceil_div(whole_bytes, MIN_PIECE_BYTES))
    transfers = max(
        bands if split.rows < min(split.channels, bands) else 1, min(column_bytes // MIN_PIECE_BYTES, bands)
    )
    turn_cycles = overheads.ddr_read_cycles + rates.hand_over_cycles
    if is_broadcast(rates.target, footprint.sharers, rates.used_columns):
        all_transfers = boxes * transfers * rates.units
        streaming = unit_bytes * rates.units / rates.stream + all_transfers * turn_cycles
        memory_cycles = unit_bytes * read_slowdown * rates.units / rates.ddr
        return writing + max(
            streaming / min(wiring.lanes, all_transfers), all_transfers * rates.task_cycles, memory_cycles
        )
    readers = min(boxes * footprint.sharers * rates.units, rates.segment_columns)
    queueing = readers * (share * column_bytes / rates.stream + transfers * turn_cycles)
    queueing /= min(wiring.lanes, readers * transfers)
    writing += TRANSFER_ENDS * transfers * _tasks_cycles(boxes * footprint.sharers, rates)
    return writing + max(
        unit_bytes * read_slowdown * footprint.sharers * rates.units / rates.ddr + turn_cycles, queueing
    )


def _slowdowns(footprint: InputFootprint, whole: Box, split: Grid, ddr: Ddr) -> tuple[float, ...]:
    """Of a relay's writes and of its reads."""
    read = footprint.boxes[0][1]
    boxes = (largest_cell(whole, split), read._replace(c1=min(round_up(read.c1, CHANNEL_GROUP), whole.c1)))
    channels = slice_channels(whole, footprint.element_bytes, boxes, ddr)
    return tuple(run_slowdown(box, whole, footprint.element_bytes, ddr, channels) for box in boxes)
