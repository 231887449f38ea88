"""Replacing a file or a folder so that a crash at any moment leaves the old one or the new one."""

import contextlib
import ctypes
import errno
import os
import secrets
import shutil
import stat
import sys
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Final

from snapshot_format.errors import MapperError

_PARTIAL_FOLDER: Final = ".mapper-partial-"
_AT_FDCWD: Final = -100
_SWAP_FLAG: Final = 2
"""Linux's RENAME_EXCHANGE, and macOS's RENAME_SWAP."""


def write_file(path: Path, data: bytes) -> None:
    """Writes `data` beside `path` and moves it into place, making any missing folders."""
    try:
        if path.exists() and not path.is_file():
            # A pipe or a device must be written to, never replaced.
            path.write_bytes(data)
            return
        real = Path(os.path.realpath(path))
        real.parent.mkdir(parents=True, exist_ok=True)
        partial = real.with_name(f".mapper-{secrets.token_hex(8)}.partial")
        try:
            _write_durably(partial, data)
            partial.replace(real)
        finally:
            partial.unlink(missing_ok=True)
    except OSError as error:
        raise MapperError(f"cannot write {path}: {error.strerror}. {cure_for(error)}") from None


def replace_folder(folder: Path, files: Mapping[str, bytes], check: Callable[[], None]) -> None:
    """Makes `folder` hold exactly `files`. `check` runs just before the move, and may refuse it."""
    folder.parent.mkdir(parents=True, exist_ok=True)
    with writers_lock(folder.parent) as is_sole_writer:
        if is_sole_writer:
            for abandoned in folder.parent.glob(f"{_PARTIAL_FOLDER}*"):
                shutil.rmtree(abandoned, ignore_errors=True)
        partial = folder.with_name(_PARTIAL_FOLDER + secrets.token_hex(8))
        try:
            partial.mkdir()
            for name, data in files.items():
                _write_durably(partial / name, data)
            _sync_folder(partial)
            check()
            _move_into_place(partial, folder)
            _sync_folder(folder.parent)
        finally:
            shutil.rmtree(partial, ignore_errors=True)


def set_aside_path(folder: Path) -> Path:
    """Where the old folder waits for an instant, on a file system that cannot swap two."""
    return folder.parent / f".{folder.name[:200]}.mapper-earlier"


def cure_for(error: OSError) -> str:
    if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
        return "Free some disk space, or choose another place."
    return "Choose a place that can be written."


def _move_into_place(partial: Path, folder: Path) -> None:
    aside = set_aside_path(folder)
    if not folder.exists():
        partial.rename(folder)
    else:
        partial.chmod(stat.S_IMODE(folder.stat().st_mode) | stat.S_IRWXU)
        if not _swap(partial, folder):
            shutil.rmtree(aside, ignore_errors=True)
            try:
                folder.rename(aside)
                partial.rename(folder)
            finally:
                if not folder.exists():
                    aside.rename(folder)
    shutil.rmtree(aside, ignore_errors=True)


def _swap(first: Path, second: Path) -> bool:
    """Exchanges two folders in one step, where the system can."""
    if os.name != "posix":
        return False
    libc = ctypes.CDLL(None)
    if hasattr(libc, "renameat2"):
        return bool(libc.renameat2(_AT_FDCWD, bytes(first), _AT_FDCWD, bytes(second), _SWAP_FLAG) == 0)
    return hasattr(libc, "renamex_np") and libc.renamex_np(bytes(first), bytes(second), _SWAP_FLAG) == 0


@contextlib.contextmanager
def writers_lock(folder: Path) -> Iterator[bool]:
    """Holds other writers out of `folder`, and says whether it could. A killed process lets go."""
    with contextlib.ExitStack() as stack:
        locked = False
        if sys.platform != "win32":
            import fcntl

            with contextlib.suppress(OSError):
                descriptor = os.open(folder, os.O_RDONLY)
                stack.callback(os.close, descriptor)
                fcntl.flock(descriptor, fcntl.LOCK_EX)
                locked = True
        yield locked


def _write_durably(path: Path, data: bytes) -> None:
    with path.open("xb") as file:
        file.write(data)
        file.flush()
        os.fsync(file.fileno())


def _sync_folder(folder: Path) -> None:
    # Windows and some network file systems cannot sync a folder.
    with contextlib.suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
