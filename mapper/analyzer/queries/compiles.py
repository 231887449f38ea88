"""What the queries need of a details.json, with its joins made and its large tables summed."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Final, Literal, get_args

from msgspec.structs import asdict

from mapper.analyzer.queries.text import Link
from mapper.errors import MapperError
from mapper.io.user_files import suggestion
from snapshot_format.details import Details
from snapshot_format.details.graph import OnnxNode, StageGraph
from snapshot_format.details.mapping import Mapping as LayerMapping
from snapshot_format.details.mapping import Split
from snapshot_format.details.partition import NpuPartition
from snapshot_format.details.profile import LayerProfile, Profile
from snapshot_format.summary import Summary
from snapshot_format.target import Target

Cause = Literal["compute", "overhead", "streams", "moves", "ddr", "control"]
CAUSES: Final[tuple[Cause, ...]] = get_args(Cause)
SPENT_ON: Final[dict[Cause, str]] = {
    "compute": "computing",
    "overhead": "in overheads",
    "streams": "stalled on L1's streams",
    "moves": "moving data within L2",
    "ddr": "waiting for DDR",
    "control": "waiting for controllers",
}
CLIPPED: Final = "…"
"""Stands for the start of a name that is too long to be given whole."""


@dataclass(frozen=True, eq=False)
class Layer:
    index: int
    """In the profile's layers."""
    link: Link
    profile: LayerProfile
    nodes: tuple[str, ...]
    """The ONNX nodes that are fused into it."""
    units: int
    split: Split
    calls: int
    chained: bool
    span_cycles: tuple[int, int]
    """From its first kernel to its last, in its partition's first round."""
    producers: tuple[int, ...]
    """The layers whose results it reads."""
    own_cycles: Mapping[Cause, int]
    """How long its own work takes on its busiest column or channels, whether or not that is on the critical path."""

    def critical_cycles(self, cause: Cause) -> int:
        return int(getattr(self.profile.critical, cause))

    @property
    def split_text(self) -> str:
        return ", ".join(f"{axis} ÷{parts}" for axis, parts in asdict(self.split).items() if parts > 1) or "whole"

    @property
    def main_cause(self) -> Cause | None:
        return max(CAUSES, key=self.critical_cycles) if self.profile.latency_cycles else None


@dataclass(frozen=True, eq=False)
class Compile:
    name: str
    digest: str
    summary: Summary
    target: Target
    profile: Profile
    nodes: tuple[OnnxNode, ...]
    layers: tuple[Layer, ...]

    def microseconds(self, cycles: float) -> float:
        return round(cycles / self.target.device.clock_mhz, 3)

    def critical_cycles(self, cause: Cause) -> int:
        return sum(layer.critical_cycles(cause) for layer in self.layers)

    def node_link(self, index: int) -> Link:
        return Link(self.nodes[index].name, f"node:{index}", self.digest)

    def find_layers(self, wanted: str) -> list[Layer]:
        names = [(layer.link.name, *layer.nodes) for layer in self.layers]
        return [self.layers[index] for index in matches(wanted, names, "layer on the NPU")]


def matches(wanted: str, names: list[tuple[str, ...]], what: str) -> list[int]:
    """The items whose first name is `wanted`; else those with another name that is; else those with it in a name."""
    part = wanted.strip().removeprefix(CLIPPED).casefold()
    found = (
        [index for index, own in enumerate(names) if wanted == own[0]]
        or [index for index, own in enumerate(names) if wanted in own]
        or [index for index, own in enumerate(names) if any(part in name.casefold() for name in own)]
    )
    if not found:
        hint = suggestion(wanted, [own[0] for own in names])
        raise MapperError(f"no {what} has {wanted!r} in its name.{hint} Give a name or a part of one.")
    return found


def compile_of(details: Details, name: str, digest: str) -> Compile:
    profile, layers = details.profile, []
    indexes = {(each.partition, each.layer): index for index, each in enumerate(profile.layers)}
    ddr_cycles = _ddr_cycles(profile)
    for number, partition in enumerate(details.partitions):
        if not isinstance(partition, NpuPartition):
            continue
        mapping, graph = partition.mapping, partition.optimized
        if any((number, place) not in indexes for place in range(len(mapping.layers))):
            raise MapperError(f"{name} is damaged: a layer has no profile. Compile the model again.")
        own_cycles = _own_cycles(mapping)
        writers = {
            graph.layers[each.optimized_layer].output: indexes[number, place]
            for place, each in enumerate(mapping.layers)
            if each.optimized_layer is not None
        }
        for place, mapped in enumerate(mapping.layers):
            index = indexes[number, place]
            source = None if mapped.optimized_layer is None else graph.layers[mapped.optimized_layer]
            inputs = _through_views(graph, source.inputs if source else ())
            layer = Layer(
                index=index,
                link=Link(profile.layers[index].name, f"layer:{number}:{place}", digest),
                profile=profile.layers[index],
                nodes=tuple(details.nodes[node].name for node in source.nodes) if source else (),
                units=mapping.units,
                split=mapped.split,
                calls=mapped.calls,
                chained=mapped.chain is not None,
                span_cycles=(mapped.start_cycles, mapped.end_cycles),
                producers=tuple(writers[tensor] for tensor in inputs if tensor in writers),
                own_cycles={**own_cycles[place], "ddr": ddr_cycles[index]},
            )
            layers.append(layer)
    if len(layers) != len(profile.layers):
        raise MapperError(f"{name} is damaged: a layer has two profiles. Compile the model again.")
    layers.sort(key=lambda layer: layer.index)
    return Compile(name, digest, details.summary, details.target, profile, details.nodes, tuple(layers))


def _through_views(graph: StageGraph, inputs: tuple[int, ...]) -> list[int]:
    tensors = list(inputs)
    for tensor in tensors:
        tensors += [
            each for view in graph.views if view.tensor == tensor for each in view.sources if each not in tensors
        ]
    return tensors


def _own_cycles(mapping: LayerMapping) -> dict[int, Counter[Cause]]:
    by_place: Counter[tuple[int, Cause, object]] = Counter()
    for layer, cause, place, cycles in _work(mapping):
        by_place[layer, cause, place] += cycles
    busiest: dict[int, Counter[Cause]] = defaultdict(Counter)
    for (layer, cause, _), cycles in by_place.items():
        busiest[layer][cause] = max(busiest[layer][cause], cycles)
    return busiest


def _work(mapping: LayerMapping) -> Iterator[tuple[int, Cause, object, int]]:
    """A layer, a cause, the column or channel that does the work, and its cycles."""
    kernels, rounds = mapping.kernels, sum(each.repeats for each in mapping.timeline)
    for row, (layer, column) in enumerate(zip(kernels.layer, kernels.column, strict=True)):
        yield layer, "compute", column, rounds * kernels.vector_cycles[row]
        yield layer, "overhead", column, rounds * kernels.setup_cycles[row]
    for each in mapping.timeline:
        for lane in (lane for lane in each.lanes if lane.kind in ("kernel", "move")):
            place = lane.column, lane.memory_tile, lane.channel
            for item, cycles, count in zip(lane.spans.item, lane.spans.cycles, lane.spans.count, strict=True):
                if lane.kind == "move":
                    yield mapping.transfers.layer[item], "moves", place, each.repeats * cycles
                elif count == 1:  # A merged span also holds other calls, and the gaps between them.
                    stall = cycles - kernels.setup_cycles[item] - kernels.vector_cycles[item]
                    yield kernels.layer[item], "streams", place, each.repeats * stall


def _ddr_cycles(profile: Profile) -> Counter[int]:
    """Each layer's time on its busiest read channel and on its busiest write channel."""
    table = profile.layer_channels
    busiest: Counter[tuple[int, str]] = Counter()
    for row, (layer, channel) in enumerate(zip(table.layer, table.channel, strict=True)):
        place = layer, profile.channels[channel].direction
        cycles = table.running_cycles[row] + table.starvation_cycles[row] + table.backpressure_cycles[row]
        busiest[place] = max(busiest[place], cycles)
    return Counter({layer: busiest[layer, "read"] + busiest[layer, "write"] for layer in table.layer})
