"""Fits a linear model of relative errors, with only those costs that its rows can fix."""

import math
from collections.abc import Collection
from typing import Final, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import lsq_linear

from mapper.tools.calibrate.constants import CONSTANTS

Floats = NDArray[np.float64]

MOST_RELATIVE_ERROR: Final = 0.3
"""A cost whose standard error is a larger share of it is not fixed."""
_LEAST_NOISE: Final = 0.05
"""No timing is taken to be more exact than this, however well the rows agree."""
_PRIOR_WIDTH: Final = 30
"""In typical costs. It only keeps the equations solvable."""

_TYPICAL: Final = np.array([constant.typical_cost for constant in CONSTANTS], float)
_LEAST: Final = np.array([constant.least_cost for constant in CONSTANTS], float)
_MOST: Final = np.array([constant.most_cost for constant in CONSTANTS], float)


class Linearised(NamedTuple):
    """Each row's relative error at `costs`, and how it grows with each cost."""

    costs: Floats
    errors: Floats
    slopes: Floats

    def only(self, rows: NDArray[np.bool_]) -> "Linearised":
        return Linearised(self.costs, self.errors[rows], self.slopes[rows])

    def errors_at(self, costs: Floats) -> Floats:
        return np.asarray(self.errors + self.slopes @ (costs - self.costs))


class Solution(NamedTuple):
    costs: Floats
    relative_errors: dict[int, float]
    """The standard error of each fitted cost, by its index."""

    @property
    def fitted(self) -> set[int]:
        return set(self.relative_errors)


def cost_scales(costs: Floats) -> Floats:
    return np.maximum(costs, _TYPICAL)


def solve(model: Linearised, start: Floats, wanted: Collection[int]) -> Solution:
    """The least certain of the `wanted` costs is left at its `start`, until all the others are fixed."""
    free = sorted(wanted) if len(model.errors) else []
    while free:
        solution = _solve_for(model, start, free)
        weakest = max(free, key=solution.relative_errors.__getitem__)
        if solution.relative_errors[weakest] <= MOST_RELATIVE_ERROR and len(free) <= len(model.errors):
            return solution
        free.remove(weakest)
    return Solution(start, {})


def _solve_for(model: Linearised, start: Floats, free: list[int]) -> Solution:
    typical = _TYPICAL[free]
    slopes = np.vstack([model.slopes[:, free] * typical, np.eye(len(free)) * _LEAST_NOISE / _PRIOR_WIDTH])
    wanted = np.concatenate([-model.errors_at(start), np.zeros(len(free))])
    bounds = ((_LEAST - start)[free] / typical, (_MOST - start)[free] / typical)
    costs = start.copy()
    costs[free] += lsq_linear(slopes, wanted, bounds, method="bvls").x * typical
    costs = costs.clip(_LEAST, _MOST)
    spare_rows = len(model.errors) - len(free)
    scatter = math.sqrt(np.square(model.errors_at(costs)).sum() / spare_rows) if spare_rows > 0 else 0.0
    deviations = max(scatter, _LEAST_NOISE) * np.sqrt(np.diag(np.linalg.inv(slopes.T @ slopes))) * typical
    return Solution(costs, dict(zip(free, (deviations / cost_scales(costs)[free]).tolist(), strict=True)))
