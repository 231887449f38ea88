"""Exact algebra on a tensor and its statistics over some axes, to prove what a region of layers computes.

A value is a polynomial in a few symbols, with constant arrays as coefficients. Each rule is an identity over the
real numbers. Where none applies, the operation raises UnprovedError.
"""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Final

import numpy as np
from numpy.typing import ArrayLike

from snapshot_format.expression import Reals

_ROUNDING: Final = 2.0**-22
"""Coefficients this close are one number, rounded to float32 in different ways, as 1 / 24 times 24 is 1."""
_MAX_TERMS: Final = 16
_MAX_POWER: Final = 4


class UnprovedError(Exception):
    """No identity covers the operation."""


@dataclass(frozen=True)
class Source:
    """The tensor."""


@dataclass(frozen=True)
class Exp:
    of: "Polynomial"


@dataclass(frozen=True)
class Abs:
    of: "Polynomial"


@dataclass(frozen=True)
class Mean:
    of: "Product"


@dataclass(frozen=True)
class Statistic:
    """Any other function whose result is the same all along the axes. Nothing more is known of it."""

    function: str
    operands: tuple["Polynomial", ...]


@dataclass(frozen=True)
class Variance:
    """`max(v + epsilon, floor)`, where v is the source's variance, or its mean square if not `centred`."""

    centred: bool
    epsilon: float = 0.0
    floor: float = 0.0


Symbol = Source | Exp | Abs | Mean | Statistic | Variance
Product = frozenset[tuple[Symbol, float]]
"""Distinct symbols, each with its power. Only a symbol that is never negative has a negative or fractional one."""


def product(*factors: tuple[Symbol, float]) -> Product:
    powers: dict[Symbol, float] = {}
    for symbol, power in factors:
        powers[symbol] = powers.get(symbol, 0) + power
    return frozenset((symbol, power) for symbol, power in powers.items() if power)


ONE: Final = product()
SOURCE: Final = product((Source(), 1))
MEAN: Final = product((Mean(SOURCE), 1))
_MEAN_SQUARE: Final = product((Mean(product((Source(), 2))), 1))
_SQUARED_MEAN: Final = product((Mean(SOURCE), 2))


@dataclass(frozen=True, eq=False)
class Polynomial:
    terms: Mapping[Product, Reals]
    """Each coefficient has three axes, is finite, and is not all zeros."""

    @cached_property
    def _key(self) -> frozenset[object]:
        return frozenset((factors, each.shape, each.tobytes()) for factors, each in self.terms.items())

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Polynomial) and self._key == other._key

    def __hash__(self) -> int:
        return hash(self._key)

    def __add__(self, other: "Polynomial") -> "Polynomial":
        return sum_of([*self.terms.items(), *other.terms.items()])

    def __neg__(self) -> "Polynomial":
        return self * constant(-1)

    def __sub__(self, other: "Polynomial") -> "Polynomial":
        return self + -other

    def __mul__(self, other: "Polynomial") -> "Polynomial":
        return sum_of(
            (product(*first, *second), left * right)
            for first, left in self.terms.items()
            for second, right in other.terms.items()
        )

    def __truediv__(self, other: "Polynomial") -> "Polynomial":
        return self * other**-1

    def __pow__(self, power: float) -> "Polynomial":
        if power in range(1, _MAX_POWER + 1):
            return math.prod([self] * (int(power) - 1), start=self)
        factors, coefficient = only_term(self if _is_signed_by_coefficient(self) else _as_variance(self))
        return sum_of([(product(*((symbol, each * power) for symbol, each in factors)), coefficient**power)])

    def coefficient(self, factors: Product) -> Reals:
        return self.terms.get(factors, np.zeros((1, 1, 1)))

    def without(self, *products: Product) -> "Polynomial":
        return Polynomial({factors: each for factors, each in self.terms.items() if factors not in products})


def sum_of(terms: Iterable[tuple[Product, Reals]]) -> Polynomial:
    totals: dict[Product, Reals] = {}
    for factors, coefficient in terms:
        totals[factors] = totals.get(factors, 0.0) + coefficient
    if len(totals) > _MAX_TERMS or not all(np.isfinite(each).all() for each in totals.values()):
        raise UnprovedError
    result = Polynomial({factors: each for factors, each in totals.items() if each.any()})
    return _without_even_abs(result)


def constant(values: ArrayLike) -> Polynomial:
    return sum_of([(ONE, np.array(values, np.float64, ndmin=3))])


def of_symbol(symbol: Symbol) -> Polynomial:
    return Polynomial({product((symbol, 1)): np.ones((1, 1, 1))})


def only_term(value: Polynomial) -> tuple[Product, Reals]:
    if len(value.terms) != 1:
        raise UnprovedError
    return next(iter(value.terms.items()))


def number(value: Polynomial) -> float:
    """The one number that the value always is."""
    if value.without(ONE).terms:
        raise UnprovedError
    return _uniform(value.coefficient(ONE))


def are_equal(first: Reals | float, second: Reals | float) -> bool:
    return bool(np.allclose(first, second, rtol=_ROUNDING, atol=0))


def is_statistic(value: Polynomial, axes: tuple[int, ...]) -> bool:
    """Whether it is the same all along the axes."""
    return not any(_varying(factors) or np.ptp(each, axes).any() for factors, each in value.terms.items())


def _varying(factors: Product) -> Product:
    return frozenset(each for each in factors if not isinstance(each[0], Mean | Statistic | Variance))


def mean(value: Polynomial, axes: tuple[int, ...]) -> Polynomial:
    terms = []
    for factors, coefficient in value.terms.items():
        varying = _varying(factors)
        if varying and np.ptp(coefficient, axes).any():
            raise UnprovedError
        averaged = product(*(factors - varying), (Mean(varying), 1)) if varying else factors
        terms.append((averaged, coefficient.mean(axes, keepdims=True)))
    return sum_of(terms)


def at_least(value: Polynomial, least: float) -> Polynomial:
    """The maximum of a number and a positive power of a Variance."""
    factors, scale = only_term(_as_variance(value))
    ((variance, power),) = factors
    assert isinstance(variance, Variance)
    if power <= 0 or (scale <= 0).any():
        raise UnprovedError
    floor = max(variance.floor, _uniform((max(least, 0) / scale) ** (1 / power)))
    return sum_of([(product((replace(variance, floor=floor if floor > variance.epsilon else 0.0), power)), scale)])


def _uniform(values: Reals) -> float:
    if not np.isfinite(values).all() or np.ptp(values):
        raise UnprovedError
    return float(values.flat[0])


def _is_never_negative(symbol: Symbol) -> bool:
    if isinstance(symbol, Mean):
        return all(isinstance(each, Exp) for each, _ in symbol.of)
    return isinstance(symbol, Exp | Variance)


def _is_signed_by_coefficient(value: Polynomial) -> bool:
    """One term of symbols that are never negative, so that any power of it is the product of their powers."""
    return len(value.terms) == 1 and all(_is_never_negative(symbol) for symbol, _ in only_term(value)[0])


def _as_variance(value: Polynomial) -> Polynomial:
    """The same value as a multiple of a power of one Variance."""
    rest, added = value.without(ONE), value.coefficient(ONE)
    if _MEAN_SQUARE in rest.terms and not rest.without(_MEAN_SQUARE, _SQUARED_MEAN).terms:
        scale, centred = rest.terms[_MEAN_SQUARE], _SQUARED_MEAN in rest.terms
        if centred and not are_equal(-rest.terms[_SQUARED_MEAN], scale):
            raise UnprovedError
        rest = of_symbol(Variance(centred)) * constant(scale)
    factors, scale = only_term(rest)
    match list(factors):
        case [(Variance(), _)] if not added.any():
            return rest
        case [(Variance(centred, epsilon, floor), 1)] if (shift := _uniform(added / scale)) > 0:
            return of_symbol(Variance(centred, epsilon + shift, floor and floor + shift)) * constant(scale)
    raise UnprovedError


def _without_even_abs(value: Polynomial) -> Polynomial:
    for factors, coefficient in value.terms.items():
        for symbol, power in factors:
            if isinstance(symbol, Abs) and power % 2 == 0:
                others = Polynomial({factors - {(symbol, power)}: coefficient})
                return value.without(factors) + others * symbol.of**power
    return value
