"""Checksums of files, and of the compiler itself."""

import functools
import hashlib
import importlib.metadata
import importlib.util
from pathlib import Path
from typing import Final

import mapper
import snapshot_format
from mapper.errors import MapperError
from mapper.options.strategies import ENTRY_POINT_GROUP
from mapper.options.strategy_call import StrategyCall

_LIBRARIES: Final = ("numpy", "onnx", "onnxruntime", "ortools", "Pillow")
"""Those whose version can change a result."""
_SOURCE_SUFFIXES: Final = (".py", ".toml", ".js", ".css", ".html")


def file_sha256(path: Path) -> str:
    try:
        if path.exists() and not path.is_file():
            raise MapperError(f"{path} is not a file. Check the path.")
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError as error:
        raise MapperError(f"cannot read {path}: {error.strerror}. Check the path.") from None


@functools.cache
def compiler_version(strategy: str) -> str:
    """It covers the source as well as the version number, which stays the same while a checkout changes."""
    sources = [Path(package.__path__[0]) for package in (mapper, snapshot_format)]
    versions = [f"{name} {importlib.metadata.version(name)}" for name in _LIBRARIES]
    call = StrategyCall.read(strategy)
    for entry in () if call.file else importlib.metadata.entry_points(group=ENTRY_POINT_GROUP, name=call.name):
        versions.append(f"{call.name} {entry.dist.version if entry.dist else ''}")
        if spec := importlib.util.find_spec(entry.module.partition(".")[0]):
            sources += map(Path, spec.submodule_search_locations or filter(None, [spec.origin]))
    digest = hashlib.sha256()
    for source in sources:
        files = [path for path in source.rglob("*") if path.suffix in _SOURCE_SUFFIXES] if source.is_dir() else [source]
        for path in sorted(files):
            digest.update(f"{path.relative_to(source).as_posix()} {file_sha256(path)}\n".encode())
    return ", ".join([f"mapper {mapper.__version__}+{digest.hexdigest()[:16]}", *versions])
