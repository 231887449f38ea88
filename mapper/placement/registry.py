"""The strategies by name: the built-in ones, and those that other packages add."""

import importlib
import importlib.metadata
from collections.abc import Callable
from typing import cast

from mapper.errors import MapperError
from mapper.options.strategies import BUILT_IN_STRATEGIES, ENTRY_POINT_GROUP, strategy_names
from mapper.placement import strategies
from mapper.placement.context import Context
from mapper.placement.plan import Plan

Strategy = Callable[[Context], Plan]


def load_strategy(name: str) -> Strategy:
    if name in BUILT_IN_STRATEGIES:
        return cast(Strategy, importlib.import_module(f"{strategies.__name__}.{name}").place)
    for entry in importlib.metadata.entry_points(group=ENTRY_POINT_GROUP, name=name):
        try:
            return cast(Strategy, entry.load())
        except Exception as error:
            raise MapperError(
                f"strategy {name!r} could not be loaded from {entry.value}: {error}. Repair or remove its package."
            ) from error
    raise MapperError(f"unknown strategy {name!r}. Choose from: {', '.join(strategy_names())}.")
