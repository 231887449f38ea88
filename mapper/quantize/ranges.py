"""Chooses the 8-bit type under which a set of tensors loses least."""

import itertools
from collections.abc import Sequence

import numpy as np

from mapper.quantize.rounding import Floats, byte_type, round_to, sqnr_db
from mapper.quantize.statistics import Statistics
from snapshot_format.numbers import INTEGER_RANGES, NumberType

FRACTIONS = (1.08, 1.17, 1.27, 1.4), tuple(0.92**power for power in range(1, 17))
"""The multiples of each end of the range that are tried: outwards, and inwards."""
CLIPPING_WEIGHT = 4.0
"""Clipping errors all pull one way, and hit the values that matter most; rounding errors average out."""
EXTREMES = 256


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
        self._power = sum(float(each.powers.mean()) for each in members)

    def error(self, number: NumberType, clipping_weight: float = 1.0) -> float:
        least, most = ((end - number.zero_point) * number.scale for end in INTEGER_RANGES[number.dtype])
        inside = np.clip(self._samples, least, most)
        rounding = (np.square(round_to(inside, number) - inside) * self._weights).sum()
        sampled = (np.square(self._samples - inside) * self._weights).sum()
        certain = (np.square(self._tails - np.clip(self._tails, least, most)) * self._tail_weights).sum()
        return float(rounding + clipping_weight * max(sampled, certain))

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
        return best


def _largest(seen: Floats, likely: Floats) -> Floats:
    """Each channel's own largest gives way to what it is likely to reach."""
    extremes = seen.copy()
    extremes[seen.argmax(axis=0), np.arange(len(likely))] = likely
    return np.sort(extremes, axis=None)[-EXTREMES:]


def _even(values: Floats, weight: float) -> Floats:
    return np.full(len(values), weight, np.float32)
