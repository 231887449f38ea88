"""Small compiles, kept in memory, for the tests of the reports."""

import dataclasses

from msgspec.structs import replace

from mapper.compiler import pipeline
from mapper.compiler.backend import map_subgraph
from mapper.machine.simulator import simulate
from mapper.options import Options
from mapper.placement import SearchSettings
from mapper.placement.plan import Chain, Grid, LayerPlan, Plan, Units
from mapper.progress import Progress
from mapper.target import resolve_target
from snapshot_format.control import INTERFACE_ROW
from tests.onnx_builder import GraphBuilder
from tests.small_models import A080


def place(model, target=None, **options):
    target, progress = target or resolve_target(A080), Progress()
    options = Options(**{"strategy": "tensor_parallel", "precision": "int8"} | options)
    prepared = pipeline.prepare(pipeline.load(model, options, progress), options, target, progress)
    return pipeline.place(prepared, options, target, progress)


def dense_layers(count, width):
    g = GraphBuilder()
    x = g.input("x", (1, width))
    for _ in range(count):
        x = g.op("Relu", g.dense(x, width))
    return g.model(x)


def conv_layers(count, channels, size, name=None):
    g = GraphBuilder()
    x = g.input("x", (1, channels, size, size))
    for index in range(count):
        x = g.op("Relu", g.conv(x, channels, kernel=3, pads=[1] * 4, name=None if index else name))
    return g.model(x)


def pipelined():
    """Two layers as a chain of four stripes, each layer on two columns of its own, then a third layer alone."""
    compiled = place(conv_layers(3, 8, 16))
    (mapped,) = compiled.mapped
    first, second, last = (layer.name for layer in mapped.graph.layers)
    chain = Chain((LayerPlan(first, 0, Grid(width=2)), LayerPlan(second, 2, Grid(width=2))), Grid(rows=4))
    plan = Plan(Units(1, 4), (chain, Chain((LayerPlan(last, 0, Grid(rows=4)),))))
    graph = compiled.quantized.network.npu_subgraphs[0].graph
    mapped = map_subgraph(graph, compiled.target, 1, SearchSettings(), output_formats=mapped.output_formats, plan=plan)
    return dataclasses.replace(compiled, mapped=(mapped,))


def with_ddr_reads(compiled, change):
    """`change(group)` takes the place of each group that reads DDR. Only the simulator sees the result."""
    (mapped,) = compiled.mapped
    (control,) = mapped.program.control
    groups = tuple(change(each) if each.row == INTERFACE_ROW and each.sends else each for each in control.groups)
    program = replace(mapped.program, control=(replace(control, groups=groups),))
    mapped = dataclasses.replace(mapped, program=program, timeline=simulate(program, compiled.target))
    return dataclasses.replace(compiled, mapped=(mapped,))


def with_control_costs(target, **costs):
    return replace(target, device=replace(target.device, control=replace(target.device.control, **costs)))
