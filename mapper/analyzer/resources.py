"""What the page asks for by name. A server answers as it is asked, and an exported page holds every answer."""

import functools
import hashlib
from collections.abc import Callable, Sequence
from typing import Final

import msgspec

from mapper.analyzer.diagrams import STAGES, diagram
from mapper.analyzer.dumps import Dump
from mapper.analyzer.layout import lay_out
from mapper.analyzer.libraries import plotly_path
from mapper.errors import MapperError
from snapshot_format.details import Details, encode_details
from snapshot_format.record import Record
from snapshot_format.summary import Summary

_INDEX: Final = "index.json"
PLOTLY: Final = "plotly.js"
_DUMP_PARTS: Final = {"details.json": None} | {f"{stage}.json": stage for stage in STAGES}
_DUMPS_IN_MEMORY: Final = 4


class Entry(Record, frozen=True):
    """A dump in the page's list: one that opens, or one with an `error`."""

    name: str
    digest: str | None = None
    """Of its content. Its resources are named by this, so a page never mixes the parts of two compiles."""
    summary: Summary | None = None
    error: str | None = None


class Resources:
    def __init__(self, find: Callable[[], Sequence[Dump]]) -> None:
        self._find = find
        self._dumps: dict[str, Dump] = {}
        self._entry = functools.cache(self._read_entry)
        self._details = functools.lru_cache(_DUMPS_IN_MEMORY)(self._read_details)

    def entries(self) -> list[Entry]:
        """Looks again each time, so that reloading the page shows a new compile."""
        found = [(dump, self._entry(dump, _version(dump))) for dump in self._find()]
        self._dumps = {entry.digest: dump for dump, entry in found if entry.digest}
        return [entry for _, entry in found]

    def names(self) -> list[str]:
        digests = dict.fromkeys(entry.digest for entry in self.entries() if entry.digest)
        return [_INDEX, PLOTLY, *(f"{digest}/{part}" for digest in digests for part in _DUMP_PARTS)]

    def read(self, name: str) -> bytes | None:
        """None if nothing has that name. A name is never used as a path."""
        if name == _INDEX:
            return msgspec.json.encode(self.entries())
        if name == PLOTLY:
            return plotly_path().read_bytes()
        digest, _, part = name.partition("/")
        dump = self._dumps.get(digest)
        if dump is None or part not in _DUMP_PARTS:
            return None
        details, stage = self._details(dump, digest), _DUMP_PARTS[part]
        return msgspec.json.encode(lay_out(diagram(details, stage))) if stage else encode_details(details)

    @staticmethod
    def _read_entry(dump: Dump, version: object) -> Entry:
        try:
            details = dump.read()
        except MapperError as error:
            return Entry(dump.name, error=str(error))
        return Entry(dump.name, _digest(details), details.summary)

    @staticmethod
    def _read_details(dump: Dump, digest: str) -> Details:
        details = dump.read()
        if _digest(details) != digest:
            raise MapperError(f"{dump.name} has changed since the page was opened. Reload the page.")
        return details


def require_readable(entries: Sequence[Entry]) -> None:
    if not any(entry.digest for entry in entries):
        reasons = [entry.error for entry in entries if entry.error]
        raise MapperError("\n".join(reasons) or "there is no details.json to show. `mapper compile` writes one.")


def _digest(details: Details) -> str:
    return hashlib.sha256(encode_details(details)).hexdigest()[:16]


def _version(dump: Dump) -> object:
    try:
        status = dump.path.stat()
    except OSError:
        return None
    return status.st_ino, status.st_mtime_ns, status.st_ctime_ns, status.st_size
