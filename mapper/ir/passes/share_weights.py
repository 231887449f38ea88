"""Layers that apply the same weights turn after turn, as an unrolled loop's do, get one record of them.

The quantizer and the weights file then keep one copy for all layers whose stages hold the same record.
"""

from collections import defaultdict
from collections.abc import Hashable
from dataclasses import replace
from typing import Final

import numpy as np

from mapper.ir.graph import Graph, Layer, Weights

MIN_REPEATS: Final = 8
"""Fewer layers keep a copy each, since sharing one also makes them share their ranges."""


def share_weights(graph: Graph) -> Graph:
    candidates: dict[Hashable, list[list[Layer]]] = defaultdict(list)
    for layer in graph.layers:
        if (first := layer.stages[0]).weights is not None and first.weights_name:
            stages = tuple((each.operator, each.minimum, each.maximum) for each in layer.stages)
            groups = candidates[first.weights_name, stages, graph.tensors[layer.inputs[first.operands[0]]].shape]
            if (
                group := next((each for each in groups if _equal(each[0].stages[0].weights, first.weights)), None)
            ) is None:
                groups.append(group := [])
            group.append(layer)
    shared = {
        layer.name: replace(
            layer, stages=(replace(layer.stages[0], weights=group[0].stages[0].weights), *layer.stages[1:])
        )
        for groups in candidates.values()
        for group in groups
        if len(group) >= MIN_REPEATS
        for layer in group
    }
    return replace(graph, layers=tuple(shared.get(layer.name, layer) for layer in graph.layers))


def repeated_layers(graph: Graph) -> list[list[Layer]]:
    """The groups that `share_weights` made."""
    groups: dict[Weights, list[Layer]] = defaultdict(list)
    for layer in graph.layers:
        if (weights := layer.stages[0].weights) is not None:
            groups[weights].append(layer)
    return [group for group in groups.values() if len(group) >= MIN_REPEATS]


def _equal(first: Weights | None, second: Weights) -> bool:
    pairs = zip(vars(first).values(), vars(second).values(), strict=True)
    return type(first) is type(second) and all(one is other or np.array_equal(one, other) for one, other in pairs)
