"""Each family of kernels, with cycles worked out on paper from AIE-ML's figures.

In a cycle, a core makes one step (4 pixels x 8 terms x 8 channels in INT8) or one pass over 32 lanes, loads 64 bytes
and stores 32. Four steps' accumulators form a group, which takes 20 cycles to start and drain. A tile takes 100.
"""

import pytest

from mapper.target import load_device
from mapper.target.kernel_cycles import kernel_cost
from mapper.target.kernel_work import kernel_work
from snapshot_format.boxes import box_at
from snapshot_format.expression import Step
from snapshot_format.layer import PREVIOUS, LayerSpec, StageSpec, TensorSpec
from snapshot_format.numbers import BF16, NumberType
from snapshot_format.operators import Conv, Elementwise, Lookup, MatMul, Pool, Recurrent, Reduce, WeightBlocks, Window
from snapshot_format.program import L1Tiling
from snapshot_format.target import Profile
from tests.target.fixed_device import AIE_ML, changed

INT8 = NumberType("int8")
NO_STALLS = changed(AIE_ML, core={"stall_share": 0})
SIGMOID = Lookup((Step("sigmoid", (0,)),))
MAP = (8, 8, 32)
"""64 vectors of 32 outputs, or 16 x 4 steps' results, which make 16 groups."""
FINISH = 64 * (1 + 1)
"""A multiply to rescale each vector of MAP, and its store."""
TILE = 100


def layer(operator, input_shapes, shape=MAP, number=INT8):
    stage = StageSpec(operator, tuple(range(len(input_shapes))), number, "integer" if number.is_integer else "float")
    return LayerSpec((stage,), tuple(TensorSpec(each, number) for each in input_shapes), shape)


def cost(spec, tiling=None, device=NO_STALLS):
    """By default on one core, as one tile."""
    work = kernel_work(spec, box_at((0, 0, 0, 0), (1, *spec.shape)), device.core)
    return kernel_cost(work, tiling or L1Tiling(1, 1, work.pixels, work.channels, work.terms), device)


def cycles(*arguments, **options):
    return pytest.approx(cost(*arguments, **options).vector_cycles)


CONV_3X3 = layer(Conv(Window((3, 3))), [(10, 10, 64)])
POINTWISE = layer(Conv(), [(8, 8, 64)])


def test_a_3x3_convolution():
    # A sum has 3 x 3 x 64 / 8 = 72 turns. In each, 2 x 2 steps take 4 cycles, which hide the 3 of their loads.
    assert cycles(CONV_3X3) == 16 * (72 * 4 + 20) + FINISH + TILE


def test_a_window_leaves_lanes_empty_at_the_end_of_each_row():
    # A row of 6 takes two steps of 4 pixels, so 6 rows of 32 channels take 12 x 4 steps where 9 x 4 would hold them.
    spec = layer(Conv(Window((3, 3))), [(8, 8, 64)], (6, 6, 32))
    assert cycles(spec) == 12 * (72 * 4 + 20) + 36 * 2 + TILE


def test_a_pointwise_convolution_has_short_sums():
    assert cycles(POINTWISE) == 16 * (64 / 8 * 4 + 20) + FINISH + TILE


def test_a_first_layer_pads_its_three_channels_to_four():
    # A window's row is 7 x 4 = 28 bytes, which take 4 turns.
    spec = layer(Conv(Window((7, 7), (2, 2))), [(21, 21, 3)])
    assert cycles(spec) == 16 * (7 * 4 * 4 + 20) + FINISH + TILE


def test_a_depthwise_convolution_takes_a_turn_for_each_row_of_its_window():
    # A step is 4 pixels x 4 taps x 8 channels. Four load 4 x 7 x 8 bytes of input and 32 of weights, in 4 cycles.
    spec = layer(Conv(Window((3, 3)), groups=32), [(10, 10, 32)])
    assert cycles(spec) == 16 * (3 * 4 + 20) + FINISH + TILE


def test_a_strided_depthwise_convolution_throws_every_other_output_away():
    spec = layer(Conv(Window((3, 3), (2, 2)), groups=32), [(17, 17, 32)])
    assert cycles(spec) == 16 * (2 * 3 * 4 + 20) + FINISH + TILE


def test_max_pooling_takes_a_pass_for_each_tap():
    spec = layer(Pool("max", Window((3, 3), (2, 2))), [(17, 17, 32)])
    assert cycles(spec) == 64 * (9 + 1) + 16 * 20 + TILE


def test_the_cores_fill_a_border_that_is_not_of_zeros():
    spec = layer(Pool("max", Window((3, 3), pad_before=(1, 1))), [MAP])
    assert cycles(spec) == 64 * (9 + 1) + 16 * 20 + TILE + (10 * 10 - 8 * 8)


def test_a_global_average_takes_a_pass_for_each_pixel():
    # 256 channels are 8 vectors, or 2 groups.
    spec = layer(Reduce("mean", (0, 1)), [(7, 7, 256)], (1, 1, 256))
    assert cycles(spec) == 8 * (49 + 1) + 2 * 20 + TILE


def test_an_add_waits_for_its_operands():
    # A vector takes two passes to rescale and add, and a store. The core's two channels bring 8 bytes a cycle.
    found = cost(layer(Elementwise("add"), [MAP, MAP]))
    assert found.vector_cycles == pytest.approx(64 * (2 + 1) + TILE)
    assert found.core_cycles == pytest.approx(2 * 2048 / 8)


def test_a_lookup_makes_four_values_a_cycle():
    assert cycles(layer(SIGMOID, [MAP])) == 2048 / 4 + 64 + TILE


def test_a_fused_lookup_adds_no_store():
    fused = LayerSpec((*POINTWISE.stages, StageSpec(SIGMOID, (PREVIOUS,), INT8, "integer")), POINTWISE.inputs, MAP)
    assert cycles(fused) == 16 * (8 * 4 + 20) + 2048 / 4 + FINISH + TILE


def test_a_bf16_product_has_steps_of_four_channels():
    # 16 x 8 steps make 32 groups, whose loads of 4 x 64 bytes just keep up. Results are not rescaled, and take 2 bytes.
    spec = layer(MatMul(), [(64, 1, 128), (128, 1, 32)], (64, 1, 32), BF16)
    assert cycles(spec) == 32 * (128 / 8 * 4 + 20) + 2048 * 2 / 32 + TILE


def test_a_fully_connected_layer_waits_for_its_weights():
    # With one pixel, a group is 1 x 4 steps, which load 32 + 4 x 64 bytes in 4.5 cycles. 64 channels make 2 groups.
    found = cost(layer(Conv(), [(1, 1, 512)], (1, 1, 64)))
    assert found.vector_cycles == pytest.approx(2 * (512 / 8 * 4.5 + 20) + 2 * 2 + TILE)
    # Each channel has 12 bytes of bias and scale.
    assert found.core_cycles == pytest.approx((512 + 64 * (512 + 12)) / 8)


def test_cores_share_the_groups_and_each_pays_for_its_tiles():
    # Each of 2 x 2 cores has 32 pixels x 16 channels, in two tiles.
    assert cycles(CONV_3X3, L1Tiling(2, 2, 16, 16, 576)) == 4 * (72 * 4 + 20) + FINISH / 4 + 2 * TILE


def test_a_sum_in_three_parts_starts_each_group_three_times():
    resuming = 2 * 64 * 32 * (4 / 32 + 4 / 64)  # Each 32-bit sum is stored and loaded twice.
    assert cycles(CONV_3X3, L1Tiling(1, 1, 64, 32, 192)) == 16 * (72 * 4 + 3 * 20) + resuming + FINISH + 3 * TILE


def test_stalls_and_the_profile_slow_the_whole_kernel():
    device = changed(AIE_ML, core={"stall_share": 0.1}, profile={"kernel_efficiency": 0.5})
    assert cycles(POINTWISE, device=device) == (16 * (8 * 4 + 20) + FINISH + TILE) * 1.1 / 0.5


@pytest.mark.parametrize(
    ("terms", "published_percent", "miss_points"), [(384, 86, 1.3), (768, 95, -1.8), (1152, 98, -2.6)]
)
def test_a_product_in_gen_2s_l1_comes_within_three_points_of_the_published_share_of_peak(
    terms, published_percent, miss_points
):
    """aiehlc's perftest/gemm90 timed one core with no DMA traffic, so nothing stalls.

    Its figures imply 31, 20 and 12 cycles a group, which no constant gives: the model has 28, with the rescaling.
    This compares the loops alone. A tile's 100 cycles would take 7 to 16 points more off a product this small.
    """
    device = changed(load_device("XC2VE3858").device, core={"stall_share": 0, "tile_cycles": 0}, profile=Profile())
    spec = layer(MatMul(), [(32, 1, terms), (terms, 1, 16)], (32, 1, 16))
    peak_cycles = 32 * 16 * terms / 512
    percent = 100 * peak_cycles / cost(spec, device=device).vector_cycles
    assert percent - published_percent == pytest.approx(miss_points, abs=0.05)


def test_unpacking_costs_each_weight_four_vector_passes():
    device, tiling, box = NO_STALLS, L1Tiling(1, 1, 4, 16, 256), box_at((0, 0, 0, 0), (1, 4, 1, 16))
    plain, packed = (
        kernel_cost(
            kernel_work(layer(Conv(blocks=blocks), [(4, 1, 256)], (4, 1, 16), BF16), box, device.core), tiling, device
        )
        for blocks in (None, WeightBlocks(4, 32))
    )
    assert packed.vector_cycles - plain.vector_cycles == pytest.approx(16 * 256 * (2 / 32 + 2 / 16))
    assert (plain.weight_bytes, packed.weight_bytes) == (16 * (512 + 4), 16 * (128 + 16 + 4))


def test_an_lstm_takes_its_steps_in_turn_and_reads_its_weights_once_if_they_fit():
    shapes = [(10, 1, 512), (129, 1, 512), (2, 1, 128)]
    lstm = layer(Recurrent("lstm", (SIGMOID.steps,) * 3), shapes, (11, 1, 128), BF16)
    # A core's 16 units are one group. Each of its 4 x 16 turns loads 320 bytes, and each unit takes 32 vector passes.
    step = 64 * 5 + 20 + 16 * (32 / 16 + 2 / 32) + TILE
    held = cost(lstm, L1Tiling(1, 8, 1, 16, 128))
    assert held.core_cycles == pytest.approx(10 * (step + 128 * 2 / 4))
    assert (held.weight_bytes, held.ramp_cycles) == (129 * 512 * 2, 129 * 512 * 2 / 24)
    assert cost(lstm, L1Tiling(1, 8, 1, 16, 64)).weight_bytes == 10 * held.weight_bytes
