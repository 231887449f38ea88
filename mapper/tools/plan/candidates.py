"""The IPs and batches that a model may be given."""

import itertools
import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

from mapper.compiler import stage_settings
from mapper.options.parsers import Batch
from mapper.target import make_target
from mapper.tools.prepared_model import PreparedModel
from snapshot_format.limits import MAX_BATCH
from snapshot_format.target import Device, Target
from snapshot_format.validate.target import target_fault


class IpAndBatch(NamedTuple):
    target: Target
    batch: int


Division = tuple[IpAndBatch, ...]
"""A candidate for each model. Models with the same target take turns on it."""


def widest_in_ddr(targets: Sequence[Target]) -> tuple[Target, ...]:
    """Of IPs on the same columns, the first with the most DDR memories."""
    kept: dict[tuple[int, int], Target] = {}
    for target in sorted(targets, key=lambda each: -each.ddr_memories):
        kept.setdefault((target.first_column, target.columns), target)
    return tuple(kept.values())


def cut_freely(device: Device, max_ips: int) -> tuple[Target, ...]:
    """Every IP of whole units that reaches DDR. Two IPs lose no column by each touching an edge, so those suffice."""
    step = math.lcm(device.unit_columns, device.column_alignment)
    borders = [*range(0, device.columns, step), device.columns]
    targets = (
        make_target(device, first, end - first, device.ddr.memories)
        for first, end in itertools.combinations(borders, 2)
        if max_ips > 2 or first == 0 or end == device.columns
    )
    return tuple(target for target in targets if target_fault(target) is None)


def candidates_of(
    prepared: PreparedModel, targets: Iterable[Target], batches: Sequence[Batch]
) -> tuple[IpAndBatch, ...]:
    """With no `batches`: the powers of two below an IP's native batch, that batch, and twice it."""
    found: dict[IpAndBatch, None] = {}
    for target in targets:
        native = target.native_batch
        executions = (*(1 << power for power in range((native - 1).bit_length())), native, 2 * native)
        usual = [min(count, MAX_BATCH // prepared.model.samples_per_execution) for count in executions]
        for batch in batches or [max(1, count) * prepared.model.samples_per_execution for count in usual]:
            size = stage_settings.batch_size(prepared.model, replace(prepared.options, batch=batch), target)
            found[IpAndBatch(target, size)] = None
    return tuple(found)
