"""The models of a zoo, each with its settings."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Final

from mapper.errors import MapperError
from mapper.options.table import OPTIONS, Options, shared_options
from mapper.tools.zoo.options import Evaluation, Limits, Requirements

AXES: Final = ("ip", "batch", "precision", "strategy")
"""The options that may have several values. A model has a job for each combination."""
ZOO_OPTIONS: Final = {
    **{name: OPTIONS[name] for name in shared_options()},
    **Evaluation.table(),
    **Limits.table(),
    **Requirements.table(),
}
"""The zoo's flags, and the keys of a manifest's model, by name."""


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
class EntrySettings:
    options: Options
    axes: Mapping[str, tuple[Any, ...]] = field(default_factory=dict)
    """An axis that is missing has the one value in `options`."""
    evaluation: Evaluation = field(default_factory=Evaluation)
    limits: Limits = field(default_factory=Limits)
    requirements: Requirements = field(default_factory=Requirements)

    @property
    def data(self) -> dict[str, Path]:
        """The files and folders that it names, by their keys."""
        named = {"calibration": self.options.calibration}
        named |= {name: getattr(self.evaluation, each.field) for name, each in Evaluation.table().items()}
        return {key: path for key, path in named.items() if isinstance(path, Path)}

    def with_values(self, values: Mapping[str, object], origins: Mapping[str, str]) -> "EntrySettings":
        """A copy with `values` parsed over it. Each goes to every group that has its name: min_sqnr is in two."""
        changes = {}
        for part in ("requirements", "limits", "evaluation", "options"):
            group = getattr(self, part)
            own = {name: value for name, value in values.items() if name in group.table() and name not in AXES}
            changes[part] = group.with_values(own, origins)
        axes = {name: _axis(name, values[name], origins[name]) for name in AXES if name in values}
        return replace(self, axes={**self.axes, **axes}, **changes)


@dataclass(frozen=True)
class ZooEntry:
    name: str
    source: LocalSource | HubSource
    settings: EntrySettings
    common_shapes: Mapping[str, tuple[int, ...]] = field(default_factory=dict)
    """Shapes given for the whole zoo. They apply to the inputs that this model has."""


def _axis(name: str, value: object, origin: str) -> tuple[Any, ...]:
    listed = value if isinstance(value, list | tuple) else [value]
    if not listed:
        raise MapperError(f"{origin} is empty. Give at least one value, or leave it out.")
    return tuple(dict.fromkeys(OPTIONS[name].value_of(each, origin) for each in listed))
