"""An NPU subgraph's mapping, read from its program and its timeline."""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence

import msgspec

from mapper.backend import MappedSubgraph
from mapper.report.graphs import kernel_name
from mapper.report.lanes import timeline
from mapper.report.lifetimes import instruction_times
from mapper.report.memory_map import buffer_table, use_table
from mapper.report.ports import layer_ports
from mapper.report.runs import ProgramRuns
from mapper.report.summary import finite
from mapper.report.tables import Vectors, table_of
from mapper.target.kernel_cycles import l1_bytes
from snapshot_format.boxes import Box, box_at
from snapshot_format.details_mapping import Kernels, L1Tile, MappedLayer, Mapping, SearchPoint, Split
from snapshot_format.layer import LayerSpec
from snapshot_format.program import Kernel
from snapshot_format.target import Device, Target


def build_mapping(
    mapped: MappedSubgraph, runs: ProgramRuns, target: Target, start_cycles: int, most_spans: int
) -> Mapping:
    program, vectors = runs.program, Vectors()
    ports, transfers = layer_ports(program, vectors)
    kernels, buffers = _kernel_table(runs, vectors), buffer_table(runs, vectors)
    calls: list[dict[int, Kernel]] = [{} for _ in program.layers]
    for index, instruction in enumerate(program.instructions):
        if isinstance(instruction, Kernel):
            calls[instruction.layer][index] = instruction
    optimized = {layer.name: index for index, layer in enumerate(mapped.graph.layers)}
    start, end = (times.tolist() for times in instruction_times(runs))
    layers = []
    for layer, own, own_ports, chain in zip(program.layers, calls, ports, _chains(calls), strict=True):
        column_calls = Counter(kernel.column for kernel in own.values())
        layers.append(
            MappedLayer(
                name=layer.name,
                optimized_layer=optimized.get(layer.name),
                kernel=kernel_name(layer.spec),
                columns=tuple(sorted(column_calls)),
                split=_split(list(own.values())),
                calls=max(column_calls.values(), default=0),
                chain=chain,
                tiling=_tiling(layer.spec, list(own.values()), target.device),
                ports=own_ports,
                start_cycles=min((start[index] for index in own), default=0),
                end_cycles=max((end[index] for index in own), default=0),
            )
        )
    baseline = finite(mapped.data_parallel_cycles)
    return Mapping(
        samples=program.samples,
        units=program.units,
        unit_columns=program.unit_columns,
        unit_samples=program.unit_samples,
        start_cycles=start_cycles,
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
    )


def _output_box(layer: LayerSpec, kernel: Kernel) -> Box:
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
        box = _output_box(program.layers[kernel.layer].spec, kernel)
        tiling = vectors[msgspec.structs.astuple(kernel.tiling)]
        rows.append((kernel.layer, kernel.column, vectors[box.origin], vectors[box.extent], tiling, setup, vector))
    return table_of(Kernels, rows)


def _split(kernels: Sequence[Kernel]) -> Split:
    """Columns that begin at different places along an axis hold different parts of it."""
    origins: dict[int, list[tuple[int, ...]]] = defaultdict(list)
    for kernel in kernels:
        origins[kernel.column].append(kernel.output.origin)
    return Split(*(len({min(origin[axis] for origin in own) for own in origins.values()}) for axis in range(4)))


def _tiling(layer: LayerSpec, kernels: Sequence[Kernel], device: Device) -> L1Tile | None:
    if not kernels:
        return None
    largest = max(kernels, key=lambda kernel: math.prod(kernel.output.access.tile))
    size_bytes = l1_bytes(layer, _output_box(layer, largest), largest.tiling, device)
    return L1Tile(**msgspec.structs.asdict(largest.tiling), l1_bytes=size_bytes)


def _chains(calls: Sequence[dict[int, Kernel]]) -> list[int | None]:
    """Numbers the sets of layers whose calls interleave on some column."""
    stretches: dict[tuple[int, int], list[int]] = {}
    for layer, own in enumerate(calls):
        for index, kernel in own.items():
            stretches.setdefault((kernel.column, layer), [index, index])[1] = index
    leaders = list(range(len(calls)))

    def leader(layer: int) -> int:
        while leaders[layer] != layer:
            leaders[layer] = leaders[leaders[layer]]
            layer = leaders[layer]
        return layer

    open_until: dict[int, tuple[int, int]] = {}
    for (column, layer), (first, last) in sorted(stretches.items(), key=lambda entry: entry[1]):
        until, earlier = open_until.get(column, (-1, layer))
        if first < until:
            leaders[leader(layer)] = leader(earlier)
        open_until[column] = max((until, earlier), (last, layer))
    sizes = Counter(map(leader, range(len(calls))))
    numbers = {root: number for number, root in enumerate(root for root, size in sizes.items() if size > 1)}
    return [numbers.get(leader(layer)) for layer in range(len(calls))]
