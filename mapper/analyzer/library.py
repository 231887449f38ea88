"""The compiles that are shown and asked about, each read once for as long as its file stays the same."""

import functools
import hashlib
from collections.abc import Callable, Sequence
from typing import Final

from mapper.analyzer.dumps import Dump, FoundFile
from mapper.analyzer.queries.compiles import Compile, compile_of
from mapper.analyzer.queries.rates import Rates, measured_rates, simulated_rates
from mapper.errors import MapperError
from mapper.io.user_files import suggestion
from mapper.report.profile.samples import read_samples
from snapshot_format.details import Details, encode_details
from snapshot_format.record import Record
from snapshot_format.summary import Summary

_DUMPS_IN_MEMORY: Final = 4
_COMPILES_IN_MEMORY: Final = 64
"""These hold no timeline, buffers or graphs."""
_NAMES_IN_A_MESSAGE: Final = 10


class SamplesEntry(Record, frozen=True):
    name: str
    digest: str
    """Of its name, which may not be fit for a URL."""


class Entry(Record, frozen=True):
    """A dump in the page's list: one that opens, or one with an `error`."""

    name: str
    digest: str | None = None
    """Of its content. Its resources are named by this, so a page never mixes the parts of two compiles."""
    summary: Summary | None = None
    error: str | None = None
    samples: tuple[SamplesEntry, ...] = ()


class Library:
    def __init__(self, find: Callable[[], Sequence[Dump]]) -> None:
        self._find = find
        self._found: dict[str, tuple[Dump, Entry]] = {}
        self._entry = functools.cache(_read_entry)
        self._details = functools.lru_cache(_DUMPS_IN_MEMORY)(_read_details)
        self._compile = functools.lru_cache(_COMPILES_IN_MEMORY)(self._read_compile)
        self._measured = functools.lru_cache(_DUMPS_IN_MEMORY)(_read_rates)

    def refresh(self) -> list[Entry]:
        """Looks at the folder again. Everything else answers from the last look."""
        self._found = {dump.name: (dump, self._entry(dump, dump.version())) for dump in self._find()}
        return self.entries

    @property
    def entries(self) -> list[Entry]:
        return [entry for _, entry in self._found.values()]

    def details(self, name: str) -> Details:
        return self._details(*self._readable(name))

    def compile(self, name: str | None) -> Compile:
        """A snapshot's folder stands for its details.json, and no name for the only compile that there is."""
        return self._compile(*self._readable(name))

    def rates(self, compile: Compile, samples: str | None) -> Rates:
        files = {each.name: each for dump, _ in self._found.values() for each in dump.samples}
        if samples is None:
            return simulated_rates(compile)
        if samples not in files:
            cure = (
                f"Choose from: {_some(list(files))}."
                if files
                else "Save them beside the snapshots as NAME.measured.csv."
            )
            raise MapperError(f"there are no samples {samples!r}. {cure}")
        return self._measured(compile, files[samples], files[samples].version())

    def _readable(self, name: str | None) -> tuple[Dump, str]:
        found = self._found
        names = [each for each, (_, entry) in found.items() if entry.digest]
        choices = f"Choose from: {_some(names)}." if names else "There is none yet: `mapper compile` writes one."
        if name is None and len(names) != 1:
            raise MapperError(f"no compile is named. {choices}")
        name = names[0] if name is None else name
        spellings = (name, f"{name.rstrip('/')}/details.json", f"{name}.details.json")
        match = next((found[each] for each in spellings if each in found), None)
        if match is None:
            raise MapperError(f"there is no compile {name!r}.{suggestion(name, names)} {choices}")
        dump, entry = match
        if entry.digest is None:
            raise MapperError(str(entry.error))
        return dump, entry.digest

    def _read_compile(self, dump: Dump, digest: str) -> Compile:
        return compile_of(self._details(dump, digest), dump.name, digest)


def require_readable(entries: Sequence[Entry]) -> None:
    if not any(entry.digest for entry in entries):
        reasons = [entry.error for entry in entries if entry.error]
        raise MapperError("\n".join(reasons) or "there is no details.json to show. `mapper compile` writes one.")


def _read_entry(dump: Dump, version: object) -> Entry:
    try:
        details = dump.read()
    except MapperError as error:
        return Entry(dump.name, error=str(error))
    samples = tuple(SamplesEntry(each.name, _digest(each.name.encode())) for each in dump.samples)
    return Entry(dump.name, _digest(encode_details(details)), details.summary, samples=samples)


def _read_details(dump: Dump, digest: str) -> Details:
    details = dump.read()
    if _digest(encode_details(details)) != digest:
        raise MapperError(f"{dump.name} has changed since the page was opened. Reload the page.")
    return details


def _read_rates(compile: Compile, file: FoundFile, version: object) -> Rates:
    return measured_rates(compile, file.read_with(lambda path: read_samples(path, compile.target.device)))


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:16]


def _some(names: Sequence[str]) -> str:
    more = len(names) - _NAMES_IN_A_MESSAGE
    return ", ".join(names[:_NAMES_IN_A_MESSAGE]) + (f", and {more} more" if more > 0 else "")
