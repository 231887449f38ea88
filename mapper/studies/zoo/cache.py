"""Finished jobs by their keys. Runs may share one cache: an entry appears whole or not at all."""

import re
from collections.abc import Collection
from pathlib import Path
from typing import Final

from mapper.errors import MapperError
from mapper.studies.zoo.bundle import Bundle, unpack
from snapshot_format.atomic import write_file

_ENTRY: Final = re.compile(r"([0-9a-f]{64})\.zoo\.zip")


class Cache:
    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def get(self, key: str) -> Bundle | None:
        """A damaged entry counts as missing."""
        try:
            return unpack(self._path(key).read_bytes())
        except OSError:
            return None

    def put(self, key: str, packed: bytes) -> None:
        write_file(self._path(key), packed)

    def keep_only(self, keys: Collection[str]) -> None:
        try:
            for path in self._folder.glob("*"):
                if (entry := _ENTRY.fullmatch(path.name)) and entry[1] not in keys:
                    path.unlink(missing_ok=True)
        except OSError as error:
            raise MapperError(f"cannot prune {self._folder}: {error.strerror}. Check its permissions.") from None

    def _path(self, key: str) -> Path:
        return self._folder / f"{key}.zoo.zip"
