"""Sums, over a stream of executions, how far one output is from its reference."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mapper.quantize.rounding import Reals
from mapper.quantize.sqnr import FLOOR_DB, both_energies, comparable, limited_sqnr_db
from mapper.tools.verify.report import ChannelAccuracy, OutputAccuracy

LONG_AXIS_RATIO = 8
LEAST_EQUAL_SHARE = 0.9
"""Labels have no size, so the default floor also passes integers that are this often equal."""


def channel_axis(shape: tuple[int, ...] | None, channels_last: bool = False) -> int | None:
    """Axis 1 of an image, or of a list whose last axis is far longer, as a detector's; else the last."""
    if not shape:
        return None
    if len(shape) == 3 and shape[2] > LONG_AXIS_RATIO * shape[1] > LONG_AXIS_RATIO:
        return 1
    return 1 if len(shape) > 3 and not channels_last else len(shape) - 1


class OutputMeter:
    def __init__(self, name: str, axis: int | None) -> None:
        self._name, self._axis = name, axis
        self._signals = self._noises = np.zeros(1)
        self._unmasked = np.zeros(2)
        self._product = self._found_energy = 0.0
        self._agreeing = self._positions = self._shape_mismatches = self._equal = self._integers = 0

    def add(self, found: NDArray[Any], expected: NDArray[Any]) -> None:
        if found.shape != expected.shape:
            self._shape_mismatches += 1
            if not expected.size:
                found, expected = np.ones(1), np.zeros(1)
            else:
                found = np.zeros_like(expected)
        if not expected.size:
            return
        self._unmasked += both_energies(found, expected)[1]
        if expected.dtype.kind in "iub":
            self._integers += int(((found != 0) | (expected != 0)).sum())
            self._equal += int(((found == expected) & (expected != 0)).sum())
        found, expected = (self._by_channel(each) for each in comparable(found, expected))
        self._signals = self._signals + np.square(expected).sum(axis=1)
        self._noises = self._noises + np.square(found - expected).sum(axis=1)
        self._product += float((found * expected).sum())
        self._found_energy += float(np.square(found).sum())
        chosen = np.take_along_axis(expected, found.argmax(axis=0)[None], axis=0)
        self._agreeing += int((chosen == expected.max(axis=0)).sum())
        self._positions += expected.shape[1]

    def result(self, min_sqnr_db: float | None = None) -> OutputAccuracy:
        """None is the default floor."""
        signal, noise = float(self._signals.sum()), float(self._noises.sum())
        lengths = math.sqrt(signal) * math.sqrt(self._found_energy)
        cosine = self._product / lengths if lengths else float(noise == 0)
        top1 = worst = None
        if self._axis is not None and len(self._signals) > 1:
            top1 = self._agreeing / self._positions
            ratios = [limited_sqnr_db(*pair) for pair in zip(self._signals, self._noises, strict=True)]
            worst = ChannelAccuracy(self._axis, ratios.index(min(ratios)), min(ratios))
        sqnr = limited_sqnr_db(signal, noise)
        equal = self._equal / self._integers if self._integers else None
        unmasked = limited_sqnr_db(*self._unmasked) if self._unmasked[0] else sqnr
        by_default = min(sqnr, unmasked) >= FLOOR_DB or (equal or 0) >= LEAST_EQUAL_SHARE
        passed = (by_default if min_sqnr_db is None else sqnr >= min_sqnr_db) if signal or noise else None
        mismatches = self._shape_mismatches
        return OutputAccuracy(self._name, sqnr, round(cosine, 6), top1, worst, mismatches, unmasked, equal, passed)

    def _by_channel(self, values: Reals) -> Reals:
        if self._axis is None:
            return values.reshape(1, -1)
        return np.moveaxis(values, self._axis, 0).reshape(values.shape[self._axis], -1)
