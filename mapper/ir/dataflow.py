"""Order, reachability and components of any nodes that read and write named values."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import Generic, TypeVar

import networkx as nx

T = TypeVar("T")


class Dataflow(Generic[T]):
    """Each answer keeps the nodes' own order as far as it can, so that a compile is repeatable."""

    def __init__(
        self, nodes: Sequence[T], reads: Callable[[T], Iterable[str]], writes: Callable[[T], Iterable[str]]
    ) -> None:
        self._nodes = nodes
        self._producers: dict[str, list[int]] = defaultdict(list)
        for index, node in enumerate(nodes):
            for name in writes(node):
                self._producers[name].append(index)
        self._graph = nx.DiGraph()
        self._graph.add_nodes_from(range(len(nodes)))
        self._graph.add_edges_from(
            (producer, index) for index, node in enumerate(nodes) for producer in self._producers_of(reads(node))
        )

    def in_order(self, on_cycle: Callable[[T], Exception]) -> list[T]:
        """Producers before consumers. `on_cycle` makes the error, from the first node in or behind a cycle."""
        order = []
        try:
            for index in nx.lexicographical_topological_sort(self._graph):
                order.append(index)
        except nx.NetworkXUnfeasible:
            raise on_cycle(self._nodes[min(self._graph.nodes - order)]) from None
        return [self._nodes[index] for index in order]

    def needed_for(self, names: Iterable[str]) -> list[T]:
        layers = nx.bfs_layers(self._graph.reverse(copy=False), self._producers_of(names))
        return self._listed(index for layer in layers for index in layer)

    def components(self) -> list[list[T]]:
        return [self._listed(each) for each in sorted(nx.weakly_connected_components(self._graph), key=min)]

    def _producers_of(self, names: Iterable[str]) -> list[int]:
        return list({index for name in names for index in self._producers.get(name, ())})

    def _listed(self, indexes: Iterable[int]) -> list[T]:
        return [self._nodes[index] for index in sorted(indexes)]
