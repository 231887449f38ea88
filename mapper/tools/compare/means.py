"""Each strategy's geometric means and spread."""

import math
from collections.abc import Iterable, Mapping, Sequence
from statistics import geometric_mean

from mapper.tools.compare.results import ByStrategy, Case, CaseResult, Means, StrategyMeans, by_case


def central(values: Iterable[float]) -> float:
    """The geometric mean. That of equal values is exactly that value, so that ties stay ties."""
    listed = list(values)
    least = min(listed)
    return least if least in (0, max(listed)) else geometric_mean(listed)


def means_of(results: tuple[CaseResult, ...], strategies: Sequence[str], seed_count: int) -> tuple[Means, ...]:
    """Those of all cases, and then those of each IP and batch that several models share."""
    cases = counted_cases(results, strategies, seed_count)
    settings: dict[tuple[str, int], list[ByStrategy]] = {}
    for case, own in cases.items():
        settings.setdefault((case.ip, case.batch), []).append(own)
    groups = [(None, None, list(cases.values()))] if cases else []
    shared = [(*setting, own) for setting, own in settings.items() if 1 < len(own) < len(cases)]
    return tuple(
        Means(ip=ip, batch=batch, cases=len(own), strategies=tuple(_strategy_means(name, own) for name in own[0]))
        for ip, batch, own in (*groups, *shared)
    )


def counted_cases(
    results: tuple[CaseResult, ...], strategies: Sequence[str], seed_count: int
) -> Mapping[Case, ByStrategy]:
    """Means compare only if they are over the same cases. A strategy that finished none is left out, not all cases."""
    finished = {
        case: {name: runs for name, runs in own.items() if sum(each.latency_ms > 0 for each in runs) == seed_count}
        for case, own in by_case(results).items()
    }
    names = [name for name in strategies if any(name in own for own in finished.values())]
    return {
        case: {name: own[name] for name in names} for case, own in finished.items() if own and len(own) == len(names)
    }


def _strategy_means(name: str, cases: Sequence[ByStrategy]) -> StrategyMeans:
    first = next(iter(cases[0]))
    speedups = [_latency_ms(case[first]) / _latency_ms(case[name]) for case in cases]
    judged = [_end_to_end_ms(case[first]) / _end_to_end_ms(case[name]) for case in cases]
    seeds_ms = [[each.latency_ms for each in case[name]] for case in cases]
    return StrategyMeans(
        strategy=name,
        latency_ms=central(_latency_ms(case[name]) for case in cases),
        end_to_end_ms=central(_end_to_end_ms(case[name]) for case in cases),
        bound_ratio=central(each.bound_ratio or 0.0 for case in cases for each in case[name]),
        speedup=central(speedups),
        speedup_range=(min(speedups), max(speedups)),
        end_to_end_speedup=central(judged),
        end_to_end_speedup_range=(min(judged), max(judged)),
        seed_spread=max(max(each) / min(each) for each in seeds_ms) if len(seeds_ms[0]) > 1 else None,
        wins=sum(math.isclose(_end_to_end_ms(case[name]), min(map(_end_to_end_ms, case.values()))) for case in cases),
    )


def _latency_ms(runs: Sequence[CaseResult]) -> float:
    return central(each.latency_ms for each in runs)


def _end_to_end_ms(runs: Sequence[CaseResult]) -> float:
    return central(each.judged_ms or 0.0 for each in runs)
