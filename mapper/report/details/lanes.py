"""The timeline in details.json: a lane for each column's cores and each channel, of bounded size."""

import itertools
from typing import Literal, NamedTuple

import numpy as np

from mapper.report.runs import MOVE, Integers, ProgramRuns, RoundRuns, counts, ddr_channels, first_of_groups
from snapshot_format.details.mapping import Lane, RoundTimeline, Spans
from snapshot_format.program import Kernel
from snapshot_format.target import Target


class LaneName(NamedTuple):
    kind: Literal["kernel", "read", "write", "move"]
    column: int
    memory_tile: int | None
    channel: int | None


def run_count(runs: ProgramRuns) -> int:
    return sum(len(each.kernels.start) + len(each.transfers.start) for each in runs.rounds)


def timeline(runs: ProgramRuns, target: Target, most_spans: int) -> tuple[RoundTimeline, ...]:
    is_kernel = np.array([isinstance(each, Kernel) for each in runs.program.instructions], bool)
    items = np.where(is_kernel, np.cumsum(is_kernel), np.cumsum(~is_kernel)) - 1
    names = lane_names(target)
    rounds = []
    for each in runs.rounds:
        lane = run_lanes(each, target)
        start = np.concatenate((each.kernels.start, each.transfers.start))
        end = np.concatenate((each.kernels.end, each.transfers.end))
        item = items[np.concatenate((each.kernels.instruction, each.transfers.instruction))]
        order = np.lexsort((start, lane))
        lane, start, end, item = lane[order], start[order], end[order], item[order]
        resolution, firsts = _merge(lane, start, each.cycles, most_spans * len(lane) // run_count(runs))
        lanes = _lanes(names, firsts, lane, start, end, item)
        rounds.append(RoundTimeline(each.repeats, each.units, each.cycles, resolution, lanes))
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


def _lanes(
    names: list[LaneName], firsts: Integers, lane: Integers, start: Integers, end: Integers, item: Integers
) -> tuple[Lane, ...]:
    count = np.diff(firsts, append=len(lane))
    longest = np.lexsort((start - end, np.repeat(firsts, count)))[firsts]
    columns = (start[firsts], np.maximum.reduceat(end, firsts) - start[firsts], item[longest], count)
    bounds = [*first_of_groups(lane[firsts]).tolist(), len(firsts)]
    lanes = []
    for low, high in itertools.pairwise(bounds):
        name = names[int(lane[firsts[low]])]
        lanes.append(Lane(*name, spans=Spans(*(counts(column[low:high]) for column in columns))))
    return tuple(lanes)
