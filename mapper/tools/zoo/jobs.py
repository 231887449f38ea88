"""A zoo's jobs, and their shards."""

import fnmatch
import functools
import hashlib
import itertools
import math
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Final

from mapper.errors import MapperError
from mapper.io.file_names import plain_file_name
from mapper.io.user_files import suggestion
from mapper.options import Options
from mapper.options.strategy_call import StrategyCall
from mapper.progress import Progress
from mapper.target import resolve_target
from mapper.tools.zoo.entries import AXES, ZooEntry
from mapper.tools.zoo.results import Shard
from snapshot_format.target import Target

MAX_JOBS: Final = 100_000

_SHARD: Final = re.compile(r"\s*(\d{1,6})\s*/\s*(\d{1,6})\s*", re.ASCII)


@dataclass(frozen=True, eq=False)
class ZooJob:
    name: str
    """Distinct within its zoo, and safe as a file's name."""
    entry: ZooEntry
    options: Options
    target: Target

    @property
    def strategy(self) -> str:
        """As results name it: without a folder, so that they are the same wherever the zoo lies."""
        return _without_folder(self.options.strategy)


def selected(entries: Sequence[ZooEntry], patterns: Sequence[str]) -> list[ZooEntry]:
    """Those whose name is one of the patterns or matches one; all, if there are none."""
    names = [entry.name for entry in entries]
    wanted: set[str] = set()
    for pattern in patterns:
        matching = [name for name in names if name == pattern or fnmatch.fnmatchcase(name, pattern)]
        if not matching:
            raise MapperError(
                f"--only {pattern} matches no model.{suggestion(pattern, names) or ' Check its spelling.'}"
            )
        wanted.update(matching)
    return [entry for entry in entries if entry.name in wanted or not patterns]


def check_job_count(count: int) -> None:
    if count > MAX_JOBS:
        raise MapperError(f"the zoo has {count:,} jobs or more, over the limit of {MAX_JOBS:,}. Cross fewer values.")


def jobs_of(entries: Sequence[ZooEntry], progress: Progress | None = None) -> list[ZooJob]:
    check_job_count(sum(math.prod(map(len, entry.settings.axes.values())) for entry in entries))
    resolve = functools.cache(functools.partial(resolve_target, progress=progress))
    jobs: dict[str, ZooJob] = {}
    for job in (job for entry in entries for job in _crossed(entry, resolve)):
        # Some file systems ignore letter case.
        other = jobs.setdefault(job.name.lower(), job)
        if other.entry is not job.entry or (other.target, other.options.strategy) != (job.target, job.options.strategy):
            raise MapperError(
                f"two jobs would both be called {job.name}. Rename one of their models, devices or strategies' files."
            )
    return list(jobs.values())


def take_shard(jobs: Sequence[ZooJob], text: str) -> tuple[list[ZooJob], Shard]:
    """Jobs are assigned round-robin, so a large model's are spread over the shards."""
    parts = _SHARD.fullmatch(text)
    if parts is None or not 1 <= int(parts[1]) <= int(parts[2]):
        raise MapperError(f"--shard {text} cannot be used. Write I/N with I from 1 to N, as in 1/4.")
    index, count = int(parts[1]), int(parts[2])
    zoo = hashlib.sha256("\n".join(job.name for job in jobs).encode()).hexdigest()
    return list(jobs[index - 1 :: count]), Shard(index, count, zoo)


def _crossed(entry: ZooEntry, resolve: Callable[[str], Target]) -> Iterator[ZooJob]:
    settings = entry.settings
    for values in itertools.product(*(settings.axes.get(axis, (getattr(settings.options, axis),)) for axis in AXES)):
        options = replace(settings.options, **dict(zip(AXES, values, strict=True)))
        try:
            target = resolve(options.ip)
        except MapperError as error:
            raise MapperError(f"{entry.name}: {error}") from None
        batch = [] if options.batch is None else [options.batch if options.batch == "native" else f"b{options.batch}"]
        parts = (entry.name, target.ip, *batch, options.precision, _without_folder(options.strategy))
        yield ZooJob(".".join(map(plain_file_name, parts)), entry, options, target)


def _without_folder(strategy: str) -> str:
    return str(StrategyCall.read(strategy).in_folder(Path()))
