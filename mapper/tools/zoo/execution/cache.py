"""Finished jobs by their keys. Runs may share one cache: an entry appears whole or not at all."""

from collections.abc import Collection
from pathlib import Path

from mapper.errors import MapperError
from mapper.io.output_guard import remove_output, write_output
from mapper.io.output_kinds import CACHE_ENTRY
from mapper.progress import Progress
from mapper.tools.zoo.execution.bundle import Bundle, unpack


class Cache:
    def __init__(self, folder: Path, progress: Progress) -> None:
        self._folder, self._progress = folder, progress

    def get(self, key: str) -> Bundle | None:
        """A damaged entry counts as missing."""
        try:
            return unpack(self._path(key).read_bytes())
        except OSError:
            return None

    def put(self, key: str, packed: bytes) -> None:
        """A job that cannot be cached has still compiled."""
        try:
            write_output(self._path(key), packed, CACHE_ENTRY)
        except MapperError as error:
            cause = str(error).replace(str(self._path(key)), f"to the cache {self._folder}")
            self._progress.warn(f"{cause} The jobs that are not cached will be compiled again next time.")

    def keep_only(self, keys: Collection[str]) -> None:
        for path in set(self._folder.glob("*")) - set(map(self._path, keys)):
            remove_output(path, CACHE_ENTRY)

    def _path(self, key: str) -> Path:
        return self._folder / f"{key}.zoo.zip"
