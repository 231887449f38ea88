"""What a profile adds to a kernel call, worked out on paper."""

import pytest

from mapper.target import make_target
from mapper.target.call_overheads import CallOverheads
from mapper.target.dma import spill_cycles_per_byte
from snapshot_format.layer import PREVIOUS, LayerSpec, StageSpec, TensorSpec
from snapshot_format.numbers import NumberType
from snapshot_format.operators import Lookup
from snapshot_format.program import Access, DdrBuffer, Kernel, L1Tiling, L2Buffer, Part, Program, ProgramLayer, Region
from tests.target.fixed_device import AIE_ML, changed

MB = 1 << 20
INT8 = NumberType("int8")
TASK_CYCLES = (10 + 8 * 2) + (10 + 2)
"""A descriptor and its push."""
FEATURE_MAP, SPILLED, OUTPUT = range(3)


def board(*, controllers="one", memory_gb_s=2000, column_gb_s=16, ddr_columns=range(8), **profile):
    """Eight columns at 1 GHz, so a GB/s is a byte a cycle. Each of two memories delivers half of its peak."""
    ddr = {"memory_gb_s": memory_gb_s, "efficiency": 0.5, "column_gb_s": column_gb_s, "columns": tuple(ddr_columns)}
    control = {"controllers": controllers, "write_cycles": 10, "word_cycles": 2}
    return make_target(changed(AIE_ML, clock_mhz=1000, ddr=ddr, control=control, profile=profile), 0, 8, 2)


def overheads(target, units=1, unit_columns=1, fused_stages=0):
    dims = (1, 16, 10, 32)
    stages = tuple(StageSpec(Lookup(), (operand,), INT8) for operand in (0, *[PREVIOUS] * fused_stages))
    layers = (ProgramLayer("copy", LayerSpec(stages, (TensorSpec(dims[1:], INT8),), dims[1:])),) * 2
    buffers = (
        *(L2Buffer((0,), 0, 0, dims, "ofm", tensor) for tensor in (FEATURE_MAP, SPILLED, OUTPUT)),
        DdrBuffer(0, 0, dims, "spill", SPILLED),
        DdrBuffer(1, 0, dims, "ofm", OUTPUT),
    )
    regions = (Region("scratch", 5120), Region("output", 5120))
    return CallOverheads(Program(units, units, unit_columns, 1, layers, ("a", "b", "c"), regions, buffers, ()), target)


def call(tensor=FEATURE_MAP):
    """Of layer 1. It makes 1,280 bytes: a quarter of its buffer."""
    output = Part(Access(tensor, (0, 0, 0, 0), (1, 4, 10, 32)), (0, 0, 0, 0))
    return Kernel(1, (), 0, (), None, output, L1Tiling(1, 1, 40, 32, 1))


@pytest.mark.parametrize(
    ("limits", "used_columns", "bytes_per_cycle"),
    [
        pytest.param({}, 8, 2 * 4, id="a column's two channels"),
        pytest.param({"column_gb_s": 6}, 1, 6, id="its link"),
        pytest.param({"ddr_columns": (2, 3)}, 8, 2 * 2 * 4 / 8, id="the IP's channels"),
        pytest.param({"memory_gb_s": 12}, 4, 2 * 6 / 4, id="the memories"),
    ],
)
def test_a_spill_goes_at_a_columns_share_of_the_narrowest_way(limits, used_columns, bytes_per_cycle):
    assert spill_cycles_per_byte(board(spill_passes=3, **limits), used_columns) == pytest.approx(3 / bytes_per_cycle)


@pytest.mark.parametrize(
    ("controllers", "used_columns", "waiting_columns"),
    [("one", 1, 1), ("one", 4, 4), ("one", 8, 8), ("column", 8, 1), ("ddr_column", 8, 5)],
)
def test_the_columns_of_a_controller_wait_for_each_others_spills_to_start(controllers, used_columns, waiting_columns):
    # Of controllers in columns 2 and 3, the second serves columns 3 to 7. A transfer has a task at each end.
    target = board(controllers=controllers, ddr_columns=(2, 3), spill_transfers_per_mb=100)
    assert spill_cycles_per_byte(target, used_columns) * MB == pytest.approx(100 * waiting_columns * 2 * TASK_CYCLES)


def test_without_a_profile_a_call_pays_nothing():
    assert overheads(board()).cycles(call(), None) == 0


@pytest.mark.parametrize(("previous_layer", "cycles"), [(None, 5000), (0, 5000), (1, 0)])
def test_a_call_pays_for_a_change_of_layer(previous_layer, cycles):
    assert overheads(board(layer_overhead_cycles=5000)).cycles(call(), previous_layer) == cycles


@pytest.mark.parametrize(
    ("tensor", "spill_cycles"), [(FEATURE_MAP, 1280 * 3 / 8), (SPILLED, 1280 * 3 / 8), (OUTPUT, 0)]
)
def test_a_call_spills_what_it_makes_unless_that_is_an_output(tensor, spill_cycles):
    found = overheads(board(layer_overhead_cycles=5000, spill_passes=3))
    assert (found.cycles(call(tensor), 0), found.cycles(call(tensor), 1)) == (5000 + spill_cycles, spill_cycles)


@pytest.mark.parametrize(("tensor", "results"), [(FEATURE_MAP, 3), (OUTPUT, 2)])
def test_a_call_spills_the_result_of_each_fused_stage(tensor, results):
    assert overheads(board(spill_passes=3), fused_stages=2).cycles(call(tensor), 1) == results * 1280 * 3 / 8


def test_the_columns_of_all_units_share_the_memories_and_the_controller():
    found = overheads(board(memory_gb_s=12, spill_passes=3, spill_transfers_per_mb=100), units=3, unit_columns=2)
    assert found.cycles(call(), 1) == pytest.approx(1280 * (3 / (12 / 6) + 100 / MB * 6 * 2 * TASK_CYCLES))
