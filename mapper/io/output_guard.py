"""The one guard of everything that a command writes or removes.

A command checks each destination with a `Guard` before its work, and afterwards writes with the functions here, which
check again. Only what mapper wrote, as the same kind of file, is ever replaced; and never an input of the command.
"""

import functools
import itertools
import os
from collections.abc import Iterable, Mapping
from pathlib import Path

from mapper.errors import MapperError
from mapper.io.output_kinds import FileKind
from snapshot_format.files import atomic, writing

_Identity = tuple[int, int] | Path


class Guard:
    def __init__(self, inputs: Iterable[Path | None]) -> None:
        """`inputs` are the files and folders that the command reads. They are listed only when needed."""
        self._unlisted_inputs = inputs
        self._files: dict[Path, str] = {}
        self._snapshots: dict[Path, str] = {}
        self._folders: dict[Path, str] = {}

    def file(self, path: Path, flag: str, kind: FileKind) -> None:
        """Refuses unless a file of this kind may be written at `path`."""
        label, real = f"{flag} {path}", _real(path)
        if path.exists() and not (path.is_file() or path.is_dir()):
            return  # A pipe or a device is written to, and never replaced.
        self._take(real, label, self._files)
        _check_writable(real, label, is_folder=False)
        if _identity(real) in self._inputs:
            raise MapperError(f"{label} would overwrite an input of this command. Choose another name.")
        if real.is_file() and not (_is_own(real, kind) or kind.may_be_own(real)):
            if folder := next(filter(None, (self._inputs.get(_identity(each)) for each in real.parents)), None):
                raise MapperError(f"{label} would overwrite a file in the input {folder}. Choose another name.")
            raise _foreign(label, kind)

    def folder(self, path: Path, flag: str) -> None:
        """Refuses unless files may be added to this folder. Each of them is then checked with `file`."""
        label, real = f"{flag} {path}", _real(path)
        self._take(real, label, self._folders)
        _check_writable(real, label, is_folder=True)

    def snapshot(self, path: Path, flag: str) -> None:
        """Refuses unless the whole folder may be replaced or removed."""
        label, real = f"{flag} {path}", _real(path)
        self._take(real, label, self._snapshots)
        writing.check_destination(path)
        for each in (real, *real.iterdir()) if real.is_dir() else ():
            if used := self._inputs.get(_identity(each)):
                raise MapperError(f"{label} would replace {used}, an input of this command. Choose another place.")

    @functools.cached_property
    def _inputs(self) -> Mapping[_Identity, Path]:
        return {_identity(path): path for path in self._unlisted_inputs if path}

    def _take(self, real: Path, label: str, taken: dict[Path, str]) -> None:
        """Files and snapshots have their places to themselves. Only plain folders are shared, and hold other things."""
        for place in (real, *real.parents):
            if other := self._files.get(place):
                raise MapperError(f"{label} would overwrite {other}, which this command writes. Choose another name.")
            is_earlier_snapshot = (place != real or taken is not self._snapshots) and writing.is_snapshot(place)
            if place in self._snapshots or is_earlier_snapshot:
                raise MapperError(
                    f"{label} is inside the snapshot {place}, and would change it. "
                    "No other file can be a part of a snapshot, so put it beside it."
                )
        if taken is not self._folders and (other := self._folders.get(real)):
            raise MapperError(f"{label} is a folder that {other} needs. Choose another name.")
        taken[real] = label
        for parent in real.parents:
            self._folders.setdefault(parent, label)


def write_output(path: Path, data: bytes, kind: FileKind) -> Path | None:
    """Returns where the earlier file now is, if it could have been the user's."""
    aside = None
    if path.is_file() and not _is_own(path, kind):
        if not kind.may_be_own(path):
            raise _foreign(f"writing {path}", kind)
        names = (f"{path.stem}.earlier{count or ''}{path.suffix}" for count in itertools.count())
        aside = next(each for each in map(path.with_name, names) if not os.path.lexists(each))
        _real(path).rename(aside)
    atomic.write_file(path, data)
    return aside


def remove_output(path: Path, kind: FileKind) -> None:
    """Leaves alone a file that is not mapper's."""
    try:
        if path.is_file() and kind.is_own(path):
            path.unlink(missing_ok=True)
    except OSError as error:
        raise MapperError(f"cannot remove {path}: {error.strerror}. Check its permissions.") from None


def _is_own(path: Path, kind: FileKind) -> bool:
    """An empty file, as mktemp makes, holds nothing to lose."""
    return not path.stat().st_size or kind.is_own(path)


def _foreign(label: str, kind: FileKind) -> MapperError:
    return MapperError(
        f"{label} would overwrite a file that no {kind.writer} wrote, so it was left alone. "
        "Choose another name, or delete that file."
    )


def _check_writable(real: Path, label: str, *, is_folder: bool) -> None:
    nearest = next(each for each in (real, *real.parents) if os.path.lexists(each))
    if nearest == real and real.is_dir() != is_folder:
        raise MapperError(f"{label} is a {'file' if is_folder else 'folder'}. Choose another name.")
    if not os.access(nearest, os.W_OK) or (nearest != real and not nearest.is_dir()):
        raise MapperError(f"{label} cannot be written, because of {nearest}. Choose another place.")


def _identity(path: Path) -> _Identity:
    """The same for every name of a file: through links, and in any letter case where the disk ignores it."""
    try:
        status = path.stat()
    except OSError:
        return _real(path)
    return status.st_dev, status.st_ino


def _real(path: Path) -> Path:
    return Path(os.path.realpath(path))
