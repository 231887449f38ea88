"""Builds details.json."""

from collections import Counter
from collections.abc import Iterator
from typing import Final

from mapper.ir.network import CpuSubgraph, Value
from mapper.report.compiled import Compiled
from mapper.report.details.graphs import onnx_nodes, stage_graph
from mapper.report.details.lanes import run_count
from mapper.report.details.mapping import build_mapping
from mapper.report.host_summary import host_step_times
from mapper.report.profile.build import build_profile
from mapper.report.summary import build_summary
from snapshot_format.details import DETAILS_FORMAT, DETAILS_VERSION, Details
from snapshot_format.details.partition import CpuPartition, NpuPartition, Partition
from snapshot_format.manifest import EXCHANGES, HostValue

MOST_SPANS: Final = 80_000
"""In the timelines of all NPU subgraphs together: about 2 MB."""


def build_details(compiled: Compiled) -> Details:
    network = compiled.quantized.network
    return Details(
        format=DETAILS_FORMAT,
        format_version=DETAILS_VERSION,
        summary=build_summary(compiled),
        target=compiled.target,
        inputs=tuple(map(_host_value, network.inputs)),
        outputs=tuple(map(_host_value, network.outputs)),
        nodes=onnx_nodes(network),
        partitions=tuple(_partitions(compiled)),
        profile=build_profile(compiled),
    )


def _host_value(value: Value) -> HostValue:
    return HostValue(value.name, value.shape, value.dtype)


def _partitions(compiled: Compiled) -> Iterator[Partition]:
    network = compiled.quantized.network
    node_indexes = {node.name: index for index, node in enumerate(network.nodes)}
    macs: Counter[int | None] = Counter()
    for node in network.nodes:
        macs[node.step] += node.macs
    on_npu = zip(compiled.lowered.npu_subgraphs, compiled.mapped, compiled.runs, strict=True)
    all_runs = sum(map(run_count, compiled.runs))
    start_cycles = 0
    on_host = {exchange: host_step_times(compiled, exchange) for exchange in EXCHANGES}
    for index, step in enumerate(network.steps):
        host_times = {exchange: times[index] for exchange, times in on_host.items()}
        if isinstance(step, CpuSubgraph):
            inputs, outputs = (tuple(value.name for value in values) for values in (step.inputs, step.outputs))
            yield CpuPartition(inputs, outputs, macs[index], host_times)
            continue
        lowered, mapped, runs = next(on_npu)
        yield NpuPartition(
            inputs=tuple(port.value.name for port in step.inputs),
            outputs=tuple(port.value.name for port in step.outputs),
            macs=macs[index],
            lowered=stage_graph(lowered.graph, node_indexes),
            optimized=stage_graph(mapped.graph, node_indexes),
            mapping=build_mapping(
                mapped, runs, compiled.target, start_cycles, MOST_SPANS * run_count(runs) // all_runs
            ),
            host_times=host_times,
        )
        start_cycles += runs.cycles
