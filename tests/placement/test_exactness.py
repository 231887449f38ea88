"""Whatever the Plan, the program is legal and computes the same bits."""

import functools

import numpy as np
import pytest
from msgspec.structs import replace

from mapper.placement import Units
from mapper.target import resolve_target
from snapshot_format.program import DdrBuffer, Kernel
from tests.placement.networks import with_class_token
from tests.placement.support import context_of, cramped, mapped, outputs_of, random_graph, random_plan, random_sketch
from tests.small_models import A080, A304
from tests.targets import tiny_target

SAMPLES = 4
ROOMY = tiny_target(columns=6, tile_bytes=1 << 19)


@functools.cache
def expected(seed, precision="int8"):
    """From the plainest program: one column, with every layer whole."""
    target = tiny_target(columns=1, unit_columns=1, tile_bytes=1 << 19)
    outputs = outputs_of(mapped(random_graph(seed, precision), target, SAMPLES, strategy="data_parallel"), target)
    assert outputs[0] != outputs[1]
    return outputs


@pytest.mark.parametrize("seed", [*range(14), 15, *range(18, 30)])  # Those left out draw very many calls.
def test_random_plans(seed):
    precision = "bf16" if seed % 5 == 4 else "int8"
    graph, samples = random_graph(seed, precision), 1 + seed % SAMPLES
    for variant in range(2):
        plan = random_plan(context_of(graph, ROOMY, samples).problem, 100 * seed + variant)
        subgraph = mapped(graph, ROOMY, samples, plan)
        assert outputs_of(subgraph, ROOMY) == expected(seed, precision)[:samples]
        assert subgraph.timeline.cycles >= subgraph.lower_bound_cycles


@pytest.mark.parametrize("variant", range(4))
def test_a_constant_in_a_view_serves_every_sample(variant):
    graph = with_class_token()
    plain = mapped(graph, ROOMY, 3, strategy="data_parallel")
    assert any(
        plain.graph.tensors[piece.tensor].data is not None
        for view in plain.graph.views.values()
        for piece in view.pieces
    )
    plan = replace(random_plan(context_of(graph, ROOMY, 1).problem, variant), units=Units(1, 6, 3))
    assert outputs_of(mapped(graph, ROOMY, 3, plan), ROOMY) == outputs_of(plain, ROOMY)


def test_random_plans_in_an_l2_that_forces_tiles_and_spills():
    spills = tiled = chains = 0
    for seed in range(17):
        graph, samples = random_graph(seed), 1 + seed % 3
        target = cramped(graph)
        context = context_of(graph, target, samples)
        sketch = random_sketch(context.problem, seed)
        plan = context.complete(sketch)
        subgraph = mapped(graph, target, samples, plan)
        assert outputs_of(subgraph, target) == expected(seed)[:samples], seed
        spills += any(isinstance(each, DdrBuffer) and each.role == "spill" for each in subgraph.program.buffers)
        tiled += any(layer.tiles.count > 1 for layer in plan.layers)
        chains += any(chain.stripes.count > 1 for chain in plan.chains)
    assert min(spills, tiled) >= 12
    assert chains >= 2


@pytest.mark.parametrize("strategy", ["data_parallel", "tensor_parallel", "pipeline", "greedy", "local_search"])
@pytest.mark.parametrize("seed", range(4))
def test_strategies_ips_and_batches(strategy, seed):
    graph = random_graph(seed)
    real = resolve_target([A080, A304, "ve2-xc2ve3858", "VE2302_NPU_IP_O00_A016_M1"][seed])
    for target, samples in ((cramped(graph), 3), (real, 1 + seed)):
        subgraph = mapped(graph, target, samples, strategy=strategy, effort="fast")
        assert outputs_of(subgraph, target) == expected(seed)[:samples]
        assert subgraph.timeline.cycles >= subgraph.lower_bound_cycles
        columns = {each.column for each in subgraph.program.instructions if isinstance(each, Kernel)}
        assert max(columns) < subgraph.program.unit_columns


@pytest.mark.parametrize("seed", range(8))
def test_outputs_in_groups_of_eight_channels(seed):
    graph = random_graph(seed)
    tensors = [graph.tensors[name] for name in graph.outputs]
    formats = ["NHWC4" if each.shape[2] <= 4 else "NC8HW8" for each in tensors]
    plan = random_plan(context_of(graph, ROOMY, 2).problem, seed)
    found = outputs_of(mapped(graph, ROOMY, 2, plan, formats), ROOMY)
    for sample in range(2):
        for tensor, native, grouped, plain in zip(tensors, formats, found[sample], expected(seed)[sample], strict=True):
            pixels, group_bytes = tensor.shape[0] * tensor.shape[1], int(native[-1]) * tensor.type.element_bytes
            groups = np.frombuffer(grouped, np.uint8).reshape(-1, pixels, group_bytes)
            assert groups.transpose(1, 0, 2).tobytes() == plain
