"""The AI Engine views: how each column's cores and DMAs spend the time."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from mapper.report.runs import (
    READ,
    WRITE,
    Integers,
    KernelRuns,
    ProgramRuns,
    RoundRuns,
    ddr_channels,
    free_since,
    integers,
    sum_by,
)
from snapshot_format.details.profile import ColumnProfile
from snapshot_format.target import Device, Target

_Figures = Iterator[tuple[str, Integers]]
"""Fields of ColumnProfile, each with its value for every column of the device."""


def column_profiles(programs: Sequence[ProgramRuns], target: Target) -> tuple[ColumnProfile, ...]:
    device = target.device
    totals: dict[str, Integers] = defaultdict(lambda: np.zeros(device.columns, np.int64))
    for runs in programs:
        for each in runs.rounds:
            for name, values in (*_core_figures(each.kernels, device), *_dma_figures(each, target)):
                totals[name] += each.repeats * values
    totals["active_cycles"] = totals["setup_cycles"] + totals["vector_cycles"]
    totals["stalled_cycles"] = totals["stream_stall_cycles"] + totals["lock_stall_cycles"]
    totals["idle_cycles"] = sum(runs.cycles for runs in programs) - totals["active_cycles"] - totals["stalled_cycles"]
    totals["column"] = np.arange(device.columns)
    return tuple(
        ColumnProfile(**{name: int(totals[name][column]) for name in ColumnProfile.__struct_fields__})
        for column in range(target.first_column, target.first_column + target.columns)
    )


def _core_figures(kernels: KernelRuns, device: Device) -> _Figures:
    def by_column(values: Integers) -> Integers:
        return sum_by(kernels.column, values, device.columns)

    last_end = np.zeros(device.columns, np.int64)
    np.maximum.at(last_end, kernels.column, kernels.end)
    streams = device.streams
    yield "setup_cycles", by_column(kernels.setup)
    yield "vector_cycles", by_column(kernels.vector)
    yield "stream_stall_cycles", by_column(kernels.stall)
    yield "lock_stall_cycles", last_end - by_column(kernels.end - kernels.start)
    yield "load_cycles", by_column(kernels.up_bytes) // (streams.up * streams.bytes_per_cycle)
    yield "store_cycles", by_column(kernels.down_bytes) // (streams.down * streams.bytes_per_cycle)
    yield "l2_read_bytes", by_column(kernels.up_bytes)
    yield "l2_write_bytes", by_column(kernels.down_bytes)


def _dma_figures(runs: RoundRuns, target: Target) -> _Figures:
    device, transfers = target.device, runs.transfers
    ddr_columns = integers(column for column, _, _ in ddr_channels(target))
    for name, direction in (("interface_input_bytes", READ), ("interface_output_bytes", WRITE)):
        rows = transfers.direction == direction
        yield name, sum_by(ddr_columns[transfers.channel[rows]], transfers.size_bytes[rows], device.columns)
    names = ("mm2s_lock_cycles", "mm2s_stall_cycles", "l2_read_bytes", "packets_sent")
    yield from zip(names, _end_figures(runs, np.flatnonzero(runs.ends.sends), device), strict=True)
    names = ("s2mm_lock_cycles", "s2mm_stall_cycles", "l2_write_bytes", "packets_received")
    yield from zip(names, _end_figures(runs, np.flatnonzero(~runs.ends.sends), device), strict=True)


def _end_figures(runs: RoundRuns, rows: Integers, device: Device) -> Iterator[Integers]:
    """Lock cycles, stall cycles, bytes and transfers over those `rows` of the ends.

    Between transfers a channel waits on a lock until the next is ready. From then on it is stalled whenever
    it moves no data. A copy that is discarded takes the channel's time, but brings the column nothing.
    """
    transfers, ends = runs.transfers, runs.ends
    lane = (ends.column * device.memory_rows + ends.memory_tile) * device.memory_dma.channels + ends.channel
    rows = rows[np.lexsort((transfers.start[ends.transfer[rows]], lane[rows]))]
    transfer, kept = ends.transfer[rows], (~ends.discards[rows]).astype(np.int64)
    end = transfers.end[transfer]
    free = free_since(lane[rows], end)
    ready = np.maximum(transfers.ready[transfer], free)
    for values in (
        ready - free,
        end - ready - transfers.running[transfer],
        kept * transfers.size_bytes[transfer],
        kept,
    ):
        yield sum_by(ends.column[rows], values, device.columns)
