"""The bytes and the states of each DDR channel, for each layer."""

from dataclasses import dataclass

import numpy as np

from mapper.report.runs import MOVE, READ, Integers, ProgramRuns, TransferRuns, first_of_groups, free_since, sum_by


@dataclass(frozen=True, eq=False)
class ChannelUse:
    """Each is layers by channels."""

    size_bytes: Integers
    running: Integers
    starvation: Integers
    backpressure: Integers


def channel_use(programs: tuple[ProgramRuns, ...], channels: int) -> ChannelUse:
    """Over the layers of all programs, one after another."""
    parts = [np.zeros((4, 0, channels), np.int64)]
    for runs in programs:
        layers = len(runs.program.layers)
        parts.append(np.sum([each.repeats * _round_use(each.transfers, layers, channels) for each in runs.rounds], 0))
    return ChannelUse(*np.concatenate(parts, axis=1))


def _round_use(transfers: TransferRuns, layers: int, channels: int) -> Integers:
    rows = np.flatnonzero(transfers.direction != MOVE)
    rows = rows[np.lexsort((transfers.start[rows], transfers.channel[rows]))]
    channel, running = transfers.channel[rows], transfers.running[rows]
    start, end = transfers.start[rows], transfers.end[rows]
    on_ddr = end - start - running
    on_array = _blocked_cycles(channel, transfers.ready[rows], start, end)
    reads = transfers.direction[rows] == READ
    states = (running, np.where(reads, on_ddr, on_array), np.where(reads, on_array, on_ddr))
    cell = transfers.layer[rows] * channels + channel
    sums = [sum_by(cell, values, layers * channels) for values in (transfers.size_bytes[rows], *states)]
    return np.reshape(sums, (4, layers, channels))


def _blocked_cycles(channel: Integers, ready: Integers, start: Integers, end: Integers) -> Integers:
    """The time that a channel stands free while a transfer for it waits for its memory tiles' channels.

    The runs are sorted by channel and start. Each such gap is charged to the transfer that has waited longest.
    """
    blocked = np.zeros(len(start), np.int64)
    free = free_since(channel, end)
    for rows in np.split(np.arange(len(start)), first_of_groups(channel)[1:]):
        # Ready time and row in one number, so that a running minimum carries the row along.
        earliest, waiter = np.divmod(np.minimum.accumulate((ready[rows] * len(start) + rows)[::-1])[::-1], len(start))
        np.add.at(blocked, waiter, np.maximum(start[rows] - np.maximum(free[rows], earliest), 0))
    return blocked
