"""The models of a zoo, each with what it is crossed with."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any, Final

from mapper.compiler.options import Options
from mapper.errors import MapperError
from mapper.tools.zoo.requirements import Requirements

AXES: Final = ("ip", "batch", "precision", "strategy")
"""The options that may have several values. A model has a job for each combination."""

EVALUATION_FILES: Final = ("evaluation", "labels", "class_names")
REQUIREMENTS: Final = tuple(each.name for each in fields(Requirements))

_MEMORY: Final = re.compile(r"(\d{1,12}(?:\.\d+)?) *(?:([MGT])i?B?)?", re.IGNORECASE | re.ASCII)
_MB_IN: Final = {"M": 1, "G": 1 << 10, "T": 1 << 20}


@dataclass(frozen=True)
class LocalSource:
    path: Path
    sha256: str | None = None
    package: str | None = None
    """An installed Python package, inside which `path` lies."""


@dataclass(frozen=True)
class HubSource:
    repository: str
    revision: str
    files: Mapping[str, str]
    """The model, then its side files, each with its SHA-256."""


@dataclass(frozen=True)
class Limits:
    timeout_s: float = 1800.0
    memory_mb: float = 8192.0


@dataclass(frozen=True)
class Recipe:
    options: Options
    axes: Mapping[str, tuple[Any, ...]] = field(default_factory=dict)
    """An axis that is missing has the one value in `options`."""
    evaluation: Path | None = None
    labels: Path | None = None
    """The true class of each sample of `evaluation`."""
    class_names: Path | None = None
    limits: Limits = field(default_factory=Limits)
    requirements: Requirements = field(default_factory=Requirements)

    @property
    def data(self) -> dict[str, Path]:
        """The files and folders that it names, by their keys."""
        named = {"calibration": self.options.calibration, **{key: getattr(self, key) for key in EVALUATION_FILES}}
        return {key: path for key, path in named.items() if isinstance(path, Path)}

    def with_values(self, values: Mapping[str, object], origins: Mapping[str, str]) -> "Recipe":
        """This recipe with `values` parsed over it: options, and the zoo's own keys."""
        recipe = self
        for name, value in values.items():
            recipe = recipe._with_value(name, value, origins[name])
        return recipe

    def _with_value(self, name: str, value: object, origin: str) -> "Recipe":
        if name in AXES:
            listed = list(value) if isinstance(value, list | tuple) else [value]
            if not listed:
                raise MapperError(f"{origin} is empty. Give at least one value, or leave it out.")
            parsed = (getattr(Options().with_values({name: each}, {name: origin}), name) for each in listed)
            return replace(self, axes={**self.axes, name: tuple(dict.fromkeys(parsed))})
        if name in EVALUATION_FILES:
            located: dict[str, Any] = {name: Path(str(value))}
            return replace(self, **located)
        if name in REQUIREMENTS:
            required = replace(self, requirements=self.requirements.with_value(name, value, origin))
            # min_sqnr is also what auto and mixed aim for.
            return (
                replace(required, options=self.options.with_values({name: value})) if name == "min_sqnr" else required
            )
        if name == "job_timeout":
            return replace(self, limits=replace(self.limits, timeout_s=_seconds(value, origin)))
        if name == "job_memory":
            return replace(self, limits=replace(self.limits, memory_mb=_megabytes(value, origin)))
        return replace(self, options=self.options.with_values({name: value}, {name: origin}))


@dataclass(frozen=True)
class Entry:
    name: str
    source: LocalSource | HubSource
    recipe: Recipe
    common_shapes: Mapping[str, tuple[int, ...]] = field(default_factory=dict)
    """Shapes given for the whole zoo. They apply to the inputs that this model has."""


def _seconds(value: object, origin: str) -> float:
    try:
        seconds = float(str(value))
    except ValueError:
        seconds = math.nan
    if not 0 < seconds < math.inf:
        raise MapperError(f"{origin}: {value!r} cannot be used. Give a number of seconds above 0.")
    return seconds


def _megabytes(value: object, origin: str) -> float:
    found = _MEMORY.fullmatch(str(value).strip())
    if found is None or not float(found[1]):
        raise MapperError(f"{origin}: {value!r} cannot be used. Give a number of MB, or a size such as 4G.")
    return float(found[1]) * _MB_IN[(found[2] or "M").upper()]
