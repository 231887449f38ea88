"""Fits the host's costs to timings. Every time is linear in them, so each row is a matrix, and nothing is placed."""

from collections.abc import Collection, Sequence
from typing import Final, NamedTuple

import numpy as np
from msgspec.structs import replace
from scipy.optimize import least_squares

from mapper.errors import MapperError
from mapper.ir.network import Network
from mapper.options import Options
from mapper.progress import Progress
from mapper.tools.calibrate.constants import HOST_COSTS
from mapper.tools.calibrate.host_timings import FIGURES, HostTiming
from mapper.tools.calibrate.least_squares import Floats
from mapper.tools.calibrate.results import ConstantResult, HostCalibration, HostRowResult
from mapper.tools.prepared_model import unplaced_host_time
from snapshot_format.summary import HostTime
from snapshot_format.target import Host

_NOISE: Final = 0.05
"""Of a timing."""
_LEAST_SHARE: Final = 0.02
"""Of a row's longest time. Its shorter parts are known no better than a part of that length."""
_LIKELY_CHANGE: Final = 1.0
"""Of a cost's logarithm. It shares a change among costs that the rows show only as a sum."""
_UNSEEN: Final = 0.9
"""A cost is left alone if the rows leave this share of that doubt."""
_LEAST_ERROR_FACTOR: Final = 1.3
"""Tensors of other shapes use the caches differently, however well the rows agree."""
_PLAUSIBLE_RATIOS: Final = (0.01, 100)
_POOR_RATIO: Final = 1.5
_MOST_COST: Final = 1e6
_EXCHANGE_COSTS: Final = ("call_us", "quantize_value_ns", "reorder_value_ns", "copy_in_byte_ns", "copy_out_byte_ns")


class _Row(NamedTuple):
    timing: HostTiming
    amounts: Floats
    """For each of its figures, the ms that a unit of each cost adds."""
    measured_ms: Floats

    def errors(self, costs: Floats) -> Floats:
        floor_ms = _LEAST_SHARE * self.measured_ms.max()
        return np.asarray(np.log((self.amounts @ costs + floor_ms) / (self.measured_ms + floor_ms)))

    def headline_ms(self, costs: Floats) -> tuple[float, float]:
        """Its longest time, as measured and as estimated."""
        longest = self.measured_ms.argmax()
        return float(self.measured_ms[longest]), float(self.amounts[longest] @ costs)

    def ratio(self, costs: Floats) -> float:
        measured_ms, ms = self.headline_ms(costs)
        return max(ms / measured_ms, measured_ms / ms)


def calibrate_host(
    timings: Sequence[HostTiming], networks: Sequence[Network], start: Host, kept: Collection[str], progress: Progress
) -> tuple[Host, HostCalibration]:
    before = np.array([getattr(start, name) for name in HOST_COSTS], float)
    rows = [_row(timing, network, before) for timing, network in zip(timings, networks, strict=True)]
    fitted = [row for row in rows if row.timing.is_fitted]
    wanted = [index for index, name in enumerate(HOST_COSTS) if name not in kept and before[index]]
    after, errors = _fit(fitted, before, wanted)
    left_out = {
        family: _fit([row for row in fitted if row.timing.family != family], before, wanted)[0]
        for family in dict.fromkeys(row.timing.family for row in rows)
    }
    for row in fitted:
        if row.ratio(after) > _POOR_RATIO:
            measured_ms, ms = row.headline_ms(after)
            progress.warn(
                f"no costs of the host meet {_label(row.timing)}: it took {measured_ms:g} ms, and they give {ms:.3g}. "
                "Check its exchange and first_cpu_nodes, or give it the use `check`."
            )
    host = replace(start, **dict(zip(HOST_COSTS, after.tolist(), strict=True)))
    if fitted:
        factor = max(_LEAST_ERROR_FACTOR, *(row.ratio(left_out[row.timing.family]) for row in fitted))
        if not {HOST_COSTS.index(name) for name in _EXCHANGE_COSTS} <= errors.keys():
            factor = max(factor, start.error_factor)
        name = start.name if start.name != Host().name else "custom host"
        host = replace(host, name=name, timings=len(fitted), error_factor=round(min(factor, 1000), 2))
    constants = (
        ConstantResult(
            f"host.{name}",
            float(before[index]),
            float(after[index]),
            "fitted" if index in errors else "kept" if name in kept else "not_fixed",
            errors[index] * float(after[index]) if index in errors else None,
        )
        for index, name in enumerate(HOST_COSTS)
    )
    results = (_result(row, before, after, left_out[row.timing.family]) for row in rows)
    return host, HostCalibration(tuple(constants), tuple(results), host.error_factor)


def _row(timing: HostTiming, network: Network, start: Floats) -> _Row:
    def time_at_one(cost: str) -> HostTime:
        host = replace(Host(), **dict.fromkeys(HOST_COSTS, 0.0) | {cost: 1.0})
        return unplaced_host_time(network, Options(), host, timing.batch, timing.exchange)

    times = list(map(time_at_one, HOST_COSTS))
    amounts = np.array([[getattr(time, FIGURES[column]) for time in times] for column in timing.measured_ms])
    row = _Row(timing, amounts, np.array(list(timing.measured_ms.values())))
    for (column, ms), own in zip(timing.measured_ms.items(), amounts, strict=True):
        if not own.any() and ms > _NOISE * row.measured_ms.max():
            raise MapperError(
                f"{_label(timing)} is said to spend {ms:g} ms on {column}, and mapper finds no such work. "
                "Correct its exchange or first_cpu_nodes, or leave that cell empty."
            )
    measured_ms, ms = row.headline_ms(start)
    if not _PLAUSIBLE_RATIOS[0] * ms <= measured_ms <= _PLAUSIBLE_RATIOS[1] * ms:
        raise MapperError(
            f"the host is said to take {measured_ms:g} ms for {_label(timing)}, and the estimate is {ms:.3g}. "
            "Give its time for the whole batch in milliseconds, or remove the row."
        )
    return row


def _fit(rows: Sequence[_Row], start: Floats, free: list[int]) -> tuple[Floats, dict[int, float]]:
    """The costs, and the relative standard error of each that the rows bear on."""
    if not (rows and free):
        return start, {}

    def costs_at(logarithms: Floats) -> Floats:
        costs = start.copy()
        costs[free] *= np.exp(logarithms)
        return costs

    def residuals(logarithms: Floats) -> Floats:
        errors = (row.errors(costs_at(logarithms)) / _NOISE for row in rows)
        return np.concatenate([*errors, logarithms / _LIKELY_CHANGE])

    solution = least_squares(residuals, np.zeros(len(free)))
    errors = dict(zip(free, np.sqrt(np.diag(np.linalg.inv(solution.jac.T @ solution.jac))).tolist(), strict=True))
    seen = [index for index in free if errors[index] < _UNSEEN * _LIKELY_CHANGE]
    if seen != free:
        return _fit(rows, start, seen)
    costs = costs_at(solution.x)
    costs[free] = [float(f"{min(cost, _MOST_COST):.3g}") for cost in costs[free]]
    return costs, errors


def _result(row: _Row, before: Floats, after: Floats, left_out: Floats) -> HostRowResult:
    timing, measured_ms = row.timing, row.headline_ms(after)[0]
    before_ms, after_ms, left_out_ms = (row.headline_ms(costs)[1] for costs in (before, after, left_out))
    return HostRowResult(
        model=timing.model,
        batch=timing.batch,
        exchange=timing.exchange,
        family=timing.family,
        fitted=timing.is_fitted,
        measured_ms=measured_ms,
        after_ms=after_ms,
        error_before=before_ms / measured_ms - 1,
        error_after=after_ms / measured_ms - 1,
        error_left_out=left_out_ms / measured_ms - 1,
    )


def _label(timing: HostTiming) -> str:
    return f"{timing.model} at batch {timing.batch} with {timing.exchange} tensors"
