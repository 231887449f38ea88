"""Writing a snapshot, over nothing but an earlier snapshot or an empty folder."""

import os
import re
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Final

from snapshot_format.errors import SnapshotError
from snapshot_format.files.atomic import cure_for, replace_folder, writers_lock
from snapshot_format.manifest import FORMAT_NAME, MANIFEST_FILE
from snapshot_format.snapshot import Snapshot

_OWN_NAME: Final = re.compile(
    r"manifest\.json|details\.json|(prefill_)?(npu_\d+\.(msgpack|weights)|cpu_\d+\.(onnx|data))"
)
_FILE_BROWSER_LITTER: Final = (".DS_Store", "Thumbs.db")


def write(snapshot: Snapshot, path: Path) -> None:
    write_files(snapshot.files, path)


def write_files(files: Mapping[str, bytes], path: Path) -> None:
    folder = Path(os.path.realpath(path))
    try:
        replace_folder(folder, files, lambda: _check_replaceable(path, folder))
    except OSError as error:
        raise _cannot_write(path, error) from None


def remove(path: Path) -> None:
    """Removes what `write` would replace."""
    folder = Path(os.path.realpath(path))
    try:
        _check_replaceable(path, folder)
        if folder.exists():
            shutil.rmtree(folder)
    except OSError as error:
        raise SnapshotError(f"cannot remove the snapshot {path}: {error.strerror}. Check its permissions.") from None


def check_destination(path: Path) -> None:
    """Raises SnapshotError unless a snapshot may be written at `path`."""
    folder = Path(os.path.realpath(path))
    try:
        with writers_lock(folder.parent):
            _check_replaceable(path, folder)
        holder = next(parent for parent in folder.parents if parent.exists())
        if not holder.is_dir() or not os.access(holder, os.W_OK | os.X_OK):
            raise SnapshotError(f"cannot write {path}: {holder} is no folder that can be written. Choose another.")
    except OSError as error:
        raise _cannot_write(path, error) from None


def is_snapshot(folder: Path) -> bool:
    try:
        return _was_a_snapshot(folder, [])
    except OSError:
        return False


def _check_replaceable(path: Path, folder: Path) -> None:
    if not folder.exists():
        return
    if not folder.is_dir():
        raise SnapshotError(f"{path} is a file, and a snapshot is a folder. Choose another with -o.")
    entries = sorted(entry for entry in folder.iterdir() if entry.name not in _FILE_BROWSER_LITTER)
    foreign = [entry for entry in entries if not _OWN_NAME.fullmatch(entry.name) or entry.is_dir()]
    if not foreign and not _was_a_snapshot(folder, entries):
        foreign = entries
    if foreign:
        names = ", ".join(entry.name for entry in foreign[:3]) + (", ..." if len(foreign) > 3 else "")
        raise SnapshotError(
            f"the output folder {path} holds other files than a snapshot's ({names}), and was left alone. "
            "Move them, or choose a new or empty folder with -o."
        )
    if folder == Path.cwd() or os.path.ismount(folder):
        raise SnapshotError(
            f"{path} is the working directory or a mount point, which cannot be replaced in one step. "
            f"Choose a folder inside it: -o {path / 'snapshot'}"
        )


def _was_a_snapshot(folder: Path, entries: list[Path]) -> bool:
    """A damaged snapshot counts; somebody else's manifest.json does not."""
    if any(entry.suffix == ".msgpack" for entry in entries):
        return True
    manifest = folder / MANIFEST_FILE
    if not manifest.is_file():
        return False
    with manifest.open("rb") as file:
        return FORMAT_NAME.encode() in file.read(256)


def _cannot_write(path: Path, error: OSError) -> SnapshotError:
    return SnapshotError(
        f"cannot write the snapshot {path}: {error.strerror}. Any earlier one is unchanged. {cure_for(error)}"
    )
