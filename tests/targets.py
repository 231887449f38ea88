"""Targets small enough to force tiling and spills."""

from msgspec.structs import replace

from mapper.target import load_device, make_target
from snapshot_format.validate.target import target_fault


def tiny_target(
    columns=4,
    tile_bytes=4096,
    *,
    compute_rows=2,
    memory_rows=2,
    unit_columns=2,
    ddr_memories=2,
    ddr_columns=None,
    first_column=0,
    l1_bytes=65536,
    **device_changes,
):
    """An IP of `columns` AIE-ML columns. By default every other one reaches DDR, from its first."""
    real = load_device("VE2802").device
    device_columns = first_column + columns
    ddr_columns = tuple(range(first_column, device_columns, 2) if ddr_columns is None else ddr_columns)
    device = replace(
        real,
        name="TINY",
        columns=device_columns,
        compute_rows=compute_rows,
        memory_rows=memory_rows,
        memory_tile_bytes=tile_bytes,
        unit_columns=unit_columns,
        core=replace(real.core, l1_bytes=l1_bytes),
        ddr=replace(real.ddr, memories=ddr_memories, columns=ddr_columns),
    )
    target = make_target(replace(device, **device_changes), first_column, columns, ddr_memories)
    assert target_fault(target) is None, target_fault(target)
    return target
