"""Quantized graphs, random Plans, and running a Plan on the emulator."""

import functools
import random

import numpy as np

from mapper.compiler import pipeline
from mapper.compiler.backend import PlanEvaluator, map_subgraph
from mapper.errors import PlacementError
from mapper.ir.passes.views import resolve_views
from mapper.machine.checker import check
from mapper.machine.emulator import emulate
from mapper.options import Options
from mapper.placement import Chain, Context, Grid, LayerPlan, Plan, SearchSettings, Sketch, Spot, Units
from mapper.placement.cuts import finest_grid, whole_output
from mapper.placement.placeable import require_placeable
from mapper.placement.problem import Problem
from mapper.progress import Progress
from mapper.target import resolve_target
from mapper.target.arithmetic import encode
from snapshot_format.numbers import padded_channels
from tests.random_models import random_cnn, random_model
from tests.small_models import A080
from tests.targets import tiny_target


def quantized_graph(model, precision="int8"):
    """The model's largest NPU subgraph."""
    options = Options(precision=precision)
    prepared = pipeline.prepare(pipeline.load(model, options, Progress()), options, resolve_target(A080), Progress())
    return max((each.graph for each in prepared.quantized.network.npu_subgraphs), key=lambda graph: len(graph.layers))


@functools.cache
def random_graph(seed, precision="int8"):
    return quantized_graph((random_cnn if seed % 2 else random_model)(seed), precision)


def formats_of(graph):
    return ["NHWC4" if graph.tensors[name].shape[2] <= 4 else "NHWC8" for name in graph.outputs]


def context_of(graph, target, samples=1, **settings):
    problem = Problem(resolve_views(graph), target, samples)
    return Context(problem, SearchSettings(**settings), PlanEvaluator(problem, formats_of(graph)), Progress())


def cramped(graph, columns=5):
    """The target with the smallest L2 on which every layer can be placed."""
    for tile_bytes in (1 << power for power in range(10, 20)):
        target = tiny_target(columns=columns, tile_bytes=tile_bytes)
        try:
            require_placeable(context_of(graph, target).problem)
        except PlacementError:
            continue
        return target
    raise AssertionError("no target is large enough")


def mapped(graph, target, samples=1, plan=None, formats=None, **settings):
    formats = formats or formats_of(graph)
    return map_subgraph(graph, target, samples, SearchSettings(**settings), output_formats=formats, plan=plan)


def outputs_of(subgraph, target):
    """Each sample's output bytes, for inputs that depend only on the sample's number."""
    assert check(subgraph.program, target) == ()
    graph, inputs = subgraph.graph, []
    for sample in range(subgraph.program.samples):
        generator = np.random.default_rng(sample)
        tensors = [graph.tensors[name] for name in graph.inputs]
        shapes = [(*each.shape[:2], padded_channels(each.shape[2])) for each in tensors]
        values = [generator.standard_normal(shape) for shape in shapes]
        inputs.append([encode(value, each.type).tobytes() for value, each in zip(values, tensors, strict=True)])
    return emulate(subgraph.program, subgraph.weights(), target, inputs)


def random_grid(rng, finest, most_cells):
    parts = {}
    for axis in rng.sample(Grid.__struct_fields__, 4):
        parts[axis] = rng.randint(1, min(getattr(finest, axis), most_cells))
        most_cells //= parts[axis]
    return Grid(**parts)


def random_sketch(problem, seed):
    """Any units, order, chains, columns, splits and homes."""
    rng, columns = random.Random(seed), problem.target.columns
    each = rng.choice([count for count in range(1, problem.samples + 1) if problem.samples % count == 0])
    count = rng.randint(1, min(problem.samples // each, columns))
    units = Units(count, rng.randint(1, columns // count), each)
    spots, chains = {}, []
    while waiting := [name for name in problem.layers if name not in spots]:
        name = rng.choice([name for name in waiting if all(producer in spots for producer in problem.feeders[name])])
        split = random_grid(rng, finest_grid(whole_output(problem.specs[name], each)), units.columns)
        spots[name] = Spot(rng.randint(0, units.columns - split.count), split, rng.choice(["l2", "l2", "l3"]))
        if chains and rng.random() < 0.5:
            chains[-1] += (name,)
        else:
            chains.append((name,))
    return Sketch(units, tuple(chains), spots, prefetch=rng.choice([0, 1, 2, 50]))


def random_plan(problem, seed):
    """A random Sketch with random tiles and stripes too. It need not fit a small L2."""
    rng, extras, sketch = random.Random(seed), random.Random(-seed), random_sketch(problem, seed)
    chains = []
    for names in sketch.chains:
        finest = [finest_grid(whole_output(problem.specs[name], sketch.units.samples)) for name in names]
        tiles = random_grid(rng, finest[0], 8) if len(names) == 1 else Grid()
        stripes = Grid(rng.randint(1, sketch.units.samples), rng.randint(1, max(grid.rows for grid in finest)))
        layers = tuple(
            LayerPlan(
                name, spot.first_column, spot.split, tiles, rng.random() < 0.5, spot.home, rng.randint(0, 4),
                stationary=extras.random() < 0.3, resident=extras.random() < 0.1,
            )
            for name, spot in ((name, sketch.spots[name]) for name in names)
        )  # fmt: skip
        chains.append(Chain(layers, stripes if len(names) > 1 else Grid()))
    return Plan(sketch.units, tuple(chains))
