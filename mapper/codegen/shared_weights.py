"""Finds a graph's weights among those that another program has already laid out in DDR."""

import hashlib
from collections import defaultdict

from mapper.codegen.weights import WeightsLayout
from mapper.ir.graph import DdrStripe, Graph, Layer, StoredWeights
from mapper.quantize.weights.constants import layer_constants
from snapshot_format.constants import block_size_bytes


def stored_weights(first: Graph, layout: WeightsLayout, second: Graph) -> StoredWeights:
    """Layers share where their records are the same bytes."""
    layers = {layer.name: layer for layer in first.layers}
    stripes: dict[str, list[DdrStripe]] = defaultdict(list)
    for key, block in layout.blocks:
        before = key.first_channel * block_size_bytes(first.spec(layers[key.layer]), 1)
        stripes[key.layer] += (each._replace(start=before + each.start, end=before + each.end) for each in block)
    known = {digest: _without_overlaps(stripes[name]) for name in stripes if (digest := _digest(first, layers[name]))}
    found = {layer.name: known[digest] for layer in second.layers if (digest := _digest(second, layer)) in known}
    return StoredWeights(layout.sizes_bytes, found)


def _digest(graph: Graph, layer: Layer) -> bytes:
    """Empty without records, and with tables, which lie between one block's records and the next's."""
    constants = layer_constants(graph, layer)
    return b"" if constants.records is None or constants.tables else hashlib.sha256(constants.records.data).digest()


def _without_overlaps(stripes: list[DdrStripe]) -> tuple[DdrStripe, ...]:
    kept: list[DdrStripe] = []
    for stripe in sorted(stripes):
        if (rest := stripe.within(kept[-1].end if kept else 0, stripe.end)) is not None:
            kept.append(rest)
    return tuple(kept)
