"""The files under a folder of data."""

import os
from collections import deque
from pathlib import Path

from mapper.errors import MapperError


def folder_files(folder: Path) -> list[Path]:
    """In the order of their names. Links are followed, but no folder is read twice, and none lead upwards."""
    real_folder = folder.resolve()
    seen, files = set(real_folder.parents), []
    pending = deque([folder])
    while pending:
        parent = pending.popleft()
        if (real := parent.resolve()) in seen:
            continue
        seen.add(real)
        for path in _entries(parent, folder):
            if not os.path.isdir(path):  # noqa: PTH112 (it takes a link that cannot be followed)
                files.append(path)
            elif not path.is_symlink():
                pending.appendleft(path)
            elif not is_hidden(path, folder) and not real.is_relative_to(path.resolve()):
                pending.append(path)  # Last, so that a folder keeps its own name and not a link's.
    return sorted(path for path in files if os.path.isfile(path))  # noqa: PTH113


def is_hidden(path: Path, folder: Path) -> bool:
    return any(part.startswith(".") for part in path.relative_to(folder).parts)


def _entries(parent: Path, folder: Path) -> list[Path]:
    try:
        return sorted(parent.iterdir())
    except OSError as error:
        if is_hidden(parent, folder):
            return []
        raise MapperError(f"cannot read {parent}: {error.strerror}. Make it readable, or move it away.") from error
