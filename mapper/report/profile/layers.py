"""Each layer's part of the latency, and its place on the roofline."""

import functools
import math
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Final, Literal

import numpy as np

from mapper.report.details.graphs import kernel_name
from mapper.report.profile.critical_path import LIMITS, Charge
from mapper.report.profile.throughput import Reals
from mapper.report.runs import MOVE, READ, WRITE, Integers, ProgramRuns, RoundRuns, free_since, sum_by
from mapper.target.dma import bytes_per_cycle, memory_bytes_per_cycle
from mapper.target.kernel_cycles import peak_macs_per_cycle
from mapper.target.kernel_work import kernel_work
from snapshot_format.boxes import box_at
from snapshot_format.details.mapping import ROLES
from snapshot_format.details.profile import CriticalCycles, LayerProfile, Limit, Lowest
from snapshot_format.layer import LayerSpec
from snapshot_format.summary import L3Bytes
from snapshot_format.target import Device, Target

OPERATIONS_PER_MAC: Final = 2
_BALANCED_WITHIN: Final = 1.25
"""A layer is balanced if its two roofs are within this factor of each other."""


def ddr_bytes_per_cycle(target: Target) -> float:
    """What the IP can read, or write, with all its channels and memories."""
    device = target.device
    column_rate = min(
        device.interface_dma.channels * device.streams.bytes_per_cycle, bytes_per_cycle(device, device.ddr.column_gb_s)
    )
    columns = len(target.ddr_channels) // device.interface_dma.channels
    return min(columns * column_rate, target.ddr_memories * memory_bytes_per_cycle(device))


def layer_profiles(
    programs: Sequence[tuple[int, ProgramRuns]],
    target: Target,
    charged: Counter[Charge],
    lowest: Sequence[Lowest | None],
) -> Iterator[LayerProfile]:
    """`programs` holds each one's partition."""
    causes: list[Counter[str]] = [Counter() for _ in lowest]
    for charge, cycles in charged.items():
        causes[charge.layer]["ddr" if LIMITS[charge.cause] == "ddr" else charge.cause] += cycles
    first_layer = 0
    for partition, runs in programs:
        count = len(runs.program.layers)
        active = np.sum([each.repeats * _active_cycles(each, count) for each in runs.rounds], axis=0)
        moved = np.sum([each.repeats * _moved_bytes(each, count) for each in runs.rounds], axis=0)
        ddr_cycles = _least_ddr_cycles(moved, target).tolist()
        vector = np.sum(
            [each.repeats * sum_by(each.kernels.layer, each.kernels.vector, count) for each in runs.rounds], 0
        )
        kernels = runs.rounds[0].kernels
        placed = np.unique(kernels.layer * target.device.columns + kernels.column)
        columns = sum_by(placed // target.device.columns, 1, count).tolist()
        for index, layer in enumerate(runs.program.layers):
            by_role = (moved[index, READ] + moved[index, WRITE]).tolist()
            l3_bytes = L3Bytes(**dict(zip(ROLES, by_role, strict=True)))
            critical = CriticalCycles(**causes[first_layer + index])
            sample_operations, column_peak = _operations(layer.spec, target.device)
            operations, peak = sample_operations * runs.program.samples, column_peak * columns[index]
            intensity = operations / l3_bytes.total if l3_bytes.total else math.inf
            ddr_roof = operations / ddr_cycles[index] if l3_bytes.total else math.inf
            achieved, roofline = operations / max(int(active[index]), 1), min(peak, ddr_roof)
            yield LayerProfile(
                name=layer.name,
                partition=partition,
                layer=index,
                operator=kernel_name(layer.spec),
                columns=columns[index],
                latency_cycles=critical.total,
                critical=critical,
                limit=_limit(critical),
                active_cycles=int(active[index]),
                operations=operations,
                l3_bytes=l3_bytes,
                l2_move_bytes=int(moved[index, MOVE].sum()),
                operations_per_l3_byte=_short(intensity) if l3_bytes.total else None,
                operations_per_cycle=_short(achieved),
                peak_operations_per_cycle=float(peak),
                roofline_operations_per_cycle=_short(roofline),
                efficiency=_short(achieved / roofline) if roofline else 0.0,
                vector_efficiency=_short(operations / column_peak / max(int(vector[index]), 1)),
                bound=_bound(peak, ddr_roof),
                lowest=lowest[first_layer + index],
            )
        first_layer += count


def _short(value: float) -> float:
    return float(f"{value:.5g}")


@functools.lru_cache(maxsize=1 << 12)
def _operations(layer: LayerSpec, device: Device) -> tuple[int, int]:
    """A sample's operations, and the most that a column does of them in a cycle.

    A layer without MACs does one for each input element of each output, on the vector lanes.
    """
    work = kernel_work(layer, box_at((0, 0, 0, 0), (1, *layer.shape)), device.core)
    if work.macs:
        return OPERATIONS_PER_MAC * work.macs, OPERATIONS_PER_MAC * peak_macs_per_cycle(device, integer=work.integer)
    lanes = device.core.int8_lanes if work.integer else device.core.bf16_lanes
    return math.prod(layer.shape) * work.terms, lanes * device.compute_rows


def _active_cycles(runs: RoundRuns, layers: int) -> Integers:
    layer, start, end = runs.of_all("layer"), runs.of_all("start"), runs.of_all("end")
    order = np.lexsort((start, layer))
    layer, start, end = layer[order], start[order], end[order]
    return sum_by(layer, np.maximum(end - np.maximum(start, free_since(layer, end)), 0), layers)


def _moved_bytes(runs: RoundRuns, layers: int) -> Integers:
    """By layer, direction and role."""
    transfers, shape = runs.transfers, (layers, MOVE + 1, len(ROLES))
    cell = np.ravel_multi_index((transfers.layer, transfers.direction, transfers.role), shape)
    return sum_by(cell, transfers.size_bytes, math.prod(shape)).reshape(shape)


def _least_ddr_cycles(moved: Integers, target: Target) -> Reals:
    """Reads and writes have their own channels, but share the memories."""
    read, written = moved[:, READ].sum(axis=1), moved[:, WRITE].sum(axis=1)
    memories = target.ddr_memories * memory_bytes_per_cycle(target.device)
    least: Reals = np.maximum(np.maximum(read, written) / ddr_bytes_per_cycle(target), (read + written) / memories)
    return least


def _limit(critical: CriticalCycles) -> Limit | None:
    cycles: dict[Limit, int] = {
        "cores": critical.compute + critical.overhead,
        "links": critical.streams + critical.moves,
        "ddr": critical.ddr,
        "control": critical.control,
    }
    return max(cycles, key=cycles.__getitem__) if critical.total else None


def _bound(compute_roof: float, ddr_roof: float) -> Literal["compute", "memory", "balanced"]:
    if ddr_roof > compute_roof * _BALANCED_WITHIN:
        return "compute"
    return "memory" if compute_roof > ddr_roof * _BALANCED_WITHIN else "balanced"
