"""Chooses the 8-bit type under which a set of tensors loses least."""

import itertools
import math
from collections.abc import Sequence

import numpy as np

from mapper.quantize.calibration.statistics import Statistics, deviation
from mapper.quantize.rounding import Floats, byte_type, round_to, sqnr_db
from snapshot_format.numbers import INTEGER_RANGES, NumberType

FRACTIONS = tuple(1.08**power for power in range(1, 11)), tuple(0.92**power for power in range(1, 17))
"""The multiples of each end of the range that are tried: outwards, and inwards."""
CLIPPING_WEIGHT = 4.0
"""Clipping errors all pull one way, and hit the values that matter most; rounding errors average out."""
EXTREMES = 256


class _Tail:
    """Beyond the largest value seen. As much data again holds one value there, at an exponential distance.

    That counts only in a small tensor, where few values have been seen and one of them is much of the signal.
    """

    def __init__(self, maxima: Floats) -> None:
        self._largest, self._distance = float(maxima.max()), deviation(maxima.max(axis=1))

    def error(self, limit: float) -> float:
        if self._distance <= 0 or self._largest <= 0:
            return 0.0
        return 2 * self._distance**2 * math.exp(min(0.0, self._largest - limit) / self._distance)


class Distribution:
    """The values of some tensors, as weighted samples and the extremes that the samples miss."""

    def __init__(self, members: Sequence[Statistics]) -> None:
        self.low = min(each.low for each in members)
        self.high = max(each.high for each in members)
        self._samples = np.concatenate([each.samples for each in members])
        self._weights = np.concatenate([_even(each.samples, 1 / len(each.samples)) for each in members])
        tails = [
            np.concatenate([_largest(each.highs, each.likely_highs), -_largest(-each.lows, -each.likely_lows)])
            for each in members
        ]
        self._tails = np.concatenate(tails)
        self._tail_weights = np.concatenate(
            [_even(tail, 1 / each.count) for tail, each in zip(tails, members, strict=True)]
        )
        self._beyond = [(each.count, _Tail(each.highs), _Tail(-each.lows)) for each in members]
        self._power = sum(float(each.powers.mean()) for each in members)

    def error(self, number: NumberType, clipping_weight: float = 1.0) -> float:
        least, most = ((end - number.zero_point) * number.scale for end in INTEGER_RANGES[number.dtype])
        inside = np.clip(self._samples, least, most)
        rounding = (np.square(round_to(inside, number) - inside) * self._weights).sum()
        sampled = (np.square(self._samples - inside) * self._weights).sum()
        certain = (np.square(self._tails - np.clip(self._tails, least, most)) * self._tail_weights).sum()
        unseen = sum((top.error(most) + bottom.error(-least)) / count for count, top, bottom in self._beyond)
        return float(rounding + clipping_weight * max(sampled, certain) + unseen)

    def sqnr_db(self, number: NumberType) -> float:
        return sqnr_db(self._power, self.error(number))

    def best_type(self, power_of_two: bool) -> NumberType:
        """Moves the top of the range and then the bottom, for as long as the error falls."""
        best = byte_type(self.low, self.high, power_of_two)
        least_error = self.error(best, CLIPPING_WEIGHT)
        if power_of_two:
            halved = [byte_type(self.low / each, self.high / each, power_of_two) for each in (1, 2, 4)]
            return min(halved, key=lambda number: self.error(number, CLIPPING_WEIGHT))
        ends = [self.low, self.high]
        for side, fractions in itertools.product((1, 0), FRACTIONS):
            tried, whole = list(ends), (self.low, self.high)[side]
            for fraction in fractions if whole * (side - 0.5) > 0 else ():
                tried[side] = whole * fraction
                number = byte_type(tried[0], tried[1], power_of_two)
                error = self.error(number, CLIPPING_WEIGHT)
                if error < least_error:
                    best, least_error, ends = number, error, list(tried)
                elif error > 1.5 * least_error:
                    break
        # 255 steps of 1/255 are not quite 1, and a mask's (1 - m) * -1e9 would show it.
        exact = byte_type(self.low, self.high, power_of_two=True)
        holds_all = np.array_equal(round_to(self._samples, exact), self._samples)
        return exact if holds_all and self.error(exact, CLIPPING_WEIGHT) <= least_error else best


def _largest(seen: Floats, likely: Floats) -> Floats:
    """Each channel's own largest gives way to what it is likely to reach."""
    extremes = seen.copy()
    extremes[seen.argmax(axis=0), np.arange(len(likely))] = likely
    return np.sort(extremes, axis=None)[-EXTREMES:]


def _even(values: Floats, weight: float) -> Floats:
    return np.full(len(values), weight, np.float32)
