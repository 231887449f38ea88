"""The weights file: blocks of constants, striped over the DDR memories."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from mapper.codegen.draft import ALIGNMENT_BYTES, Array, Draft, RegionKey
from mapper.ir.graph import DdrStripe, Graph, Layer, StoredWeights, Tensor
from mapper.placement.cuts import cut_span, whole_box
from mapper.quantize.weights.constants import layer_constants, tensor_bytes
from snapshot_format.boxes import Box
from snapshot_format.constants import table_entries, weights_per_channel
from snapshot_format.layer import LayerSpec
from snapshot_format.numbers import CHANNELS, ceil_div, round_up
from snapshot_format.program import Access

_MIN_STRIPE_BYTES = 4 << 10
_MAX_STRIPE_BYTES = 32 << 10
"""A transfer keeps its channel to the end, so long ones would hold up urgent ones."""


class BlockKey(NamedTuple):
    layer: str
    first_channel: int
    last_channel: int


def constants_owners(graph: Graph, specs: Mapping[str, LayerSpec]) -> dict[str, str]:
    """For each layer, the first one that has the very same weights, multipliers and tables."""
    owners: dict[Hashable, str] = {}

    def contents(layer: Layer, spec: LayerSpec) -> Hashable:
        with_constants = (index for index in range(len(spec.stages)) if not index or table_entries(spec, index))
        stages = tuple((index, spec.stages[index], spec.operand_type(index, 0)) for index in with_constants)
        return (layer.stages[0].weights, stages) if layer.stages[0].weights else layer.name

    return {layer.name: owners.setdefault(contents(layer, specs[layer.name]), layer.name) for layer in graph.layers}


def block_key(name: str, layer: LayerSpec, output: Box) -> BlockKey:
    """The constants that a box of the layer's output needs."""
    channels = (output.c0, min(output.c1, layer.shape[CHANNELS])) if weights_per_channel(layer) else (0, 0)
    return BlockKey(name, *channels)


@dataclass(frozen=True)
class WeightsLayout:
    sizes_bytes: tuple[int, ...]
    """By memory; the file holds them in this order."""
    blocks: tuple[tuple[BlockKey, tuple[DdrStripe, ...]], ...]
    tensors: tuple[tuple[str, DdrStripe], ...]

    def pack(self, graph: Graph, shared: bytes | None = None) -> bytes:
        bases = [sum(self.sizes_bytes[:memory]) for memory in range(len(self.sizes_bytes))]
        file = bytearray(shared or sum(self.sizes_bytes))

        def write(data: bytes, stripes: tuple[DdrStripe, ...]) -> None:
            assert len(data) == stripes[-1].end
            for start, end, memory, offset in stripes:
                file[bases[memory] + offset : bases[memory] + offset + end - start] = data[start:end]

        by_layer: dict[str, list[tuple[BlockKey, tuple[DdrStripe, ...]]]] = {}
        for key, stripes in self.blocks:
            by_layer.setdefault(key.layer, []).append((key, stripes))
        for layer in graph.layers:
            if layer.name in by_layer:
                constants = layer_constants(graph, layer)
                for key, stripes in by_layer[layer.name]:
                    write(constants.block(key.first_channel, key.last_channel), stripes)
        for name, stripe in self.tensors:
            write(tensor_bytes(graph.tensors[name]), (stripe,))
        return bytes(file)


class WeightsBuilder:
    def __init__(self, draft: Draft, memories: int, stored: StoredWeights | None = None) -> None:
        self._draft = draft
        self._stored = stored.records if stored else {}
        self._sizes_bytes = list(stored.sizes_bytes) if stored else [0] * memories
        # The other program has a region only where it has weights.
        self._memories = [memory for memory, size in enumerate(self._sizes_bytes) if size] or list(range(memories))
        self._blocks: dict[BlockKey, tuple[DdrStripe, ...]] = {}
        self._sources: dict[BlockKey, list[Access]] = {}
        self._tensors: list[tuple[str, DdrStripe]] = []

    def stripes(self, key: BlockKey, size_bytes: int, streams: int) -> list[tuple[DdrStripe, Access]]:
        """Where a block lies; it is stored once, however often it is fetched."""
        if key not in self._blocks:
            self._blocks[key] = self._found(key, size_bytes) or self._added(size_bytes, streams)
            arrays = (
                self._array(Box(0, 1, 0, 1, 0, 1, stripe.start, stripe.end), 1, key.layer, stripe)
                for stripe in self._blocks[key]
            )
            self._sources[key] = [array.access(array.box) for array in arrays]
        return list(zip(self._blocks[key], self._sources[key], strict=True))

    def constant(self, tensor: Tensor) -> Array:
        stripe = self._place(0, tensor.size_bytes)
        self._tensors.append((tensor.name, stripe))
        return self._array(whole_box(tensor.shape, 1), tensor.type.element_bytes, tensor.name, stripe)

    def layout(self) -> WeightsLayout:
        return WeightsLayout(tuple(self._sizes_bytes), tuple(self._blocks.items()), tuple(self._tensors))

    def _found(self, key: BlockKey, size_bytes: int) -> tuple[DdrStripe, ...]:
        if key.layer not in self._stored:
            return ()
        start = size_bytes // (key.last_channel - key.first_channel) * key.first_channel
        parts = (stripe.within(start, start + size_bytes) for stripe in self._stored[key.layer])
        return tuple(part._replace(start=part.start - start, end=part.end - start) for part in parts if part)

    def _added(self, size_bytes: int, streams: int) -> tuple[DdrStripe, ...]:
        turns = ceil_div(size_bytes, streams * _MAX_STRIPE_BYTES)
        count = max(min(size_bytes // _MIN_STRIPE_BYTES, streams * turns), 1)
        return tuple(self._place(*span) for span in cut_span(0, size_bytes, count, ALIGNMENT_BYTES))

    def _place(self, start: int, end: int) -> DdrStripe:
        memory = min(self._memories, key=self._sizes_bytes.__getitem__)
        offset = self._sizes_bytes[memory]
        self._sizes_bytes[memory] += round_up(end - start, ALIGNMENT_BYTES)
        return DdrStripe(start, end, memory, offset)

    def _array(self, box: Box, element_bytes: int, name: str, stripe: DdrStripe) -> Array:
        array = self._draft.array(box, element_bytes, "weights", name)
        array.region, array.offset_bytes = RegionKey("weights", stripe.memory), stripe.offset_bytes
        return array
