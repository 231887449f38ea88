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
    TransferRuns,
    free_since,
    integers,
    sum_by,
)
from snapshot_format.details.profile import ColumnProfile
from snapshot_format.program import Kernel, L2Buffer, Program
from snapshot_format.target import Device, Target

_Figures = Iterator[tuple[str, Integers]]
"""Fields of ColumnProfile, each with its value for every column of the device."""


def column_profiles(programs: Sequence[ProgramRuns], target: Target) -> tuple[ColumnProfile, ...]:
    device = target.device
    totals: dict[str, Integers] = defaultdict(lambda: np.zeros(device.columns, np.int64))
    for runs in programs:
        channels = _l2_channels(runs.program, device)
        for each in runs.rounds:
            for name, values in (*_core_figures(each.kernels, device), *_dma_figures(each.transfers, channels, device)):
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


def _l2_channels(program: Program, device: Device) -> tuple[Integers, Integers]:
    """For each instruction, which of a column's channels sends it, and which receives it."""
    channels = np.zeros((2, len(program.instructions)), np.int64)
    for index, each in enumerate(program.instructions):
        if not isinstance(each, Kernel):
            for end, (access, channel) in enumerate(
                ((each.source, each.source_channel), (each.target, each.target_channel))
            ):
                buffer = program.buffers[access.buffer]
                if isinstance(buffer, L2Buffer):
                    channels[end, index] = buffer.memory_tile * device.memory_dma.channels + channel
    return channels[0], channels[1]


def _dma_figures(transfers: TransferRuns, channels: tuple[Integers, Integers], device: Device) -> _Figures:
    reads, writes = transfers.direction == READ, transfers.direction == WRITE
    first_target = integers(columns[0] for columns in transfers.target_sets)[transfers.targets]
    size_bytes = transfers.size_bytes
    yield "interface_input_bytes", sum_by(transfers.source_column[reads], size_bytes[reads], device.columns)
    yield "interface_output_bytes", sum_by(first_target[writes], size_bytes[writes], device.columns)

    senders = np.flatnonzero(~reads)
    names = ("mm2s_lock_cycles", "mm2s_stall_cycles", "l2_read_bytes", "packets_sent")
    figures = _end_figures(transfers, senders, transfers.source_column[senders], channels[0], device)
    yield from zip(names, figures, strict=True)

    members = np.zeros((len(transfers.target_sets), device.columns), bool)
    for index, columns in enumerate(transfers.target_sets):
        members[index, list(columns)] = True
    receivers, column = np.nonzero(members[transfers.targets] & ~writes[:, np.newaxis])
    names = ("s2mm_lock_cycles", "s2mm_stall_cycles", "l2_write_bytes", "packets_received")
    yield from zip(names, _end_figures(transfers, receivers, column, channels[1], device), strict=True)


def _end_figures(
    transfers: TransferRuns, rows: Integers, column: Integers, channels: Integers, device: Device
) -> Iterator[Integers]:
    """Lock cycles, stall cycles, bytes and transfers at one end, which for transfer `rows[i]` is in `column[i]`.

    Between transfers a channel waits on a lock until the next is ready. From then on it is stalled whenever
    it moves no data.
    """
    lane = column * device.memory_rows * device.memory_dma.channels + channels[transfers.instruction[rows]]
    order = np.lexsort((transfers.start[rows], lane))
    rows, column, end = rows[order], column[order], transfers.end[rows[order]]
    free = free_since(lane[order], end)
    ready = np.maximum(transfers.ready[rows], free)
    for values in (ready - free, end - ready - transfers.running[rows], transfers.size_bytes[rows], 1):
        yield sum_by(column, values, device.columns)
