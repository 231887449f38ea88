"""Finding details.json files, and reading them without leaving their folder."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from mapper.errors import MapperError
from snapshot_format.details import Details, read_details


@dataclass(frozen=True)
class Dump:
    path: Path
    name: str
    """What the page calls it: its path below the folder, so that no page holds an absolute one."""
    within: Path | None = None
    """The real folder that it must lie in."""

    def read(self) -> Details:
        real = Path(os.path.realpath(self.path))
        if self.within and not real.is_relative_to(self.within):
            raise MapperError(f"{self.name} links to a file outside the folder, so it is not read. Copy the file in.")
        try:
            return read_details(real)
        except MapperError as error:
            raise MapperError(str(error).replace(str(real), self.name)) from None


def find_dumps(place: Path) -> list[Dump]:
    """Every details.json and NAME.details.json below a folder, or the one file that `place` is."""
    if place.is_file():
        return named_dumps([place])
    root = Path(os.path.realpath(place))
    paths = [
        Path(folder, name)
        for folder, _, names in os.walk(root, followlinks=False)
        for name in names
        if name == "details.json" or name.endswith(".details.json")
    ]
    return [Dump(path, _text(path.relative_to(root)), root) for path in sorted(paths)]


def named_dumps(paths: Sequence[Path]) -> list[Dump]:
    """The given files, each named from the folder that they share."""
    absolute = list(dict.fromkeys(Path(os.path.normpath(Path(path).absolute())) for path in paths))
    if not absolute:
        return []
    shared = os.path.commonpath([path.parent for path in absolute])
    return [Dump(path, _text(path.relative_to(shared))) for path in absolute]


def _text(path: Path) -> str:
    return os.fsencode(path.as_posix()).decode(errors="backslashreplace")
