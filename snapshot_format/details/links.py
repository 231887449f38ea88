"""Checks that every index in a details.json points at something, so that readers need not."""

from collections.abc import Iterable, Iterator, Sequence

from snapshot_format.details.graph import OnnxNode, StageGraph
from snapshot_format.details.mapping import PHASES, ROLES, Mapping, RoundTimeline
from snapshot_format.details.partition import NpuPartition, Partition
from snapshot_format.details.profile import Profile
from snapshot_format.manifest import EXCHANGES

_Link = tuple[str, Iterable[int | None], int]
"""What the indexes point at, the indexes, and how many of those there are."""


def broken_link(nodes: Sequence[OnnxNode], partitions: Sequence[Partition], profile: Profile) -> str | None:
    for what, indexes, count in _links(nodes, partitions, profile):
        largest = max((index for index in indexes if index is not None), default=-1)
        if largest >= count:
            return f"it refers to {what} {largest}, but has only {count}"
    for what, found, expected in _lengths(partitions, profile):
        if found != expected:
            return f"it has {found} {what}, not {expected}"
    return None


def _lengths(partitions: Sequence[Partition], profile: Profile) -> Iterator[tuple[str, int, int]]:
    """Lists that run beside another: what they hold, their length, and the other's."""
    if profile.core_cycles:
        yield "columns of cores", len(profile.core_cycles), len(profile.columns)
    yield from (
        ("exchanges", len(each.host_times), len(EXCHANGES)) for each in partitions if each.host_times is not None
    )
    for mapping in (each.mapping for each in partitions if isinstance(each, NpuPartition)):
        for times in mapping.unit_times:
            for column in (times.layer_start_cycles, times.layer_end_cycles):
                yield "times of a unit's layers", len(column), len(mapping.layers)
            for column in (times.buffer_start_cycles, times.buffer_end_cycles):
                yield "times of a unit's buffers", len(column), len(mapping.buffers)
        for each in mapping.timeline:
            yield from (("units of spans", len(lane.units), len(lane.spans)) for lane in each.lanes if lane.units)
            if each.waits:
                yield "ends of layers", len(each.waits.layer_ends), len(mapping.layers)


def _links(nodes: Sequence[OnnxNode], partitions: Sequence[Partition], profile: Profile) -> Iterator[_Link]:
    yield "partition", (node.partition for node in nodes), len(partitions)
    yield "partition", (layer.partition for layer in profile.layers), len(partitions)
    mapped_layers = []
    for partition in partitions:
        if isinstance(partition, NpuPartition):
            yield from _graph_links(partition.lowered, len(nodes))
            yield from _graph_links(partition.optimized, len(nodes))
            yield from _mapping_links(partition.mapping, len(partition.optimized.layers))
        mapped_layers.append(len(partition.mapping.layers) if isinstance(partition, NpuPartition) else 0)
    for layer in profile.layers:
        yield "mapped layer", (layer.layer,), mapped_layers[layer.partition]
    yield from _profile_links(profile)


def _graph_links(graph: StageGraph, nodes: int) -> Iterator[_Link]:
    tensors = len(graph.tensors)
    yield "tensor", graph.inputs + graph.outputs, tensors
    yield "tensor", (index for layer in graph.layers for index in (*layer.inputs, layer.output)), tensors
    yield "tensor", (index for view in graph.views for index in (*view.sources, view.tensor)), tensors
    yield "ONNX node", (index for layer in graph.layers for index in layer.nodes), nodes
    yield "ONNX node", (index for view in graph.views for index in view.nodes), nodes


def _mapping_links(mapping: Mapping, optimized_layers: int) -> Iterator[_Link]:
    kernels, transfers, buffers, uses = mapping.kernels, mapping.transfers, mapping.buffers, mapping.uses
    ports = [port for layer in mapping.layers for port in layer.ports]
    vectors = len(mapping.vectors)
    yield "optimized layer", (layer.optimized_layer for layer in mapping.layers), optimized_layers
    yield "mapped layer", kernels.layer + transfers.layer + uses.layer, len(mapping.layers)
    yield "unit column", kernels.column, mapping.unit_columns
    yield "unit column", (column for layer in mapping.layers for column in layer.columns), mapping.unit_columns
    yield "buffer", transfers.source + transfers.target + uses.buffer, len(buffers)
    yield "tensor", (*buffers.tensor, *(port.tensor for port in ports)), len(mapping.tensors)
    yield "role", buffers.role + uses.role, len(ROLES)
    yield "phase", buffers.phase, len(PHASES)
    yield "region", (bank for bank, ddr in zip(buffers.bank, buffers.in_ddr, strict=True) if ddr), len(mapping.regions)
    yield "vector", kernels.origin + kernels.extent + kernels.tiling + buffers.columns + buffers.dims, vectors
    for end in (end for port in ports for end in (port.source, port.target) if end is not None):
        yield "vector", end.columns + end.dims + end.tile + end.offset + end.stride, vectors
    for layer, port in dict.fromkeys(zip(transfers.layer, transfers.port, strict=True)):
        yield "port", (port,), len(mapping.layers[layer].ports)
    for lane in (lane for each in mapping.timeline for lane in each.lanes):
        yield "instruction", lane.spans.item, len(kernels if lane.kind == "kernel" else transfers)
        yield "unit", lane.units, mapping.units
    for each in mapping.timeline:
        yield from _wait_links(mapping, each)


def _wait_links(mapping: Mapping, timeline: RoundTimeline) -> Iterator[_Link]:
    if timeline.waits is None:
        return
    steps = timeline.waits.steps
    yield "step", (timeline.waits.last, *timeline.waits.layer_ends), len(steps)
    yield "lane", steps.lane, len(timeline.lanes)
    yield "unit", steps.unit, mapping.units
    for row, (lane, item, cause) in enumerate(zip(steps.lane, steps.item, steps.waited_for, strict=True)):
        yield "earlier step", (cause,), row + 1
        yield (
            "instruction",
            (item,),
            len(mapping.kernels if timeline.lanes[lane].kind == "kernel" else mapping.transfers),
        )


def _profile_links(profile: Profile) -> Iterator[_Link]:
    layers, channels = len(profile.layers), len(profile.channels)
    yield "profiled layer", profile.layer_channels.layer, layers
    yield "profiled layer", (layer for finding in profile.findings for layer in finding.layers), layers
    yield "channel", profile.layer_channels.channel, channels
    yield "channel", (finding.channel for finding in profile.findings), channels
    yield "channel", (index for pair in profile.correlations for index in (pair.first, pair.second)), channels
