"""An NPU subgraph's mapping, read from its program and its timeline."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence

import msgspec

from mapper.report.compiled import MappedSubgraph
from mapper.report.details.graphs import kernel_name
from mapper.report.details.lanes import timeline
from mapper.report.details.lifetimes import Times, buffer_lifetimes, layer_times
from mapper.report.details.memory_map import buffer_table, use_table
from mapper.report.details.ports import layer_ports
from mapper.report.details.tables import Vectors, table_of
from mapper.report.runs import ProgramRuns, counts
from mapper.report.summary import finite
from mapper.target.kernel_cycles import l1_bytes
from snapshot_format.boxes import Box, box_at
from snapshot_format.details.mapping import Kernels, L1Tile, MappedLayer, Mapping, SearchPoint, Split, UnitTimes
from snapshot_format.layer import LayerSpec
from snapshot_format.program import Kernel
from snapshot_format.target import Device, Target


def build_mapping(
    mapped: MappedSubgraph, runs: ProgramRuns, target: Target, start_cycles: int, most_spans: int
) -> Mapping:
    program, vectors = runs.program, Vectors()
    ports, transfers = layer_ports(runs, target, vectors)
    lifetimes = buffer_lifetimes(runs)
    kernels, buffers = _kernel_table(runs, vectors), buffer_table(program, next(lifetimes), vectors)
    calls: list[list[Kernel]] = [[] for _ in program.layers]
    for instruction in program.instructions:
        if isinstance(instruction, Kernel):
            calls[instruction.layer].append(instruction)
    optimized = {layer.name: index for index, layer in enumerate(mapped.graph.layers)}
    starts, ends = map(counts, layer_times(runs, 0))
    grids = {layer.layer: layer.split for layer in mapped.plan.layers}
    chains = (chain for chain in mapped.plan.chains if len(chain.layers) > 1)
    chain_numbers = {layer.layer: number for number, chain in enumerate(chains) for layer in chain.layers}
    layers = []
    for layer, own, own_ports, start, end in zip(program.layers, calls, ports, starts, ends, strict=True):
        grid = grids[layer.name]
        column_calls = Counter(kernel.column for kernel in own)
        layers.append(
            MappedLayer(
                name=layer.name,
                optimized_layer=optimized[layer.name],
                kernel=kernel_name(layer.spec),
                columns=tuple(sorted(column_calls)),
                split=Split(grid.samples, grid.rows, grid.width, grid.channels),
                calls=max(column_calls.values()),
                chain=chain_numbers.get(layer.name),
                tiling=_tiling(layer.spec, own, target.device),
                ports=own_ports,
                start_cycles=start,
                end_cycles=end,
            )
        )
    baseline = finite(mapped.data_parallel_cycles)
    return Mapping(
        samples=program.samples,
        units=program.units,
        unit_columns=program.unit_columns,
        unit_samples=program.unit_samples,
        start_cycles=start_cycles + runs.set_cycles,
        cycles=runs.cycles,
        lower_bound_cycles=math.floor(mapped.lower_bound_cycles),
        data_parallel_cycles=None if baseline is None else round(baseline),
        layers=tuple(layers),
        tensors=program.tensors,
        regions=program.regions,
        vectors=tuple(vectors),
        kernels=kernels,
        transfers=transfers,
        buffers=buffers,
        uses=use_table(program),
        timeline=timeline(runs, target, most_spans),
        search=tuple(
            SearchPoint(int(point.work), round(point.cycles), point.move)
            for point in mapped.history
            if math.isfinite(point.cycles)
        ),
        routing_cycles=runs.set_cycles + runs.clear_cycles,
        unit_times=_unit_times(runs, lifetimes) if len(buffers) * (program.units - 1) <= most_spans else (),
    )


def _unit_times(runs: ProgramRuns, lifetimes: Iterable[Times]) -> tuple[UnitTimes, ...]:
    """`lifetimes` start at unit 1."""
    return tuple(
        UnitTimes(*map(counts, (*layer_times(runs, unit), *buffers))) for unit, buffers in enumerate(lifetimes, 1)
    )


def output_box(layer: LayerSpec, kernel: Kernel) -> Box:
    *pixels, size_bytes = kernel.output.access.tile
    return box_at(kernel.output.origin, (*pixels, size_bytes // layer.result.element_bytes))


def _kernel_table(runs: ProgramRuns, vectors: Vectors) -> Kernels:
    program = runs.program
    first = runs.rounds[0].kernels
    times = (column[first.unit == 0].tolist() for column in (first.instruction, first.setup, first.vector))
    rows = []
    for index, setup, vector in sorted(zip(*times, strict=True)):
        kernel = program.instructions[index]
        assert isinstance(kernel, Kernel)
        box = output_box(program.layers[kernel.layer].spec, kernel)
        tiling = vectors[msgspec.structs.astuple(kernel.tiling)]
        rows.append((kernel.layer, kernel.column, vectors[box.origin], vectors[box.extent], tiling, setup, vector))
    return table_of(Kernels, rows)


def _tiling(layer: LayerSpec, kernels: Sequence[Kernel], device: Device) -> L1Tile:
    largest = max(kernels, key=lambda kernel: math.prod(kernel.output.access.tile))
    size_bytes = l1_bytes(layer, output_box(layer, largest), largest.tiling, device)
    return L1Tile(**msgspec.structs.asdict(largest.tiling), l1_bytes=size_bytes)
