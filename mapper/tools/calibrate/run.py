"""Fits a device to timings, and then leaves each family of them out to see how well it predicts."""

import math
import statistics
from collections import Counter
from collections.abc import Collection, Sequence
from typing import Final, NamedTuple

import numpy as np
from msgspec.structs import replace

from mapper.errors import MapperError
from mapper.progress import Progress
from mapper.report.latency_range import LatencyRange, latency_range
from mapper.tools.calibrate.bench import Bench, costs_of
from mapper.tools.calibrate.constants import CONSTANTS, Constant, with_costs
from mapper.tools.calibrate.evidence import Witness, evidence_of
from mapper.tools.calibrate.least_squares import Floats, Linearised, Solution, cost_scales, most_likely, solve
from mapper.tools.calibrate.results import Calibration, ConstantResult, Errors, RowResult
from mapper.tools.calibrate.timings import BoardTiming
from snapshot_format.target import Device, Evidence, Leanings

_MOST_STEPS: Final = 5
_CHOOSING_STEPS: Final = 3
_PLAUSIBLE_RATIOS: Final = (0.05, 100)
"""Of a measured time to the simulated one. Beyond them it is in another unit."""
_POOR_ERROR: Final = 0.5
_SAME_MODEL_CORRELATION: Final = 0.5
"""What the simulator gets wrong about a network shows in all its rows, so they count for less than as many others."""
_NEAR_ERROR: Final = 0.05
"""A step that moves no time by more leaves the slopes as they are."""
_SETTLED_ERROR: Final = 0.01
"""A step that would move no time by more is lost in the differences between placements."""


class _Trial(NamedTuple):
    device: Device
    solution: Solution
    times_ms: list[float]
    model: Linearised


def calibrate(
    rows: Sequence[BoardTiming], start: Device, name: str, kept: Collection[Constant], bench: Bench, progress: Progress
) -> tuple[Device, Calibration]:
    fitter = _Fitter(rows, start, kept, bench, progress)
    first, best = fitter.fit()
    left_out_ms, leanings = fitter.leave_families_out(best)
    witnesses = [
        Witness(row.family, ms / row.npu_ms, own)
        for row, ms, own in zip(rows, left_out_ms, leanings, strict=True)
        if row.is_fitted
    ]
    profile = best.device.profile if name == start.name else replace(best.device.profile, name=name.lower())
    device = replace(best.device, name=name, profile=profile, evidence=evidence_of(witnesses, name, start.evidence))
    results = []
    for row, own, *times_ms in zip(rows, leanings, first.times_ms, best.times_ms, left_out_ms, strict=True):
        others = [each for each in witnesses if each.family != row.family]
        evidence = evidence_of(others, name, start.evidence) if others else Evidence()
        results.append(_row_result(row, times_ms, latency_range(times_ms[-1], own, replace(device, evidence=evidence))))
    fitted, ranges = [each for each in results if each.fitted], [each.left_out_range_ms for each in results]
    _warn_of_doubts(fitted, progress)
    return device, Calibration(
        device=name,
        base=start.name,
        constants=tuple(_constant_result(index, start, best, kept) for index in range(len(CONSTANTS))),
        rows=tuple(results),
        before=Errors.of(each.error_before for each in fitted),
        after=Errors.of(each.error_after for each in fitted),
        left_out=Errors.of(each.error_left_out for each in fitted),
        left_out_in_range=statistics.fmean(
            low <= row.npu_ms <= high for row, (low, high) in zip(rows, ranges, strict=True)
        ),
        median_range_ratio=statistics.median(high / low for low, high in ranges),
    )


class _Fitter:
    def __init__(
        self, rows: Sequence[BoardTiming], start: Device, kept: Collection[Constant], bench: Bench, progress: Progress
    ) -> None:
        self._rows, self._start, self._bench, self._progress = rows, start, bench, progress
        self._wanted = [index for index, constant in enumerate(CONSTANTS) if constant not in kept]
        self._fitted = np.array([row.is_fitted for row in rows])
        counts = Counter(row.model for row in rows if row.is_fitted)
        self._weights = np.array([1 / (1 + _SAME_MODEL_CORRELATION * (counts[row.model] - 1)) for row in rows])
        self._start_costs = costs_of(start)

    def fit(self) -> tuple[_Trial, _Trial]:
        """The trial of the start, and the best. Placements change with the constants, so each step places anew."""
        trials = [self._try(Solution(self._start_costs, {}), "Simulating the rows")]
        _refuse_other_units(self._rows, trials[0].times_ms)
        for step in range(_MOST_STEPS):
            # The last steps only refine the best fit so far, so that the choice of constants cannot swing to and fro.
            is_refining = step >= _CHOOSING_STEPS
            last = self._best(trials[1:]) if is_refining else trials[-1]
            model = last.model.only(self._fitted)
            solution = solve(model, self._start_costs, self._wanted, last.solution.fitted if is_refining else None)
            change = np.abs(model.errors_at(solution.costs) - model.errors).max()
            is_alike = solution.fitted == last.solution.fitted
            if step and change < _SETTLED_ERROR and is_alike:
                break
            slopes = last.model.slopes if change < _NEAR_ERROR and is_alike else None
            trial = self._try(solution, f"Fitting, step {step + 1} of at most {_MOST_STEPS}", slopes)
            # A new placement makes up for some of a dearer cost, which the slopes of one program cannot show.
            trials.append(trial._replace(model=trial.model.through(last.model)) if is_alike or not step else trial)
        return trials[0], self._best(trials[1:])

    def _best(self, trials: Sequence[_Trial]) -> _Trial:
        fits = [(each.model.only(self._fitted), each.solution._replace(costs=each.model.costs)) for each in trials]
        return trials[most_likely(fits, self._start_costs)]

    def leave_families_out(self, best: _Trial) -> tuple[list[float], list[Leanings]]:
        """Each row under constants that are fitted, on the best trial's slopes, to the other families."""
        times_ms, leanings = [], []
        for done, row in enumerate(self._rows):
            self._progress.step("Leaving each family out", done, len(self._rows))
            others = self._fitted & np.array([each.family != row.family for each in self._rows])
            device = best.device
            if (others != self._fitted).any():
                costs = solve(best.model.only(others), self._start_costs, self._wanted).costs
                device = with_costs(self._start, costs.tolist())
            prediction = self._bench.predict(row, device)
            times_ms.append(prediction.ms)
            leanings.append(prediction.leanings())
        return times_ms, leanings

    def _try(self, solution: Solution, label: str, slopes: Floats | None = None) -> _Trial:
        device, times_ms, own_slopes = with_costs(self._start, solution.costs.tolist()), [], []
        for done, row in enumerate(self._rows):
            self._progress.step(label, done, len(self._rows))
            prediction = self._bench.predict(row, device)
            times_ms.append(prediction.ms)
            own_slopes.append(
                prediction.slopes_ms(self._wanted if row.is_fitted and slopes is None else (), solution.fitted)
                / row.npu_ms
            )
        errors = np.array([ms / row.npu_ms - 1 for row, ms in zip(self._rows, times_ms, strict=True)])
        model = Linearised(costs_of(device), errors, np.array(own_slopes) if slopes is None else slopes, self._weights)
        return _Trial(device, solution, times_ms, model)


def _refuse_other_units(rows: Sequence[BoardTiming], times_ms: Sequence[float]) -> None:
    for row, ms in zip(rows, times_ms, strict=True):
        if not _PLAUSIBLE_RATIOS[0] <= row.npu_ms / ms <= _PLAUSIBLE_RATIOS[1]:
            raise MapperError(
                f"{row.model} on {row.target.ip} at batch {row.batch} is said to take {row.npu_ms:g} ms, and the "
                f"simulator gives {ms:.3g}. Give the NPU's time for the whole batch in milliseconds, or remove the row."
            )


def _warn_of_doubts(fitted: Sequence[RowResult], progress: Progress) -> None:
    for row in fitted:
        if abs(math.log1p(row.error_after)) > math.log1p(_POOR_ERROR):
            progress.warn(
                f"no constants meet {row.model} on {row.ip} at batch {row.batch}, which stays {row.error_after:+.0%} "
                "off. Check its time and strategy, or give it the use `check`."
            )
    if len({row.family for row in fitted}) == 1:
        progress.warn(
            "all rows are of one family, so leaving it out leaves nothing to fit, and ranges follow the error before "
            "the fit. Time another network to narrow them."
        )


def _row_result(row: BoardTiming, times_ms: Sequence[float], likely: LatencyRange) -> RowResult:
    before_ms, after_ms, left_out_ms = times_ms
    return RowResult(
        model=row.model,
        ip=row.target.ip,
        batch=row.batch,
        strategy=row.strategy,
        family=row.family,
        fitted=row.is_fitted,
        measured_ms=row.npu_ms,
        before_ms=before_ms,
        after_ms=after_ms,
        left_out_ms=left_out_ms,
        left_out_range_ms=(likely.low_ms, likely.high_ms),
        error_before=before_ms / row.npu_ms - 1,
        error_after=after_ms / row.npu_ms - 1,
        error_left_out=left_out_ms / row.npu_ms - 1,
    )


def _constant_result(index: int, start: Device, best: _Trial, kept: Collection[Constant]) -> ConstantResult:
    constant = CONSTANTS[index]
    before, after = constant.value(start), constant.value(best.device)
    if (relative_error := best.solution.relative_errors.get(index)) is None:
        return ConstantResult(constant.key, before, after, "kept" if constant in kept else "not_fixed", None)
    scale = after if constant.is_efficiency else float(cost_scales(best.solution.costs)[index])
    return ConstantResult(constant.key, before, after, "fitted", relative_error * scale)
