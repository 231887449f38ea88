"""Small programs whose times are worked out on paper."""

import pytest
from msgspec.structs import replace

from mapper.errors import MapperError
from mapper.machine.simulator import simulate, simulate_together, timing_model
from mapper.machine.timeline import ROUND_START
from snapshot_format.control import Circuit, PacketInput, PacketOutput, Port, Rule, SetLock, Switch
from snapshot_format.operators import Conv
from snapshot_format.program import L1Tiling
from snapshot_format.target import Evidence, Overheads, Profile
from tests.machine.timed_programs import COSTLY, LAYER, Script, board, task
from tests.target.fixed_device import AIE_ML

STARTING = {"overheads": Overheads(6, 325, 179), "streams": AIE_ML.streams}
TWO_CONTROLLERS = ((0, 1, 2, 3), (4, 5, 6, 7))
SLOWDOWN = 1.05 / 0.5
"""Conflicts over L1's banks, and the profile's efficiency."""
COPY_RAMP = (65536 / 24 + (65536 / 8 / 32 + 16 * 100) * SLOWDOWN) / 16
"""The first tile's load and computing."""


def test_a_read_pays_for_its_start_its_descriptor_its_hops_and_four_bytes_a_cycle():
    script = Script()
    script.read(4000, (3,))
    assert script.span(board(**STARTING)) == 325 + 6 + 3 * 4 + 1000


def test_each_use_of_a_descriptor_loads_it_and_sends_a_header():
    script = Script()
    script.read(1024, repeats=5, packet_id=3)
    assert script.span(board(**STARTING)) == 325 + 5 * (6 + 1 + 256)


def test_a_move_pays_only_for_its_descriptor_its_hops_and_its_bytes():
    script = Script()
    script.move(4000, 5, 3)
    assert script.span(board(**STARTING)) == 6 + 2 * 4 + 1000


@pytest.mark.parametrize(("channel", "l2_channel", "cycles"), [(1, 1, 1000), (0, 1, 2000), (1, 0, 2000)])
def test_a_transfer_holds_a_channel_at_each_end(channel, l2_channel, cycles):
    script = Script()
    script.read(4000)
    script.read(4000, channel=channel, l2_channel=l2_channel)
    assert script.span() == cycles


def test_a_task_that_waits_for_a_lock_blocks_its_channel():
    script = Script()
    script.move(4000, 0, 1, acquire=(0, 7, 1))
    behind = script.move(400, 0, 2)
    script.move(8000, 3, 0, release=(0, 7, 1))
    timed = script.round()
    assert timed.start[behind] - timed.ready[behind] == pytest.approx(2000 + 1000)
    assert list(timed.waited_for) == [2, 0, ROUND_START]


def test_a_lock_counts_every_use_and_is_reached_from_next_door():
    script = Script()
    script.move(400, 1, 2, acquire=(-1, 7, 4))
    script.read(1024, repeats=3, release=(0, 7, 1))
    script.move(8000, 3, 0, channel=1, release=(0, 7, 1))
    assert script.span() == 2000 + 100


def test_a_lock_must_equal_the_value():
    script = Script()
    script.actions[0].append(SetLock(0, 1, 7, 2))
    script.move(400, 0, 1, acquire=(0, 7, 1))
    script.move(8000, 3, 0, release=(0, 7, -1))
    assert script.span() == 2000 + 100


def test_a_broadcast_waits_for_its_busiest_receiver():
    script = Script()
    script.read(8000, (5,), channel=10)
    script.read(4000, (0, 1, 2, 3, 4, 5))
    assert script.span() == 2000 + 1000


def test_a_controller_fetches_writes_and_waits():
    # Its code is two descriptors, two pushes and a token: 19 words, at one a cycle.
    script = Script()
    script.move(4000, 0, 1)
    timed = script.round(board(control=COSTLY, overheads=Overheads(0, 325, 179)))
    assert timed.start[0] == pytest.approx(325 + 19 + 2 * (26 + 12))
    assert timed.cycles == pytest.approx(timed.start[0] + 1000 + 300)
    assert timed.writing_cycles == (2 * (26 + 12),)


@pytest.mark.parametrize(("waits", "gap"), [(False, 0), (True, 300 + 2 * (26 + 12))])
def test_writes_made_ahead_are_hidden_and_those_after_a_wait_are_not(waits, gap):
    script = Script()
    first = script.move(4000, 0, 1)
    if waits:
        script.wait(first)
    second = script.move(4000, 0, 1)
    timed = script.round(board(control=COSTLY))
    assert timed.start[second] - timed.end[first] == pytest.approx(gap)
    assert timed.waited_for[second] == first


def test_a_controller_can_open_a_lock_for_what_it_pushed_ahead():
    script = Script(TWO_CONTROLLERS)
    first = script.move(4000, 0, 1)
    second = script.move(4000, 4, 5, acquire=(0, 9, 1))
    script.wait(first, controller=1)
    script.actions[1].append(SetLock(4, 1, 9, 1))
    timed = script.round(board(control=COSTLY))
    assert timed.start[second] - timed.end[first] == pytest.approx(300 + 12)
    assert timed.waited_for[second] == first


def test_a_token_that_has_arrived_costs_a_word():
    script = Script()
    script.move(8000, 0, 1)
    script.move(400, 2, 3)
    timed = script.round(board(control=COSTLY))
    assert (timed.cycles, timed.last) == (pytest.approx(timed.end[0] + 300 + 2), 0)


def test_a_controller_is_serial_and_two_work_at_once():
    def last_start(script):
        script.move(400, 0, 1)
        script.move(400, 4, 5)
        return max(script.round(board(control=COSTLY)).start)

    # The first term is the fetch of the words. Controller 0 has the two tokens.
    assert last_start(Script()) == pytest.approx(38 + 4 * (26 + 12))
    assert last_start(Script(TWO_CONTROLLERS)) == pytest.approx(20 + 2 * (26 + 12))


@pytest.mark.parametrize(("control", "cycles"), [(board().device.control, 3 * 2048), (COSTLY, 2048 + 3 * 2048 * 12)])
def test_pages_are_fetched_one_ahead(control, cycles):
    script = Script()
    script.actions[0] += [SetLock(0, 1, 0, 0)] * (3 * 2048)
    assert script.round(board(control=control)).cycles == pytest.approx(cycles)


def test_fetching_takes_from_the_memory():
    # While the read runs, the second page takes 8,192 of the memory's bytes.
    script = Script()
    script.read(16384, memory=1)
    script.actions[0] += [SetLock(0, 1, 0, 0)] * (2 * 2048 - 19)
    assert script.span(board(memory_bytes_per_cycle=4)) == (16384 + 8192) / 4


def test_switches_are_set_and_cleared_once_by_their_own_controllers():
    script = Script(TWO_CONTROLLERS)
    script.move(4000, 0, 1)
    dma, north, east = Port("dma", 0), Port("north", 0), Port("east", 0)
    script.switches.append(Switch(0, 0, (Circuit(dma, north), Circuit(dma, east)), (), ()))
    rules = (Rule(0, 31, 0, 0), Rule(1, 31, 0, 1), Rule(2, 31, 0, 1))
    script.switches.append(Switch(4, 0, (), (PacketInput(dma, rules),), (PacketOutput(east, 0, (0, 1), False),)))
    timeline = simulate(script.program(samples=3), board(control=COSTLY))
    assert timeline.routing.set_cycles == (3 * 12, 5 * 12)
    assert timeline.cycles == pytest.approx(5 * 12 + 3 * timeline.rounds[0].cycles + 3 * 12)


@pytest.mark.parametrize(("memory", "cycles"), [(1, 2048), (0, 2048 + 4096 / 3 - 1024)])
def test_reads_and_writes_share_a_memory(memory, cycles):
    # Together they get 3 bytes a cycle each; the longer one then goes on at 4.
    script = Script()
    script.read(8192)
    script.write(4096, memory=memory)
    assert script.span(board(memory_bytes_per_cycle=6)) == pytest.approx(cycles)


@pytest.mark.parametrize(
    ("run", "charged"), [((256, 512), 4096), ((128, 512), 4096 / 0.7), ((16, 512), 4 * 4096 / 0.7)]
)
def test_ddr_pays_for_short_runs(run, charged):
    script = Script()
    script.read(4096, run=run)
    assert script.span(board(memory_bytes_per_cycle=4)) == pytest.approx(charged / 4)


def test_what_one_transfer_cannot_use_of_a_memory_goes_to_the_other():
    script = Script()
    script.read(65536)
    short = script.read(4096, channel=1, l2_channel=1, run=(16, 512))
    timed = script.round(board(memory_bytes_per_cycle=10))
    assert timed.end[short] - timed.start[short] == pytest.approx(4 * 4096 / 0.7 / (10 - 4))


def test_a_columns_two_channels_share_its_link():
    script = Script()
    script.read(6000)
    script.read(3000, channel=1, l2_channel=1, memory=1)
    assert script.span(board(ddr=replace(board().device.ddr, column_gb_s=6))) == 3000 / 3 + 3000 / 4


@pytest.mark.parametrize(("kind", "cycles"), [("input", 1024), ("weights", 2048)])
def test_samples_are_dealt_over_the_memories(kind, cycles):
    script = Script()
    script.read(4096, kind=kind)
    script.read(4096, (1,), channel=2, kind=kind, unit=1)
    assert script.span(board(memory_bytes_per_cycle=4), samples=2, units=2) == cycles


def test_a_kernel_that_its_streams_bound():
    script = Script()
    script.copy_kernel()
    assert script.span() == pytest.approx(LAYER + COPY_RAMP + 65536 / 16)


def test_a_kernel_goes_at_the_pace_of_its_busiest_stream():
    # By its repeats, the first task has three quarters of the words.
    script = Script()
    script.copy_kernel(up=[task(64, 0, repeats=6, packet_id=1), task(128, 1)])
    assert script.span(board(**STARTING)) == pytest.approx(LAYER + COPY_RAMP + 65536 * 3 / 4 / 4 + 6 * (6 + 1))


def test_a_kernel_that_its_cores_bound_pays_for_padding_to_the_native_shape():
    def vector_cycles(pixels, inputs):
        script = Script()
        script.kernel(Conv(), pixels, inputs, 64, L1Tiling(8, 1, 64, 64, inputs))
        timed = script.round()
        cost = timed.kernel_costs[0]
        assert timed.running_cycles[0] == cost.ramp_cycles + cost.vector_cycles
        return cost.vector_cycles

    # A core makes 64 x 64 outputs in 16 x 8 x 32 steps of 4x8x8, and rescales and stores 32 of them in two cycles.
    # Each group of four steps takes 20 cycles to start and drain, and the tile takes 100.
    summing = 16 * 8 * 32 + 16 * 8 / 4 * 20 + 100
    assert vector_cycles(512, 256) == pytest.approx((summing + 2 * 4096 / 32) * SLOWDOWN)
    assert vector_cycles(8 * 61, 252) == pytest.approx((summing + 2 * 61 * 64 / 32) * SLOWDOWN)


def test_a_column_pays_the_overhead_at_every_change_of_layer():
    script = Script()
    for layer in (None, 0, None, 0):
        script.copy_kernel(layer=layer)
    assert script.span() == pytest.approx(3 * LAYER + 4 * (COPY_RAMP + 4096))


def test_a_profiles_spills_hold_a_call_up():
    # Its 65,536 bytes go through the column's two DDR channels three times.
    script = Script()
    script.copy_kernel()
    spilling = board(profile=Profile(kernel_efficiency=0.5, spill_passes=3))
    assert script.span(spilling) == pytest.approx(3 * 65536 / 8 + COPY_RAMP + 4096)


def test_a_column_makes_its_calls_in_order_whatever_their_channels():
    script = Script()
    script.copy_kernel(up=[task(64, 0)], down=[task(64, 0)])
    script.copy_kernel(up=[task(64, 1)], down=[task(64, 1)])
    timed = script.round()
    assert timed.start[1] == timed.end[0]


def test_a_last_round_with_idle_units_runs_its_own_control():
    script = Script()
    script.read(4096)
    last = script.control()
    script.read(4096, unit=1)
    program = script.program(samples=5, units=2)
    timeline = simulate(replace(program, control=(*program.control, last)), board())
    assert [(each.repeats, each.units) for each in timeline.rounds] == [(2, 2), (1, 1)]
    assert timeline.cycles == pytest.approx(2 * (38 + 2048) + 19 + 1024)


def test_ips_share_ddr():
    def job(size_bytes, first_column):
        script = Script(((0, 1),))
        script.read(size_bytes)
        return [script.program()], board(memory_bytes_per_cycle=4, columns=2, first_column=first_column)

    # Each run also fetches 76 bytes of code, which cost the memory two short accesses.
    code = 128 / 0.7 / 4
    jobs = [job(4096, 0), job(12288, 2)]
    assert simulate_together(jobs[:1]) == ((pytest.approx(code + 1024),),)
    assert simulate_together(jobs) == ((pytest.approx(2 * code + 2048),), (pytest.approx(2 * code + 4096),))
    assert simulate_together(jobs, keep_busy=True)[1] == (pytest.approx(2 * code + 2 * 3072),)


def test_a_program_alone_takes_the_same_time_either_way():
    script = Script(TWO_CONTROLLERS)
    script.wait(script.read(4096, (0, 5)))
    script.copy_kernel()
    script.switches.append(Switch(0, 0, (Circuit(Port("dma", 0), Port("north", 0)),), (), ()))
    program, target = script.program(samples=3), board(control=COSTLY, **STARTING)
    cycles = simulate(program, target).cycles
    assert simulate_together([([program, program], target)])[0] == pytest.approx((cycles, 2 * cycles))


def test_a_program_without_control_is_refused():
    with pytest.raises(MapperError, match="Compile the model again"):
        simulate(replace(Script().program(), control=()), board())


def test_the_timing_model_follows_the_constants():
    assert timing_model(board()) == timing_model(board(columns=4))
    assert timing_model(board()) != timing_model(
        board(profile=Profile(kernel_efficiency=0.5, layer_overhead_cycles=LAYER + 1))
    )
    assert timing_model(board()) != timing_model(board(control=COSTLY))
    assert timing_model(board()) != timing_model(board(ddr=replace(board().device.ddr, efficiency=0.6)))


def test_the_timing_model_ignores_the_evidence():
    assert timing_model(board()) == timing_model(board(evidence=Evidence(device="FIXED", timings=9)))
