"""What a comparison finds. These records are its JSON."""

from typing import NamedTuple

from mapper.options.parsers import Batch
from snapshot_format.record import Record
from snapshot_format.summary import Summary


class SearchStep(Record, frozen=True):
    """After `work` moves, the last of which was `move`, the search's own estimate of its best Plan."""

    work: int
    estimate_ms: float
    move: str


class Case(NamedTuple):
    """What the strategies compete on."""

    network: str
    ip: str
    batch: int


class CaseResult(Summary, frozen=True, kw_only=True):
    """One strategy with one seed, on one case."""

    search_s: float
    """On this machine's clock: placing, generating the program and checking it."""
    search: tuple[SearchStep, ...]
    seed: int

    @property
    def case(self) -> Case:
        return Case(self.network, self.ip, self.batch)


class Refusal(Record, frozen=True):
    ip: str
    batch: Batch | None
    """As asked for, if the model could not be prepared."""
    strategy: str
    error: str
    network: str
    seed: int


class StrategyMeans(Record, frozen=True, kw_only=True):
    """Geometric means over the seeds, and then over the cases."""

    strategy: str
    latency_ms: float
    end_to_end_ms: float
    bound_ratio: float
    speedup: float
    """The first strategy's latency over this one's."""
    speedup_range: tuple[float, float]
    """In its worst case and in its best."""
    end_to_end_speedup: float
    end_to_end_speedup_range: tuple[float, float]
    seed_spread: float | None
    """The worst seed's latency over the best's, in the case where that is largest. Null with one seed."""
    wins: int
    """The cases in which no strategy is faster, end to end."""


class Means(Record, frozen=True, kw_only=True):
    ip: str | None
    batch: int | None
    """Both are null for the means of all cases."""
    cases: int
    """Those that count: each has work for the NPU, and a result for each of these strategies with every seed."""
    strategies: tuple[StrategyMeans, ...]


class Comparison(Record, frozen=True, kw_only=True):
    results: tuple[CaseResult, ...]
    refused: tuple[Refusal, ...]
    means: tuple[Means, ...]
    compiler_version: str
    seeds: tuple[int, ...]
    effort: str
    search_options: dict[str, str | float]
    """The search's other options by name, where they are not at their defaults."""

    @property
    def networks(self) -> tuple[str, ...]:
        """Those with a result."""
        return tuple(dict.fromkeys(result.network for result in self.results))

    @property
    def strategies(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(result.strategy for result in self.results))


ByStrategy = dict[str, list[CaseResult]]
"""One case's results. A list has one for each seed."""


def by_case(results: tuple[CaseResult, ...]) -> dict[Case, ByStrategy]:
    grouped: dict[Case, ByStrategy] = {}
    for result in results:
        grouped.setdefault(result.case, {}).setdefault(result.strategy, []).append(result)
    return grouped
