"""Finding details.json files and a board's samples, and reading them without leaving their folder."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from mapper.errors import MapperError
from snapshot_format.details import Details, read_details

_Content = TypeVar("_Content")


@dataclass(frozen=True)
class FoundFile:
    path: Path
    name: str
    """What the page calls it: its path below the folder, so that no page holds an absolute one."""
    within: Path | None = None
    """The real folder that it must lie in."""

    def read_with(self, reader: Callable[[Path], _Content]) -> _Content:
        real = Path(os.path.realpath(self.path))
        if self.within and not real.is_relative_to(self.within):
            raise MapperError(f"{self.name} links to a file outside the folder, so it is not read. Copy the file in.")
        if real.exists() and not real.is_file():
            raise MapperError(f"{self.name} is not a file, so it is not read. Remove it, or save a file in its place.")
        try:
            return reader(real)
        except MapperError as error:
            raise MapperError(str(error).replace(str(real), self.name)) from None

    def version(self) -> object:
        """Differs once the file has changed."""
        try:
            status = self.path.stat()
        except OSError:
            return None
        return status.st_ino, status.st_mtime_ns, status.st_ctime_ns, status.st_size


@dataclass(frozen=True)
class Dump(FoundFile):
    samples: tuple[FoundFile, ...] = ()
    """The files of a board's samples that lie in its folder or above it."""

    def read(self) -> Details:
        return self.read_with(read_details)


def find_dumps(place: Path) -> list[Dump]:
    """Every details.json and NAME.details.json below a folder, or the one file that `place` is."""
    if place.is_file():
        return named_dumps([place])
    root = Path(os.path.realpath(place))
    paths = sorted(
        Path(folder, name)
        for folder, _, names in os.walk(root, followlinks=False)
        for name in names
        if f".{name}".endswith(".details.json") or f".{name.lower()}".endswith(".measured.csv")
    )
    names = {path: _text(path.relative_to(root)) for path in paths}
    samples = [FoundFile(path, names[path], root) for path in paths if not path.name.endswith(".json")]
    return [
        Dump(path, names[path], root, tuple(each for each in samples if path.is_relative_to(each.path.parent)))
        for path in paths
        if path.name.endswith(".json")
    ]


def named_dumps(paths: Sequence[Path]) -> list[Dump]:
    """The given files, each named from the folder that they share."""
    absolute = list(dict.fromkeys(Path(os.path.normpath(Path(path).absolute())) for path in paths))
    if not absolute:
        return []
    shared = os.path.commonpath([path.parent for path in absolute])
    return [Dump(path, _text(path.relative_to(shared))) for path in absolute]


def _text(path: Path) -> str:
    return os.fsencode(path.as_posix()).decode(errors="backslashreplace")
