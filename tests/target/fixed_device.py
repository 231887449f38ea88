"""Devices whose every constant is written here, so that no new fit of a built-in one moves a test's figures."""

from msgspec.structs import replace

from snapshot_format.target import ControlCosts, Core, Ddr, Device, Dma, Overheads, Profile, Streams

AIE_ML = Device(
    name="FIXED",
    columns=38,
    compute_rows=8,
    memory_rows=2,
    memory_tile_bytes=524288,
    clock_mhz=1250,
    unit_columns=2,
    column_alignment=1,
    core=Core(
        l1_bytes=65536,
        stack_bytes=1024,
        int8_matrix=(4, 8, 8),
        bf16_matrix=(4, 8, 4),
        depthwise_shape=(4, 4, 8),
        int8_lanes=32,
        bf16_lanes=16,
        lookups=4,
        interpolation_lanes=16,
        load_bytes=64,
        store_bytes=32,
        dma_channels=2,
        accumulators=4,
        accumulator_cycles=20,
        tile_cycles=100,
        stall_share=0.05,
    ),
    memory_dma=Dma(6, 24, 4, 1023, 131072, 131071, 64),
    interface_dma=Dma(2, 16, 3, 1023, 1048576, 4294967295, 64),
    streams=Streams(bytes_per_cycle=4, up=6, down=4, sideways=4, hop_cycles=4),
    ddr=Ddr(
        memories=3,
        memory_gb_s=29.6,
        column_gb_s=16,
        columns=(2, 3, 6, 7, 14, 15, 22, 23, 30, 31, 34, 35),
        efficiency=0.6,
        access_bytes=64,
        short_run_bytes=256,
        short_run_efficiency=0.7,
    ),
    overheads=Overheads(descriptor_cycles=6, ddr_read_cycles=325, ddr_write_cycles=179),
    control=ControlCosts(
        controllers="ddr_column", write_cycles=20, word_cycles=3.3, token_cycles=300, descriptor_words=8
    ),
    profile=Profile(kernel_efficiency=1, layer_overhead_cycles=0, spill_passes=0, spill_transfers_per_mb=0),
)


def changed(device, **changes):
    """A dict changes some fields of the record of that name."""
    records = {key: replace(getattr(device, key), **value) for key, value in changes.items() if type(value) is dict}
    return replace(device, **changes | records)
