"""The timeline in details.json: a lane for each column's cores and each channel, of bounded size."""

import itertools
from typing import Literal, NamedTuple

import numpy as np

from mapper.report.details.waits import round_waits
from mapper.report.runs import DIRECTIONS, MOVE, Integers, ProgramRuns, RoundRuns, counts, ddr_channels, first_of_groups
from snapshot_format.details.mapping import Lane, RoundTimeline, Spans
from snapshot_format.program import Kernel
from snapshot_format.target import Target


class LaneName(NamedTuple):
    kind: Literal["kernel", "read", "write", "move"]
    column: int
    memory_tile: int | None
    channel: int | None


class _Runs(NamedTuple):
    """A round's operations, sorted by lane and start."""

    lane: Integers
    item: Integers
    unit: Integers
    start: Integers
    end: Integers


def run_count(runs: ProgramRuns) -> int:
    return sum(len(each.kernels.start) + len(each.transfers.start) for each in runs.rounds)


def timeline(runs: ProgramRuns, target: Target, most_spans: int) -> tuple[RoundTimeline, ...]:
    is_kernel = np.array([isinstance(each, Kernel) for each in runs.program.instructions], bool)
    items = np.where(is_kernel, np.cumsum(is_kernel), np.cumsum(~is_kernel)) - 1
    names = lane_names(target)
    rounds = []
    for each in runs.rounds:
        lane, item = run_lanes(each, target), items[each.of_all("instruction")]
        waits = round_waits(each, np.unique(lane, return_inverse=True)[1], item)
        columns = (lane, item, each.of_all("unit"), each.of_all("start"), each.of_all("end"))
        order = np.lexsort((each.of_all("start"), lane))
        ordered = _Runs(*(column[order] for column in columns))
        resolution, firsts = _merge(ordered.lane, ordered.start, each.cycles, most_spans * len(lane) // run_count(runs))
        lanes = _lanes(names, firsts, ordered, with_units=runs.rounds[0].units > 1)
        rounds.append(RoundTimeline(each.repeats, each.units, each.cycles, resolution, lanes, waits))
    return tuple(rounds)


def lane_names(target: Target) -> list[LaneName]:
    device = target.device
    columns = range(target.first_column, target.first_column + target.columns)
    return [
        *(LaneName("kernel", column, None, None) for column in columns),
        *(LaneName(direction, column, None, channel) for column, channel, direction in ddr_channels(target)),
        *(
            LaneName("move", column, tile, channel)
            for column in columns
            for tile in range(device.memory_rows)
            for channel in range(device.memory_dma.channels)
        ),
    ]


def run_lanes(runs: RoundRuns, target: Target) -> Integers:
    """The index in `lane_names` of each kernel run, then of each transfer."""
    device, ends, channels = target.device, runs.ends, runs.transfers.channel.copy()
    moves = ends.sends & (runs.transfers.direction[ends.transfer] == MOVE)
    tile = (ends.column[moves] - target.first_column) * device.memory_rows + ends.memory_tile[moves]
    channels[ends.transfer[moves]] = len(ddr_channels(target)) + tile * device.memory_dma.channels + ends.channel[moves]
    return np.concatenate((runs.kernels.column - target.first_column, target.columns + channels))


def _merge(lane: Integers, start: Integers, cycles: int, most_spans: int) -> tuple[int, Integers]:
    """The finest resolution that leaves at most `most_spans`, or one a lane, and where each span begins."""
    resolution, firsts = 0, np.arange(len(lane))
    while len(firsts) > most_spans and resolution <= cycles:
        resolution = max(2 * resolution, cycles // max(most_spans, 1), 1)
        firsts = first_of_groups(lane, start // resolution)
    return resolution, firsts


def _lanes(names: list[LaneName], firsts: Integers, runs: _Runs, *, with_units: bool) -> tuple[Lane, ...]:
    lane, item, unit, start, end = runs
    count = np.diff(firsts, append=len(lane))
    longest = np.lexsort((start - end, np.repeat(firsts, count)))[firsts]
    columns = (start[firsts], np.maximum.reduceat(end, firsts) - start[firsts], item[longest], count)
    bounds = [*first_of_groups(lane[firsts]).tolist(), len(firsts)]
    lanes = []
    for low, high in itertools.pairwise(bounds):
        name = names[int(lane[firsts[low]])]
        units = counts(unit[longest[low:high]]) if name.kind in DIRECTIONS and with_units else ()
        lanes.append(Lane(*name, spans=Spans(*(counts(column[low:high]) for column in columns)), units=units))
    return tuple(lanes)
