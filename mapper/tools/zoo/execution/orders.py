"""An order is all that a job needs, and its key is a checksum of all that its result depends on."""

import dataclasses
import hashlib
import importlib.util
import json
import os
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

import msgspec

from mapper.errors import MapperError
from mapper.frontend import model_files
from mapper.io.data import folder_files
from mapper.options import Options
from mapper.tools.prepared_model import shapes_for
from mapper.tools.zoo import hub
from mapper.tools.zoo.entries import Entry, HubSource, LocalSource
from mapper.tools.zoo.execution.digests import compiler_version, file_sha256
from mapper.tools.zoo.jobs import Job
from mapper.tools.zoo.options import Limits
from snapshot_format.target import Target


@dataclass(frozen=True)
class Material:
    """A model with its side files, a data file, or a folder of images."""

    folder: Path
    main: str
    """What to open, from `folder`."""
    checksums: Mapping[str, str]
    """Of each file, by its path from `folder`."""

    @property
    def path(self) -> Path:
        return self.folder / self.main


@dataclass(frozen=True)
class Inputs:
    """What all the jobs of a model share."""

    materials: Mapping[str, Material]
    """The `model`, and its recipe's data."""
    input_shape: Mapping[str, tuple[int, ...]]


@dataclass(frozen=True)
class Order:
    job: str
    network: str
    materials: Mapping[str, Material]
    options: Options
    """They hold no path."""
    target: Target
    with_page: bool
    compiler: str
    limits: Limits

    @property
    def key(self) -> str:
        contents = {role: (each.main, each.checksums) for role, each in self.materials.items()}
        facts = (self.job, self.network, contents, dataclasses.asdict(self.options), msgspec.to_builtins(self.target))
        return hashlib.sha256(json.dumps((*facts, self.with_page, self.compiler), sort_keys=True).encode()).hexdigest()


def gather(entry: Entry) -> Inputs:
    """Finds or downloads a model's files, and takes their checksums."""
    materials = {"model": _model(entry.source)}
    materials |= {role: _data(path) for role, path in entry.recipe.data.items()}
    shapes = shapes_for(materials["model"].path, entry.common_shapes)
    return Inputs(materials, {**shapes, **entry.recipe.options.input_shape})


def local_files(entry: Entry) -> Iterator[Path]:
    """The model and the data that the entry names on this disk."""
    yield from entry.recipe.data.values()
    if isinstance(entry.source, LocalSource) and entry.source.package is None:
        yield entry.source.path


def order_for(job: Job, inputs: Inputs, with_page: bool) -> Order:
    options = replace(job.options, ip=job.target.ip, calibration=None, input_shape=inputs.input_shape)
    compiler, limits = compiler_version(options.strategy), job.entry.recipe.limits
    return Order(job.name, job.entry.name, inputs.materials, options, job.target, with_page, compiler, limits)


def check_unchanged(material: Material) -> None:
    """A result made from other bytes must not be cached under this key."""
    now = _data(material.path).checksums if material.path.is_dir() else _checksums(material.folder, material.checksums)
    if now != material.checksums:
        raise MapperError(f"{material.path} changed while the zoo ran. Run it again.")


def _model(source: LocalSource | HubSource) -> Material:
    path = hub.fetch(source) if isinstance(source, HubSource) else _local_path(source)
    if os.path.exists(path) and not os.path.isfile(path):  # noqa: PTH110, PTH113 (these take any name)
        raise MapperError(f"{path} is not a file. Give the path of an .onnx file.")
    try:
        files = model_files(path)
    except MapperError as error:
        hint = " A side file on the Hub is downloaded if side_files lists it." if isinstance(source, HubSource) else ""
        raise MapperError(f"{error}{hint}") from None
    checksums = _checksums(path.parent, (Path(os.path.relpath(each, path.parent)).as_posix() for each in files))
    if isinstance(source, LocalSource) and source.sha256 not in (None, checksums[path.name]):
        raise MapperError(
            f"{path} has the SHA-256 {checksums[path.name]}, not the manifest's {source.sha256}. "
            "If it was meant to change, update sha256."
        )
    return Material(path.parent, path.name, checksums)


def _local_path(source: LocalSource) -> Path:
    if source.package is None:
        return source.path
    spec = importlib.util.find_spec(source.package)
    if spec is None or not spec.submodule_search_locations:
        raise MapperError(f"the package {source.package}, which holds {source.path}, is not installed. Install it.")
    return Path(next(iter(spec.submodule_search_locations))) / source.path


def _data(path: Path) -> Material:
    if os.path.isdir(path):  # noqa: PTH112 (it takes any name)
        return Material(path, ".", _checksums(path, (each.relative_to(path).as_posix() for each in folder_files(path))))
    return Material(path.parent, path.name, _checksums(path.parent, [path.name]))


def _checksums(folder: Path, names: Iterable[str]) -> dict[str, str]:
    return {name: file_sha256(folder / name) for name in names}
