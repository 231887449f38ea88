"""Reading a snapshot's folder, trusting nothing in it."""

import os
import stat
from pathlib import Path
from typing import Final

from snapshot_format import limits
from snapshot_format.errors import DamagedSnapshotError, SnapshotError
from snapshot_format.files.atomic import set_aside_path
from snapshot_format.files.encoding import damaged, decode_manifest, decode_program, sha256
from snapshot_format.manifest import MANIFEST_FILE, Manifest, NpuStep, StoredFile
from snapshot_format.program import Program
from snapshot_format.snapshot import Snapshot
from snapshot_format.validate.manifest import step_fault
from snapshot_format.validate.program import validate_program

_ATTEMPTS: Final = 5


def load(path: str | os.PathLike[str]) -> Snapshot:
    """Reads the snapshot in a folder, and checks every checksum and record. Raises SnapshotError."""
    folder = Path(path)
    attempts_left = _ATTEMPTS
    while True:
        before = _identity(folder)
        try:
            return _load(folder)
        except SnapshotError as error:
            attempts_left -= 1
            # A compile may have replaced the folder between two of its files.
            if _identity(folder) == before or not attempts_left:
                raise type(error)(f"snapshot {folder}: {error}") from None


def _identity(folder: Path) -> tuple[int, int]:
    try:
        status = folder.stat()
    except OSError as error:
        aside = set_aside_path(folder.absolute())
        cure = "Give the folder that `mapper compile` wrote."
        if os.path.isdir(aside):  # noqa: PTH112 (it never raises)
            cure = f"An interrupted compile left the earlier one whole in {aside}: rename that, or compile again."
        raise SnapshotError(f"there is no snapshot at {folder}: {error.strerror}. {cure}") from None
    if not stat.S_ISDIR(status.st_mode):
        raise SnapshotError(
            f"{folder} is a file, and a snapshot is a folder. Give the one that `mapper compile` wrote."
        )
    return status.st_ino, status.st_ctime_ns


def _load(folder: Path) -> Snapshot:
    text = _read(folder, MANIFEST_FILE, limits.MAX_MANIFEST_BYTES)
    manifest = decode_manifest(text)
    files = {MANIFEST_FILE: text} | {file.name: _read_checked(folder, file) for file in manifest.files}
    prefill = manifest.of_prefill()
    return Snapshot(manifest, _programs(manifest, files), files, _programs(prefill, files) if prefill else ())


def _programs(manifest: Manifest, files: dict[str, bytes]) -> tuple[Program, ...]:
    for step in manifest.cpu_steps:
        from snapshot_format.files.cpu_model import cpu_model_fault

        if fault := cpu_model_fault(step, files[step.model]):
            raise damaged(step.model, fault)
    return tuple(_program(manifest, step, files) for step in manifest.npu_steps)


def _program(manifest: Manifest, step: NpuStep, files: dict[str, bytes]) -> Program:
    program = decode_program(files[step.program], step.program, manifest.format_version)
    try:
        validate_program(program)
    except SnapshotError as error:
        raise damaged(step.program, str(error).rstrip(".")) from None
    if fault := step_fault(manifest, step, program, len(files[step.weights])):
        raise damaged(step.program, fault)
    return program


def _read_checked(folder: Path, file: StoredFile) -> bytes:
    data = _read(folder, file.name, file.size_bytes)
    if len(data) != file.size_bytes:
        raise damaged(file.name, f"it is cut short, at {len(data)} of {file.size_bytes} bytes")
    if sha256(data) != file.sha256:
        raise damaged(file.name, "its content does not match its checksum")
    return data


def _read(folder: Path, name: str, most_bytes: int) -> bytes:
    path = folder / name
    try:
        status = path.lstat()
        if not stat.S_ISREG(status.st_mode):
            raise damaged(name, "it is a link or a special file, and a snapshot holds only plain files")
        if status.st_size > most_bytes:
            raise damaged(name, f"it has {status.st_size} bytes, where at most {most_bytes} belong")
        with path.open("rb") as file:
            return file.read(status.st_size)
    except FileNotFoundError:
        if name == MANIFEST_FILE and not any(folder.glob("npu_*")) and not any(folder.glob("cpu_*")):
            raise SnapshotError(f"it has no {name}. Give the folder that `mapper compile` wrote.") from None
        raise DamagedSnapshotError(f"{name} is missing. Copy the snapshot afresh, or compile it again.") from None
    except OSError as error:
        raise SnapshotError(f"{name} cannot be read: {error.strerror}. Check its permissions.") from None
