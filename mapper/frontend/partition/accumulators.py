"""States that sum over many calls. In BF16 such a sum stops once its terms fall under a 512th of it."""

from collections.abc import Iterator
from typing import Final

import numpy as np

from mapper.frontend.model import Model, Node

ACCUMULATOR: Final = "a state must not be a running sum, or a slow average, whose small terms BF16 would lose"
_LEAST_KEPT_SHARE: Final = 0.95
"""Of a state, from call to call. With less, the terms that BF16 can lose are under 4% of it."""
_SUMS: Final = ("Add", "Sub", "Sum")
_COPIES: Final = ("Identity", "Cast", "Reshape", "Squeeze", "Unsqueeze", "Transpose", "Slice", "Gather")
"""With no Concat or Pad among them, no element leaves the state as the calls go on."""


def accumulating_nodes(model: Model) -> dict[str, str]:
    """Those that lead from such a state to its next value."""
    found: dict[str, str] = {}
    for state in (each for each in model.states if each.kind == "replaced"):
        paths: dict[str, tuple[float, tuple[Node, ...]]] = {state.input: (1.0, ())}
        for node in model.nodes:
            ways = (
                (share * paths[name][0], (*paths[name][1], node)) for name, share in _kept_shares(node) if name in paths
            )
            if way := max(ways, key=lambda each: each[0], default=None):
                paths[node.output.name] = way
        share, nodes = paths.get(state.update or "", (0.0, ()))
        if share >= _LEAST_KEPT_SHARE and any(node.kind in _SUMS for node in nodes):
            found |= {node.name: f"{ACCUMULATOR}: {state.input!r} is one" for node in nodes}
    return found


def _kept_shares(node: Node) -> Iterator[tuple[str, float]]:
    """Each operand that the result holds, with the largest factor by which it does."""
    if node.kind in _SUMS:
        yield from ((each.name, 1.0) for each in node.variables)
    elif node.kind in _COPIES:
        yield node.input(0).name, 1.0
    elif node.kind == "Mul" and len(node.variables) == 1:
        factors = (float(np.abs(each.data).max(initial=0)) for each in node.inputs if each.data is not None)
        yield node.variables[0].name, max(factors, default=0.0)
