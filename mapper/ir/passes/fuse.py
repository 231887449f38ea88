"""Fusion: the same results from fewer layers, since each has a fixed cost."""

from collections.abc import Callable
from dataclasses import replace
from typing import Final

from mapper.ir.graph import Layer
from mapper.ir.names import UniqueNames
from mapper.ir.network import Network, NpuSubgraph
from mapper.ir.passes.fuse_affine import fold_into_consumer, fold_into_producer
from mapper.ir.passes.fuse_crops import hoist_above_crop
from mapper.ir.passes.fuse_editor import Editor
from mapper.ir.passes.fuse_lookups import compose_lookups
from mapper.ir.passes.fuse_normalize import recognise_normalization
from mapper.ir.passes.fuse_padding import absorb_padding
from mapper.ir.passes.fuse_pixels import fold_pixel_preparation
from mapper.ir.passes.fuse_splits import split_large_sums
from mapper.ir.passes.fuse_stages import attach_to_producer, quantize_input
from mapper.ir.passes.share_weights import share_weights

_REWRITES: Final[tuple[Callable[[Editor, Layer], None], ...]] = (
    hoist_above_crop,
    fold_into_producer,
    compose_lookups,
    recognise_normalization,
    absorb_padding,
    fold_into_consumer,
    split_large_sums,
    fold_pixel_preparation,
    quantize_input,
    attach_to_producer,
)
"""Each visits every layer in order. Only the last makes layers of several stages."""


def fuse(network: Network) -> Network:
    graphs = [subgraph.graph for subgraph in network.npu_subgraphs]
    names = UniqueNames(name for graph in graphs for name in (*graph.tensors, *(layer.name for layer in graph.layers)))
    steps = (_fused(step, names) if isinstance(step, NpuSubgraph) else step for step in network.steps)
    return replace(network, steps=tuple(steps))


def _fused(subgraph: NpuSubgraph, names: UniqueNames) -> NpuSubgraph:
    editor = Editor(subgraph.graph, names)
    for rewrite in _REWRITES:
        for name in editor.in_order():
            if name in editor.layers:
                rewrite(editor, editor.layers[name])
    graph = share_weights(editor.graph())
    inputs = tuple(replace(port, tensor=name) for port, name in zip(subgraph.inputs, graph.inputs, strict=True))
    return NpuSubgraph(graph, inputs, subgraph.outputs)
