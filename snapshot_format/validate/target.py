"""What a device and an IP must satisfy beyond the bounds on their fields."""

import functools
import re
from typing import Final

from snapshot_format.numbers import WORD_BYTES
from snapshot_format.target import Device, Target

MAX_L2_BYTES: Final = 1 << 30

_RANGES: Final[dict[str, tuple[float, float]]] = {
    "columns": (1, 256),
    "compute_rows": (1, 64),
    "memory_rows": (1, 8),
    "memory_tile_bytes": (256, 1 << 26),
    "clock_mhz": (1, 100_000),
    "unit_columns": (1, 256),
    "core.l1_bytes": (256, 1 << 26),
    "core.dma_channels": (1, 16),
    "core.accumulators": (1, 64),
    "memory_dma.channels": (1, 32),
    "memory_dma.dimensions": (1, 8),
    "interface_dma.channels": (1, 16),
    "interface_dma.dimensions": (1, 8),
    "streams.bytes_per_cycle": (1, 1024),
    "streams.up": (1, 64),
    "streams.down": (1, 64),
    "streams.sideways": (1, 64),
    "ddr.memories": (1, 16),
    "ddr.memory_gb_s": (0.001, 100_000),
    "ddr.column_gb_s": (0.001, 100_000),
    "ddr.efficiency": (0.001, 1),
    "ddr.access_bytes": (WORD_BYTES, 4096),
    "ddr.short_run_bytes": (0, 1 << 20),
    "ddr.short_run_efficiency": (0.001, 1),
    "control.write_cycles": (0.001, 1_000_000),
    "control.word_cycles": (0.001, 1_000_000),
    "control.token_cycles": (0, 1_000_000),
    "control.descriptor_words": (1, 64),
    "profile.kernel_efficiency": (0.001, 1),
    "host.cores": (1, 1024),
}


def device_fault(device: Device) -> str | None:
    """The first thing wrong with a device, in words that name the key."""
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9-]{0,39}", device.name):
        return f"name is {device.name!r}, and must be 1 to 40 letters, digits or hyphens"
    if not (device.host.name.isprintable() and 1 <= len(device.host.name) <= 60):
        return f"host.name is {device.host.name!r}, and must be 1 to 60 printable characters"
    for key, (least, most) in _RANGES.items():
        value = functools.reduce(getattr, key.split("."), device)
        if isinstance(value, int | float) and not least <= value <= most:
            return f"{key} is {value}, and must be from {least} to {most}"
    if device.memory_tile_bytes % WORD_BYTES:
        return f"memory_tile_bytes is {device.memory_tile_bytes}, and must be a multiple of {WORD_BYTES}"
    if device.ddr.access_bytes % WORD_BYTES:
        return f"ddr.access_bytes is {device.ddr.access_bytes}, and must be a multiple of {WORD_BYTES}"
    for key, dma in (("memory_dma", device.memory_dma), ("interface_dma", device.interface_dma)):
        if dma.descriptors * dma.max_length_words * WORD_BYTES < device.memory_tile_bytes:
            return (
                f"{key}.descriptors times {key}.max_length_words must cover memory_tile_bytes, at {WORD_BYTES} a word"
            )
    if device.columns * device.l2_column_bytes > MAX_L2_BYTES:
        return f"columns x memory_rows x memory_tile_bytes must be at most {MAX_L2_BYTES}"
    if device.core.stack_bytes >= device.core.l1_bytes:
        return f"core.stack_bytes is {device.core.stack_bytes}, and must be below core.l1_bytes"
    if max(*device.core.int8_matrix, *device.core.bf16_matrix, *device.core.depthwise_shape) > 256:
        return "the sides of core.int8_matrix, core.bf16_matrix and core.depthwise_shape must be at most 256"
    ddr_columns = device.ddr.columns
    if not ddr_columns or len(set(ddr_columns)) < len(ddr_columns) or max(ddr_columns) >= device.columns:
        return f"ddr.columns is {list(ddr_columns)}, and must name distinct columns from 0 to {device.columns - 1}"
    return None


def target_fault(target: Target) -> str | None:
    """The first thing wrong with an IP or its device."""
    device = target.device
    if fault := device_fault(device):
        return fault
    last = target.first_column + target.columns - 1
    span = f"columns {target.first_column} to {last}"
    if last >= device.columns:
        return f"it takes {span}, past the edge of {device.name}, whose last column is {device.columns - 1}"
    if target.first_column % device.column_alignment:
        return f"it starts at column {target.first_column}, which is not a multiple of {device.column_alignment}"
    if not 1 <= target.ddr_memories <= device.ddr.memories:
        return f"it uses {target.ddr_memories} DDR memories, and {device.name} has 1 to {device.ddr.memories}"
    if not target.ddr_channels:
        reaching = ", ".join(map(str, sorted(device.ddr.columns)))
        return f"none of its {span} reaches DDR; on {device.name} only columns {reaching} do"
    return None
