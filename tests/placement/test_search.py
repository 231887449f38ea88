"""The search: never worse than the others, near the reference, repeatable, and stoppable."""

import contextlib
import math
import random
import statistics
from dataclasses import replace
from unittest import mock

import pytest

from mapper.errors import MapperError
from mapper.placement import Grid, Spot, Units, candidates
from mapper.placement.cost.costed_plan import cost_plan
from mapper.placement.registry import load_strategy
from mapper.placement.search import improve, starts
from mapper.placement.search.align import align
from mapper.placement.search.borders import move_border
from mapper.placement.search.reschedule import reschedule
from mapper.placement.search.state import initial_state
from mapper.placement.sketch import Sketch, layer_by_layer, sketch_of
from mapper.report.runs import WRITE
from mapper.report.timeline_runs import program_runs
from mapper.target import resolve_target
from mapper.target.dma import memory_bytes_per_cycle
from mapper.target.kernel_cycles import peak_macs_per_cycle
from mapper.target.kernel_work import layer_macs
from tests.placement.networks import attention, deep_and_large, dense, forked, residual
from tests.placement.support import context_of, cramped, mapped, outputs_of, quantized_graph, random_graph
from tests.small_models import A080, A304, from_text
from tests.targets import tiny_target

BASELINES = ("data_parallel", "tensor_parallel", "pipeline", "greedy")
CASES = [(forked, A080, 1), (residual, A080, 5), (residual, A304, 1), (dense, A080, 3), (deep_and_large, A080, 2)]


def cycles_of(context, strategy):
    return context.evaluate(load_strategy(strategy)(context))


def first_round(subgraph):
    return program_runs(subgraph.program, subgraph.timeline, resolve_target(A080)).rounds[0]


@pytest.mark.parametrize(("network", "ip", "samples"), CASES)
def test_the_search_is_never_slower_and_nothing_beats_the_hardware(network, ip, samples):
    target = resolve_target(ip)
    context = context_of(network(), target, samples)
    found = mapped(network(), target, samples)
    assert found.timeline.cycles <= min(cycles_of(context, name) for name in BASELINES)
    assert found.data_parallel_cycles == cycles_of(context, "data_parallel")
    macs = samples * sum(map(layer_macs, context.problem.specs.values()))
    read_rate = min(4 * len(target.ddr_channels), target.ddr_memories * memory_bytes_per_cycle(target.device))
    floors = (macs / (target.columns * peak_macs_per_cycle(target.device)), 0.99 * len(found.weights()) / read_rate)
    assert found.timeline.cycles >= found.lower_bound_cycles >= max(floors)


@pytest.mark.parametrize(("seed", "columns", "samples"), [(0, 2, 12), (5262, 6, 2)])
def test_the_search_is_never_slower_where_l2_overflows(seed, columns, samples):
    graph = random_graph(seed, "bf16")
    target = cramped(graph, columns)
    baselines = (mapped(graph, target, samples, strategy=name).timeline.cycles for name in BASELINES)
    assert mapped(graph, target, samples, seed=seed).timeline.cycles <= min(baselines)


@pytest.mark.parametrize("strategy", ["data_parallel", "greedy", "local_search"])
def test_the_estimate_follows_the_simulator(strategy):
    errors = []
    for network, ip, samples in CASES[:-1]:
        context = context_of(network(), resolve_target(ip), samples, effort="fast")
        plan = load_strategy(strategy)(context)
        estimate = cost_plan(context.costs(plan.units, plan.split_sums), sketch_of(plan)).cycles
        errors.append(abs(estimate / context.evaluate(plan) - 1))
    assert statistics.median(errors) < 0.1


@pytest.mark.parametrize(("network", "samples"), [(forked, 1), (residual, 1), (dense, 2)])
def test_the_search_comes_within_two_percent_of_exact(network, samples):
    context = context_of(network(), resolve_target(A080), samples, effort="fast")
    assert mapped(network(), resolve_target(A080), samples).timeline.cycles <= 1.02 * cycles_of(context, "exact")


def test_exact_refuses_a_large_graph():
    with pytest.raises(MapperError, match=r"at most 10 layers.*local_search"):
        mapped(residual(blocks=4), resolve_target(A080), strategy="exact")


def test_branches_run_side_by_side():
    kernels = first_round(mapped(forked(), resolve_target(A080))).kernels
    at_once = max(len(set(kernels.layer[(kernels.start <= start) & (start < kernels.end)])) for start in kernels.start)
    assert at_once >= 2


@pytest.mark.parametrize("network", [deep_and_large, attention])
def test_chains_keep_large_maps_out_of_ddr(network):
    target = resolve_target(A080)
    plain, found = (
        mapped(network(), target, 5, strategy=name, effort="fast") for name in ("data_parallel", "local_search")
    )

    def written_bytes(subgraph):
        transfers = first_round(subgraph).transfers
        return transfers.size_bytes[transfers.direction == WRITE].sum()

    assert written_bytes(found) < written_bytes(plain) / 4
    assert found.timeline.cycles < plain.timeline.cycles / 1.5


def test_a_matmul_is_tiled_by_heads_before_its_rows_run_out():
    target = tiny_target(columns=2, tile_bytes=1 << 16)
    plain = mapped(attention(), target, strategy="data_parallel")
    specs = context_of(attention(), target).problem.specs
    scores = next(layer for layer in plain.plan.layers if specs[layer.layer].shape == (640, 4, 640))
    assert scores.tiles.width == 4
    assert scores.tiles.rows < 100
    roomy = resolve_target(A080)
    assert outputs_of(plain, target) == outputs_of(mapped(attention(), roomy), roomy)


def test_the_baselines_keep_to_their_rules():
    target = resolve_target(A304)
    amd = mapped(residual(), target, 25, strategy="data_parallel")
    assert (amd.plan.units, amd.program.rounds) == (Units(19, 2), 2)
    spread = mapped(residual(), target, 3, strategy="tensor_parallel").plan
    assert spread.units == Units(3, 12)
    assert {layer.split for layer in spread.layers} == {Grid(rows=12)}
    assert {layer.split for layer in mapped(dense(), target, 3, strategy="tensor_parallel").plan.layers} == {
        Grid(channels=12)
    }
    for plan in (amd.plan, spread, mapped(residual(), target, strategy="greedy").plan):
        assert {len(chain.layers) for chain in plan.chains} == {1}
    assert {layer.prefetch for layer in amd.plan.layers} == {1}


@pytest.mark.parametrize("strategy", BASELINES[1:])
def test_the_baselines_get_their_best_prefetch(strategy):
    context = context_of(residual(), resolve_target(A080))
    plan = load_strategy(strategy)(context)
    near = context.complete(replace(sketch_of(plan), prefetch=1))
    assert context.evaluate(plan) <= context.evaluate(near)


def test_annealing_improves_on_the_baselines():
    context = context_of(forked(), resolve_target(A080), 5, effort="fast")
    assert cycles_of(context, "annealing") < min(cycles_of(context, name) for name in BASELINES)


def test_a_second_core_changes_no_plan(monkeypatch):
    plans = []
    for calls in (0, math.inf):
        monkeypatch.setattr(candidates, "_WORTH_FORKING_CALLS", calls)
        plans.append(mapped(forked(), resolve_target(A080), effort="fast").plan)
    assert plans[0] == plans[1]


@pytest.mark.parametrize("strategy", [*BASELINES, "local_search"])
@pytest.mark.parametrize(("ip", "unit_columns"), [(A080, 2), ("ve2-xc2ve3858", 4)])
def test_pins_hold_for_every_strategy(strategy, ip, unit_columns):
    units = mapped(dense(), resolve_target(ip), 4, strategy=strategy, dp_size=2, tp_size=2, effort="fast").plan.units
    assert (units.count, units.columns) == (2, 2 * unit_columns)


@pytest.mark.parametrize(
    ("pins", "cure"), [({"dp_size": 3, "tp_size": 2}, "needs 12 columns"), ({"dp_size": 5}, "--batch 5")]
)
def test_pins_that_cannot_hold(pins, cure):
    with pytest.raises(MapperError, match=cure):
        mapped(dense(), resolve_target(A080), 4, **pins)


def test_the_search_repeats_and_records_its_progress():
    first, second = (mapped(forked(), resolve_target(A080), seed=3) for _ in range(2))
    assert (first.program, first.history) == (second.program, second.history)
    assert first.history[0].move == "data_parallel"
    assert [point.cycles for point in first.history] == sorted({point.cycles for point in first.history}, reverse=True)


def test_no_time_at_all_still_gives_a_legal_plan():
    target = tiny_target(tile_bytes=1 << 16)
    hurried = mapped(forked(), target, time_limit_s=0)
    assert hurried.timeline.cycles == hurried.data_parallel_cycles
    assert outputs_of(hurried, target) == outputs_of(mapped(forked(), target, strategy="greedy"), target)


@pytest.mark.parametrize(("module", "function"), [(improve, "work_done"), (starts, "other_units")])
def test_ctrl_c_keeps_the_best_so_far(monkeypatch, module, function):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(module, function, interrupt)
    stopped = mapped(residual(4), resolve_target(A080))
    assert stopped.interrupted
    assert stopped.timeline.cycles < stopped.data_parallel_cycles


def test_the_problem_has_its_documented_attributes():
    problem = context_of(forked(), resolve_target(A080)).problem
    edges = {(producer, name) for name in problem.specs for producer in problem.feeders[name]}
    assert edges == {(name, consumer) for name in problem.specs for consumer in problem.readers[name]} != set()


def test_cp_sat_runs_independent_layers_side_by_side():
    text = """two (float[1,8,4,4] x) => (float[1,8,4,4] y, float[1,8,4,4] z) {
        a = Conv(x, k) y = Conv(a, l) b = Conv(x, m) z = Conv(b, n) }"""
    graph = quantized_graph(from_text(text, **dict.fromkeys("klmn", (8, 8, 1, 1))))
    context = context_of(graph, resolve_target(A080))
    in_turn = layer_by_layer(context.units(), dict.fromkeys(context.problem.layers, Spot(0, Grid())))
    state = initial_state(context, cost_plan(context.costs(in_turn.units), in_turn))
    (proposal,) = reschedule(state, in_turn.chains[0][0], random.Random(0))
    before, after = (context.evaluate(context.complete(each)) for each in (in_turn, proposal.sketch))
    assert after < before - context.problem.target.device.profile.layer_overhead_cycles


def gain_of_move(move, context, sketch, site):
    """Simulated, for the proposal that the estimate prefers."""
    state = initial_state(context, cost_plan(context.costs(sketch.units), sketch))
    proposals = move(state, site, random.Random(0))
    proposed = [next(proposals).sketch]
    with contextlib.suppress(StopIteration):
        while True:
            proposed.append(proposals.send(state).sketch)
    best = min(proposed, key=lambda each: cost_plan(state.costs, each).cycles)
    return context.evaluate(context.complete(sketch)) / context.evaluate(context.complete(best))


def test_moving_a_border_takes_a_spilled_map_into_the_chain():
    context = context_of(deep_and_large(), resolve_target(A080), 5)
    *chained, last = context.problem.layers
    sketch = Sketch(Units(5, 2), (tuple(chained), (last,)), dict.fromkeys((*chained, last), Spot(0, Grid(width=2))))
    assert gain_of_move(move_border, context, sketch, chained[0]) > 1.3


def test_aligning_moves_a_whole_run_of_layers_to_its_neighbours_columns():
    context = context_of(residual(), resolve_target(A080))
    names = list(context.problem.layers)
    spots = dict.fromkeys(names[:3], Spot(0, Grid(rows=10))) | dict.fromkeys(names[3:], Spot(0, Grid(width=4)))
    assert gain_of_move(align, context, layer_by_layer(context.units(), spots), names[3]) > 1.1


def test_a_program_from_another_process_is_the_one_that_it_generated():
    graph, target = residual(), resolve_target(A080)
    there, here = context_of(graph, target), context_of(graph, target)
    plan = load_strategy("tensor_parallel")(there)
    there.evaluator.build(plan)
    here.evaluator.adopt(there.evaluator.export(plan))
    with mock.patch("mapper.compiler.backend.generate", side_effect=AssertionError):
        assert here.evaluator.build(plan)[0] == there.evaluator.build(plan)[0]
