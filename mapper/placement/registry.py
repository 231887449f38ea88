"""The strategies by name: the built-in ones, and those that other packages add."""

import importlib
import importlib.metadata
import pkgutil
from collections.abc import Callable
from typing import TYPE_CHECKING, cast

from mapper.errors import MapperError
from mapper.placement import strategies
from mapper.placement.plan import Plan

if TYPE_CHECKING:
    from mapper.placement.context import Context

ENTRY_POINT_GROUP = "mapper.strategies"

Strategy = Callable[["Context"], Plan]


def _built_in() -> list[str]:
    return [module.name for module in pkgutil.iter_modules(strategies.__path__)]


def strategy_names() -> tuple[str, ...]:
    added = (entry.name for entry in importlib.metadata.entry_points(group=ENTRY_POINT_GROUP))
    return tuple(dict.fromkeys((*_built_in(), *sorted(added))))


def load_strategy(name: str) -> Strategy:
    if name in _built_in():
        return cast(Strategy, importlib.import_module(f"{strategies.__name__}.{name}").place)
    for entry in importlib.metadata.entry_points(group=ENTRY_POINT_GROUP, name=name):
        try:
            return cast(Strategy, entry.load())
        except Exception as error:
            raise MapperError(
                f"strategy {name!r} could not be loaded from {entry.value}: {error}. Repair or remove its package."
            ) from error
    raise MapperError(f"unknown strategy {name!r}. Choose from: {', '.join(strategy_names())}.")
