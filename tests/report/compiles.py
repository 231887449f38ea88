"""Small compiles, kept in memory, for the tests of the reports."""

import dataclasses

from msgspec.structs import replace

from mapper.compiler import pipeline
from mapper.compiler.backend import map_subgraph
from mapper.machine.checker import check
from mapper.machine.simulator import simulate
from mapper.options import Options
from mapper.placement import SearchSettings
from mapper.placement.plan import Chain, Grid, LayerPlan, Plan, Units
from mapper.progress import Progress
from mapper.target import resolve_target
from snapshot_format.program import DdrBuffer, Transfer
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


def with_transfers(compiled, change):
    """`change(transfer, program)` gives the transfers that take each one's place. The result is simulated again."""
    (mapped,) = compiled.mapped
    instructions, places = [], []
    for each in mapped.program.instructions:
        each = replace(each, after=tuple(index for earlier in each.after for index in places[earlier]))
        pieces = change(each, mapped.program) if isinstance(each, Transfer) else [each]
        places.append(range(len(instructions), len(instructions) + len(pieces)))
        instructions += pieces
    program = replace(mapped.program, instructions=tuple(instructions))
    assert not check(program, compiled.target)
    mapped = dataclasses.replace(mapped, program=program, timeline=simulate(program, compiled.target))
    return dataclasses.replace(compiled, mapped=(mapped,))


def reads_weights(transfer, program):
    source = program.buffers[transfer.source.buffer]
    return isinstance(source, DdrBuffer) and source.role == "weights"


def chopped(transfer, piece_bytes):
    """A flat transfer as many small ones."""
    size_bytes = transfer.source.tile[3]
    assert transfer.source.tile == transfer.target.tile == (1, 1, 1, size_bytes)

    def piece(access, at):
        tile = (1, 1, 1, min(piece_bytes, size_bytes - at))
        return replace(access, start=(*access.start[:3], access.start[3] + at), tile=tile)

    return [
        replace(transfer, source=piece(transfer.source, at), target=piece(transfer.target, at))
        for at in range(0, size_bytes, piece_bytes)
    ]
