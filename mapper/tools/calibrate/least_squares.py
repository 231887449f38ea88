"""Fits a linear model of relative errors, with only those costs that its rows can fix."""

import math
from collections.abc import Collection, Sequence
from itertools import combinations
from typing import Final, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import lsq_linear

from mapper.tools.calibrate.constants import CONSTANTS

Floats = NDArray[np.float64]

_MOST_RELATIVE_ERROR: Final = 0.3
"""A cost whose standard error is a larger share of it is loose."""
_LOOSE_PENALTY: Final = 5
"""A loose cost moves only if the rows, with it left alone, would be off by two deviations more."""
_LEAST_NOISE: Final = 0.05
"""No timing is taken to be more exact than this, however well the rows agree."""
_LEAST_RATIO: Final = 1e-6
_FREE_WIDTH: Final = 100.0
_LEFT_ALONE_WIDTH: Final = 0.3
"""The shares of a cost by which it is doubted before any row is seen."""

_TYPICAL: Final = np.array([constant.typical_cost for constant in CONSTANTS], float)
_LIKELY_CHANGES: Final = np.array([constant.likely_change for constant in CONSTANTS], float)
_LEAST: Final = np.array([constant.least_cost for constant in CONSTANTS], float)
_MOST: Final = np.array([constant.most_cost for constant in CONSTANTS], float)


class Linearised(NamedTuple):
    """Each row's relative error at `costs`, and how it grows with each cost."""

    costs: Floats
    errors: Floats
    slopes: Floats
    weights: Floats
    """Of the errors' squares."""

    def only(self, rows: NDArray[np.bool_]) -> "Linearised":
        return Linearised(self.costs, self.errors[rows], self.slopes[rows], self.weights[rows])

    def errors_at(self, costs: Floats) -> Floats:
        return np.asarray(self.errors + self.slopes @ (costs - self.costs))

    def squares_at(self, costs: Floats) -> float:
        """Of the ratios' logarithms, so that ten times too fast is as wrong as ten times too slow."""
        return float(self.weights @ np.square(np.log(np.maximum(1 + self.errors_at(costs), _LEAST_RATIO))))

    def through(self, earlier: "Linearised") -> "Linearised":
        """With the least change of its slopes that makes it right at the `earlier` costs too."""
        step, scales = earlier.costs - self.costs, cost_scales(self.costs)
        if not step.any():
            return self
        direction = step / np.square(scales) / np.square(step / scales).sum()
        return self._replace(slopes=self.slopes + np.outer(earlier.errors - self.errors_at(earlier.costs), direction))


class Solution(NamedTuple):
    costs: Floats
    relative_errors: dict[int, float]
    """The standard error of each fitted cost, by its index."""

    @property
    def fitted(self) -> set[int]:
        return set(self.relative_errors)


def cost_scales(costs: Floats) -> Floats:
    return np.asarray(np.maximum(costs, _TYPICAL))


def solve(model: Linearised, start: Floats, wanted: Collection[int], chosen: Collection[int] | None = None) -> Solution:
    """Fits the `chosen` costs, or else the `wanted` ones that explain the rows best. The rest keep their `start`."""
    if chosen:
        return _solve_for(model, start, sorted(chosen), wanted)
    sizes = range(1, min(len(wanted), len(model.errors)) + 1)
    solutions = [_solve_for(model, start, list(free), wanted) for size in sizes for free in combinations(wanted, size)]
    solutions.append(Solution(start, {}))
    return solutions[most_likely([(model, solution) for solution in solutions], start)]


def most_likely(fits: Sequence[tuple[Linearised, Solution]], start: Floats) -> int:
    """The index of the one that is least wrong, least loose and least surprising."""
    squares = [model.squares_at(solution.costs) for model, solution in fits]
    variance = max(min(squares) / max(len(fits[0][0].errors) - 1, 1), _LEAST_NOISE**2)

    def misfit(index: int) -> float:
        """Each fixed cost counts in its favour, so that one which is right as it stands is confirmed."""
        solution = fits[index][1]
        # Student's form, under which the rows can still show that a board is far from any other.
        surprise = float(3 * np.log1p(np.square((solution.costs - start) / _LIKELY_CHANGES) / 2).sum())
        loose = sum(error > _MOST_RELATIVE_ERROR for error in solution.relative_errors.values())
        return squares[index] / variance + surprise + _LOOSE_PENALTY * loose - len(solution.fitted)

    return min(range(len(fits)), key=misfit)


def _solve_for(model: Linearised, start: Floats, free: list[int], wanted: Collection[int]) -> Solution:
    typical = _TYPICAL[free]
    bounds = ((_LEAST - start)[free] / typical, (_MOST - start)[free] / typical)
    costs = start.copy()
    roots = np.sqrt(model.weights)
    weighted = model.slopes * roots[:, None]
    costs[free] += lsq_linear(weighted[:, free] * typical, -model.errors_at(start) * roots, bounds, "bvls").x * typical
    costs = costs.clip(_LEAST, _MOST)
    spare_rows = len(model.errors) - len(free)
    scatter = math.sqrt(model.squares_at(costs) / spare_rows) if spare_rows > 0 else 0.0
    # A cost that is left alone may be off too, and then the fitted ones make up for it.
    doubtful = [*free, *(index for index in wanted if index not in free)]
    widths = np.array([_FREE_WIDTH if index in free else _LEFT_ALONE_WIDTH for index in doubtful])
    slopes = (weighted * cost_scales(costs))[:, doubtful] / max(scatter, _LEAST_NOISE)
    variances = np.diag(np.linalg.inv(slopes.T @ slopes + np.diag(widths**-2.0)))
    return Solution(costs, dict(zip(free, np.sqrt(variances).tolist(), strict=False)))
