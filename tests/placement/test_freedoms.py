"""Stationary and resident weights, and split sums: each gains where it should, and changes no output."""

import functools
import random

import pytest
from msgspec.structs import replace

from mapper.errors import MapperError
from mapper.machine.checker import check
from mapper.machine.emulator import Ddr, Emulator, port_sizes
from mapper.machine.simulator import simulate
from mapper.placement import Chain, Grid, LayerPlan, Plan, Spot, Units
from mapper.placement.plan import SplitSum
from mapper.placement.split_sums import possible_parts
from mapper.target import resolve_target
from snapshot_format.program import L2Buffer, Transfer
from tests.placement.networks import dense, residual
from tests.placement.support import context_of, mapped, outputs_of, quantized_graph, random_graph, random_plan
from tests.small_models import A080, A304, compiled, from_text, split_model
from tests.targets import tiny_target


def weight_bytes_read(program):
    reads = (each.source for each in program.instructions if isinstance(each, Transfer))
    return sum(read.tile[-1] for read in reads if program.buffers[read.buffer].role == "weights")


def test_stationary_weights_are_read_once():
    graph = quantized_graph(from_text("m (float[1,64,64] x) => (float[1,64,64] y) { y = MatMul(x, w) }", w=(64, 64)))
    target, (name,) = resolve_target(A080), (layer.name for layer in graph.layers)
    turning, kept = (
        mapped(graph, target, plan=Plan(Units(1, 1), (Chain((layer,)),)))
        for layer in (LayerPlan(name, tiles=Grid(rows=4, channels=2), stationary=each) for each in (False, True))
    )
    assert weight_bytes_read(turning.program) == 4 * weight_bytes_read(kept.program)
    assert outputs_of(kept, target) == outputs_of(turning, target)


@functools.cache
def long_sums():
    text = """long (float[1,56,12,12] x) => (float[1,56,1,1] m, float[1,56,1,1] p, float[1,10] y, float[1,5,6,6] c) {
        m = GlobalAveragePool(x) p = GlobalMaxPool(x) r = Conv<pads=[1,1,1,1], strides=[2,2]>(x, k, b) c = Sigmoid(r)
        f = Conv(x, v) y = Flatten(f) }"""
    return quantized_graph(from_text(text, v=(10, 56, 12, 12), k=(5, 56, 3, 3), b=(5,)))


@pytest.mark.parametrize("seed", [0, 1, 2, 5, 7])
def test_split_sums_change_no_output(seed):
    rng, target = random.Random(seed), tiny_target(columns=4, tile_bytes=1 << 19)
    graph = long_sums() if seed < 2 else random_graph(2 * seed + 1)
    problem = context_of(graph, target).problem
    counts = {layer.name: possible_parts(problem.graph, layer) for layer in problem.graph.layers}
    sums = tuple(SplitSum(name, rng.choice(parts)) for name, parts in counts.items() if parts)
    assert len(sums) >= (4 if seed < 2 else 0)
    plan = replace(random_plan(problem.with_split_sums(sums), seed), split_sums=sums)
    expected = outputs_of(mapped(graph, target, strategy="data_parallel"), target)
    assert outputs_of(mapped(graph, target, plan=plan), target) == expected


def test_the_search_splits_a_long_sum_with_few_outputs():
    graph = quantized_graph(from_text("m (float[1,32000] x) => (float[1,8] y) { y = MatMul(x, w) }", w=(32000, 8)))
    target = resolve_target(A304)
    found, plain = (mapped(graph, target, strategy=name) for name in ("local_search", "greedy"))
    assert found.plan.split_sums
    assert found.lower_bound_cycles <= found.timeline.cycles < plain.timeline.cycles / 1.15
    assert outputs_of(found, target) == outputs_of(plain, target)


@pytest.mark.parametrize(
    ("split", "cause"), [(SplitSum("nothing", 2), "no such layer"), (None, r"cannot be split in 97 parts. Take one of")]
)
def test_a_sum_that_cannot_be_split_is_refused(split, cause):
    plain = mapped(dense(), resolve_target(A080), strategy="data_parallel").plan
    with pytest.raises(MapperError, match=cause):
        mapped(
            dense(),
            resolve_target(A080),
            plan=replace(plain, split_sums=(split or SplitSum(next(plain.layers).layer, 97),)),
        )


@functools.cache
def resident():
    return mapped(dense(), resolve_target(A080), 3, objective="throughput")


def test_resident_weights_speed_up_every_inference_but_the_first():
    target, found = resolve_target(A080), resident()
    usual = mapped(dense(), target, 3)
    first_cycles = simulate(replace(found.program, control=found.program.first_control), target).cycles
    assert found.lower_bound_cycles <= found.timeline.cycles < usual.timeline.cycles / 1.5
    assert first_cycles >= usual.lower_bound_cycles
    assert found.data_parallel_cycles == usual.data_parallel_cycles
    assert outputs_of(found, target) == outputs_of(usual, target)


def test_the_bound_for_throughput_is_the_same_under_a_strategy_that_keeps_no_weights():
    rule = mapped(dense(), resolve_target(A080), 3, objective="throughput", strategy="data_parallel")
    assert not rule.program.resident
    assert rule.lower_bound_cycles == resident().lower_bound_cycles


def test_subgraphs_that_share_l2_cannot_keep_weights_there(tmp_path):
    (tmp_path / "keep.py").write_text(
        "from mapper.placement import Chain, LayerPlan, Plan, Units\n"
        "def place(context):\n"
        "    layers = (LayerPlan(name, resident=True) for name in context.problem.layers)\n"
        "    return Plan(Units(1, 1), tuple(Chain((each,)) for each in layers))\n"
    )
    with pytest.raises(MapperError, match="keeps weights in L2, which 2 NPU subgraphs share"):
        compiled(split_model(), tmp_path / "snapshot", strategy=f"{tmp_path / 'keep.py'}:place", partition="npu")


@pytest.mark.parametrize("strategy", ["tensor_parallel", "greedy", "pipeline"])
def test_later_inferences_use_the_weights_in_l2(strategy):
    target = resolve_target(A080)
    found = mapped(residual(1), target, 2, objective="throughput", strategy=strategy)
    assert found.program.resident
    assert check(found.program, target) == ()
    ddr = Ddr(target.device)
    emulator = Emulator(found.program, found.weights(), target, ddr)
    (input_bytes,), (output_bytes,) = port_sizes(found.program, "input"), port_sizes(found.program, "output")
    inputs, outputs = ([[ddr.allocate(0, size)] for _ in range(2)] for size in (input_bytes, output_bytes))
    for (address,) in inputs:
        ddr.view(address, input_bytes)[:] = 3

    def run(samples):
        emulator.run(inputs[:samples], outputs[:samples])
        return [ddr.view(address, output_bytes).tobytes() for (address,) in outputs[:samples]]

    first = run(1)
    assert run(2) == first * 2
    for address in emulator._addresses:
        ddr.view(address, 32)[:] = 0
    assert run(2) == first * 2


def test_the_checker_guards_resident_weights():
    target, program = resolve_target(A080), resident().program
    kept = program.buffers[program.instructions[program.resident[0]].target.buffer]
    other = next(
        index
        for index, buffer in reversed(list(enumerate(program.buffers)))
        if isinstance(buffer, L2Buffer) and buffer.role == "ofm" and set(buffer.columns) & set(kept.columns)
    )
    buffers = list(program.buffers)
    buffers[other] = replace(buffers[other], memory_tile=kept.memory_tile, offset_bytes=kept.offset_bytes)
    damaged = {
        "one of them is resident": replace(program, buffers=tuple(buffers)),
        "no transfer of weights": replace(program, resident=(*program.resident, len(program.instructions) - 1)),
        "must be carried out": replace(program, first_control=program.control),
        "and not both": replace(program, first_control=()),
    }
    for cause, each in damaged.items():
        assert any(cause in str(fault) for fault in check(each, target)), cause


def test_a_chain_counts_a_whole_map_that_its_first_stripe_needs():
    text = """se (float[1,8,64,64] x) => (float[1,8,64,64] z, float[1,64,64,64] y) {
        z = Sigmoid(x) c = Conv(x, w) m = GlobalAveragePool(c) y = Mul(c, m) }"""
    context = context_of(quantized_graph(from_text(text, w=(64, 8, 1, 1))), resolve_target(A080))
    names, costs = tuple(context.problem.layers), context.costs(Units(1, 1))
    chooser = costs.place(names, dict.fromkeys(names, Spot(0, Grid()))).chooser
    map_bytes = 64**3
    fitting = [chooser.choose(share * map_bytes, costs.buffer_bytes) for share in (0.99, 4)]
    assert fitting[0] is None
    assert fitting[1].working_bytes > map_bytes
