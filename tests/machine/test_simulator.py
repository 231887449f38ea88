"""Small programs whose times are worked out on paper."""

import pytest
from msgspec.structs import replace

from mapper.machine.simulator import simulate, simulate_together, timing_model
from mapper.target import make_target, resolve_target
from mapper.target.dma import descriptor_count
from snapshot_format.layer import LayerSpec, StageSpec, TensorSpec
from snapshot_format.numbers import NumberType
from snapshot_format.operators import Conv, Lookup
from snapshot_format.program import (
    Access,
    DdrBuffer,
    Kernel,
    L1Tiling,
    L2Buffer,
    Part,
    Program,
    ProgramLayer,
    Region,
    Transfer,
)  # fmt: skip
from snapshot_format.target import Fit, Overheads
from tests.small_models import A304

INT8 = NumberType("int8")
REAL = resolve_target(A304).device
CALL, LAYER = 200, 5000


def board(*, memory_bytes_per_cycle=1000, memories=2, columns=8, first_column=0, free=True, **changes):
    """At 1 GHz, with DDR at every column; unless told otherwise, transfers cost nothing to set up."""
    device = replace(
        REAL,
        clock_mhz=1000,
        ddr=replace(REAL.ddr, memory_gb_s=2 * memory_bytes_per_cycle, columns=tuple(range(38))),
        overheads=Overheads(0, 0, 0, 0, CALL) if free else Overheads(6, 100, 325, 179, CALL),
        streams=replace(REAL.streams, hop_cycles=0 if free else 4),
        fit=Fit(kernel_efficiency=0.5, layer_overhead_cycles=LAYER, ddr_efficiency=0.5),
    )
    return make_target(replace(device, **changes), first_column, columns, memories)


class Script:
    def __init__(self):
        self.regions, self.buffers, self.instructions, self.layers = [], [], [], []

    def _whole(self, buffer):
        self.buffers.append(buffer)
        return Access(len(self.buffers) - 1, (0, 0, 0, 0), buffer.dims)

    def l2(self, columns, dims, tile=0):
        return self._whole(L2Buffer(columns, tile, 0, dims, "ifm", 0))

    def ddr(self, kind, size_bytes, memory):
        self.regions.append(Region(kind, size_bytes, memory))
        return self._whole(DdrBuffer(len(self.regions) - 1, 0, (1, 1, 1, size_bytes), "ifm", 0))

    def add(self, instruction):
        self.instructions.append(instruction)
        return len(self.instructions) - 1

    def read(self, size_bytes, columns=(0,), *, channel=0, l2_channel=0, memory=0, kind="input", after=()):
        source, target = self.ddr(kind, size_bytes, memory), self.l2(columns, (1, 1, 1, size_bytes))
        return self.add(Transfer(0, after, source, target, channel, l2_channel))

    def write(self, size_bytes, *, memory=0, after=()):
        source, target = self.l2((0,), (1, 1, 1, size_bytes)), self.ddr("output", size_bytes, memory)
        return self.add(Transfer(0, after, source, target, 0, 0))

    def move(self, size_bytes, source, target, channel=0):
        dims = (1, 1, 1, size_bytes)
        return self.add(Transfer(0, (), self.l2((source,), dims), self.l2((target,), dims), channel, channel))

    def kernel(self, operator, pixels, inputs, outputs, tiling, *, after=(), layer=None):
        stage = StageSpec(operator, (0,), INT8, "integer")
        spec = LayerSpec((stage,), (TensorSpec((pixels, 1, inputs), INT8),), (pixels, 1, outputs))
        if layer is None:
            self.layers.append(ProgramLayer(f"layer{len(self.layers)}", spec))
        source, result = (Part(self.l2((0,), (1, pixels, 1, size)), (0, 0, 0, 0)) for size in (inputs, outputs))
        return self.add(Kernel(len(self.layers) - 1, after, 0, ((source,),), None, result, tiling))

    def copy_kernel(self, **options):
        """Reads and writes 65,536 bytes, in 16 tiles a core."""
        return self.kernel(Lookup(), 1024, 64, 64, L1Tiling(8, 1, 8, 64, 1), **options)

    def program(self, samples=1, units=1, unit_columns=8):
        parts = (self.layers, ["t"], self.regions, self.buffers, self.instructions)
        return Program(samples, units, unit_columns, 1, *map(tuple, parts))

    def cycles(self, target=None, **shape):
        return simulate(self.program(**shape), target or board()).cycles


def test_a_read_pays_for_its_start_its_descriptor_its_hops_and_four_bytes_a_cycle():
    script = Script()
    script.read(4000, (3,))
    assert script.cycles(board(free=False)) == 325 + 6 + 3 * 4 + 1000


@pytest.mark.parametrize(("channel", "l2_channel", "cycles"), [(1, 1, 1000), (0, 1, 2000), (1, 0, 2000)])
def test_a_transfer_holds_a_channel_at_each_end(channel, l2_channel, cycles):
    script = Script()
    script.read(4000)
    script.read(4000, channel=channel, l2_channel=l2_channel)
    assert script.cycles() == cycles


@pytest.mark.parametrize(("memory", "cycles"), [(1, 2000), (0, 2000 + 4000 / 6 * 2 - 1000)])
def test_reads_and_writes_share_a_memory(memory, cycles):
    # Together they get 3 bytes a cycle each; the longer one then goes on at 4.
    script = Script()
    script.read(8000)
    script.write(4000, memory=memory)
    assert script.cycles(board(memory_bytes_per_cycle=6)) == pytest.approx(cycles)


def test_a_columns_two_channels_share_its_link():
    script = Script()
    script.read(6000)
    script.read(6000, channel=1, l2_channel=1, memory=1)
    target = board()
    assert script.cycles(board(ddr=replace(target.device.ddr, column_gb_s=6))) == pytest.approx(2000)


def test_a_broadcast_waits_for_its_busiest_receiver():
    script = Script()
    script.read(8000, (5,), channel=10)
    script.read(4000, (0, 1, 2, 3, 4, 5))
    assert script.cycles() == 2000 + 1000


def test_sideways_streams_run_out():
    # One stream each way in the interface row and one in the only compute row carry two of the three.
    target = board()
    narrow = board(compute_rows=1, streams=replace(target.device.streams, sideways=1))
    script = Script()
    for source in range(3):
        script.move(4000, source, source + 4)
    assert (script.cycles(), script.cycles(narrow)) == (1000, 2000)


def test_a_kernel_that_its_streams_bound():
    # 65,536 bytes go down at 16 a cycle. The first tile's load and computing show as well.
    script = Script()
    script.copy_kernel()
    load, compute = 65536 / 24, 65536 / 8 / 32 / 0.5
    assert script.cycles() == pytest.approx(LAYER + CALL + 4096 + (load + compute) / 16)


def test_a_kernel_that_its_cores_bound_pays_for_padding_to_the_native_shape():
    def vector_cycles(pixels, inputs):
        script = Script()
        script.kernel(Conv(), pixels, inputs, 64, L1Tiling(8, 1, 64, 64, inputs))
        return simulate(script.program(), board()).rounds[0].kernels[0].vector_cycles

    # A core makes 64 x 64 outputs in 16 x 8 x 32 steps of 4x8x8, and stores 32 of them a cycle.
    assert vector_cycles(512, 256) == (16 * 8 * 32 + 4096 / 32) / 0.5
    assert vector_cycles(8 * 61, 252) == (16 * 8 * 32 + 61 * 64 / 32) / 0.5


def test_a_layer_pays_its_overhead_once_a_column():
    script = Script()
    script.copy_kernel()
    alone = script.cycles()
    script.copy_kernel(layer=0)
    assert script.cycles() == pytest.approx(2 * alone - LAYER)
    script.copy_kernel()
    assert script.cycles() == pytest.approx(3 * alone - LAYER)


def test_transfers_take_channels_from_a_kernel():
    # Four of the tile's six inbound channels leave the kernel two streams down instead of four.
    script = Script()
    script.copy_kernel()
    for channel in range(4):
        script.read(400_000, channel=channel, l2_channel=channel)
    run = simulate(script.program(), board()).rounds[0].kernels[0]
    assert run.contention_cycles == pytest.approx(4096)


def test_units_share_the_weights_and_rounds_follow_each_other():
    script = Script()
    script.read(4000, after=(script.read(8000, kind="weights"),))
    timeline = simulate(script.program(samples=10, units=4, unit_columns=2), board())
    assert [(each.repeats, each.units, each.cycles) for each in timeline.rounds] == [(2, 4, 3000), (1, 2, 3000)]
    assert [len(each.transfers) for each in timeline.rounds] == [1 + 4, 1 + 2]
    assert timeline.cycles == 9000


def test_ips_share_ddr():
    def job(size_bytes, first_column):
        script = Script()
        script.read(size_bytes)
        return [script.program(unit_columns=2)], board(memory_bytes_per_cycle=4, columns=2, first_column=first_column)

    jobs = [job(4000, 0), job(12000, 2)]
    assert simulate_together(jobs[:1]) == ((1000,),)
    assert simulate_together(jobs) == ((2000,), (4000,))
    assert simulate_together(jobs, keep_busy=True) == ((2000,), (6000,))


def test_the_timing_model_follows_the_constants():
    assert timing_model(board()) == timing_model(board(columns=4))
    assert timing_model(board()) != timing_model(board(fit=Fit(0.5, LAYER + 1, 0.5)))


@pytest.mark.parametrize(
    ("dims", "tile", "in_l2", "in_ddr"),
    [
        ((1, 64, 64, 64), (1, 64, 64, 64), 1, 1),
        ((1, 64, 64, 128), (1, 64, 64, 128), 2, 1),  # A whole memory tile is one word too long.
        ((4, 8, 8, 64), (4, 4, 4, 32), 1, 1),  # The interface DMA takes its fourth level by iterating.
        ((65, 8, 8, 16), (65, 4, 4, 8), 1, 2),  # It iterates at most 64 times.
        ((1, 5, 1 << 21, 4), (1, 5, 8, 4), 5, 5),  # Rows 8 MB apart are past the longest step.
        ((2, 3, 2048, 8), (2, 2, 1031, 4), 2, 2),  # A prime above 1,023 fits no wrap.
    ],
)
def test_descriptors(dims, tile, in_l2, in_ddr):
    assert descriptor_count(dims, tile, REAL.memory_dma) == in_l2
    assert descriptor_count(dims, tile, REAL.interface_dma) == in_ddr
