"""The names of the placement strategies, known without importing them."""

import importlib.metadata
from typing import Final

ENTRY_POINT_GROUP: Final = "mapper.strategies"
BUILT_IN_STRATEGIES: Final = (
    "data_parallel", "tensor_parallel", "pipeline", "greedy", "annealing", "local_search", "exact",
)  # fmt: skip
"""The modules of mapper.placement.strategies, simplest first."""


def strategy_names() -> tuple[str, ...]:
    """The built-in strategies, then those that other packages add."""
    added = (entry.name for entry in importlib.metadata.entry_points(group=ENTRY_POINT_GROUP))
    return tuple(dict.fromkeys((*sorted(BUILT_IN_STRATEGIES), *sorted(added))))
