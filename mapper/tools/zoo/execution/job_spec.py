"""A job's specification holds all that it needs. Its cache key is a checksum of all that the result depends on."""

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
from mapper.options.strategy_call import StrategyCall
from mapper.tools.prepared_model import shapes_for
from mapper.tools.zoo import hub
from mapper.tools.zoo.entries import HubSource, LocalSource, ZooEntry
from mapper.tools.zoo.execution.digests import compiler_version, file_sha256
from mapper.tools.zoo.execution.local_imports import with_local_imports
from mapper.tools.zoo.jobs import ZooJob
from mapper.tools.zoo.options import Limits
from snapshot_format.target import Target


@dataclass(frozen=True)
class FileSet:
    """A model with its side files, a data file, a folder of images, or a strategy with what it imports."""

    folder: Path
    main: str
    """What to open, from `folder`."""
    checksums: Mapping[str, str]
    """Of each file, by its path from `folder`."""

    @property
    def path(self) -> Path:
        return self.folder / self.main


@dataclass(frozen=True)
class JobInputs:
    """What all the jobs of a model share."""

    file_sets: Mapping[str, FileSet]
    """The `model`, and its data."""
    input_shape: Mapping[str, tuple[int, ...]]


@dataclass(frozen=True)
class JobSpec:
    job: str
    network: str
    file_sets: Mapping[str, FileSet]
    options: Options
    """They hold no path."""
    target: Target
    with_page: bool
    compiler: str
    limits: Limits

    @property
    def key(self) -> str:
        contents = {role: (each.main, each.checksums) for role, each in self.file_sets.items()}
        facts = (self.job, self.network, contents, dataclasses.asdict(self.options), msgspec.to_builtins(self.target))
        return hashlib.sha256(json.dumps((*facts, self.with_page, self.compiler), sort_keys=True).encode()).hexdigest()


def gather_inputs(entry: ZooEntry) -> JobInputs:
    """Finds or downloads a model's files, and takes their checksums."""
    file_sets = {"model": _model(entry.source)}
    file_sets |= {role: _data(path) for role, path in entry.settings.data.items()}
    shapes = shapes_for(file_sets["model"].path, entry.common_shapes)
    return JobInputs(file_sets, {**shapes, **entry.settings.options.input_shape})


def local_files(entry: ZooEntry) -> Iterator[Path]:
    """The model and the data that the entry names on this disk."""
    yield from entry.settings.data.values()
    if isinstance(entry.source, LocalSource) and entry.source.package is None:
        yield entry.source.path


def spec_for(job: ZooJob, inputs: JobInputs, with_page: bool) -> JobSpec:
    options = replace(
        job.options, ip=job.target.ip, calibration=None, input_shape=inputs.input_shape, strategy=job.strategy
    )
    file_sets = dict(inputs.file_sets)
    if file := StrategyCall.read(job.options.strategy).file:
        file_sets["strategy"] = _strategy(file)
    compiler, limits = compiler_version(options.strategy), job.entry.settings.limits
    return JobSpec(job.name, job.entry.name, file_sets, options, job.target, with_page, compiler, limits)


def check_unchanged(file_set: FileSet) -> None:
    """A result made from other bytes must not be cached under this key."""
    now = _data(file_set.path).checksums if file_set.path.is_dir() else _checksums(file_set.folder, file_set.checksums)
    if now != file_set.checksums:
        raise MapperError(f"{file_set.path} changed while the zoo ran. Run it again.")


def _model(source: LocalSource | HubSource) -> FileSet:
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
    return FileSet(path.parent, path.name, checksums)


def _local_path(source: LocalSource) -> Path:
    if source.package is None:
        return source.path
    package = importlib.util.find_spec(source.package)
    if package is None or not package.submodule_search_locations:
        raise MapperError(f"the package {source.package}, which holds {source.path}, is not installed. Install it.")
    return Path(next(iter(package.submodule_search_locations))) / source.path


def _data(path: Path) -> FileSet:
    if os.path.isdir(path):  # noqa: PTH112 (it takes any name)
        return FileSet(path, ".", _checksums(path, (each.relative_to(path).as_posix() for each in folder_files(path))))
    return FileSet(path.parent, path.name, _checksums(path.parent, [path.name]))


def _strategy(file: Path) -> FileSet:
    names = (each.relative_to(file.parent).as_posix() for each in with_local_imports(file))
    return FileSet(file.parent, file.name, _checksums(file.parent, names))


def _checksums(folder: Path, names: Iterable[str]) -> dict[str, str]:
    return {name: file_sha256(folder / name) for name in names}
