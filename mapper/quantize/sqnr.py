"""The ratio of signal to noise, as the compile and `verify` both measure it."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from mapper.quantize.rounding import Reals, sqnr_db

LIMIT_DB = 200.0
FLOOR_DB = 20.0
"""An output under this is wrong: its error is over a tenth of its size."""
HUGE = 1e100


def limited_sqnr_db(signal: float, noise: float) -> float:
    return round(max(-LIMIT_DB, min(LIMIT_DB, sqnr_db(signal, noise))), 2)


def comparable(found: NDArray[Any], expected: NDArray[Any]) -> tuple[Reals, Reals]:
    """As finite numbers: a NaN or infinity that both have counts as nothing, and any other as a huge error."""
    if expected.dtype.kind in "OUS":
        return np.asarray(found == expected, dtype=np.float64), np.ones(expected.shape)
    found, expected = found.astype(np.float64), expected.astype(np.float64)
    finite = np.isfinite(found) & np.isfinite(expected)
    if finite.all():
        return found, expected
    alike = (found == expected) | (np.isnan(found) & np.isnan(expected))
    return np.where(finite, found, np.where(alike, 0, HUGE)), np.where(finite, expected, 0)


def signal_and_noise(found: NDArray[Any], expected: NDArray[Any]) -> tuple[float, float]:
    ours, theirs = comparable(found, expected)
    return float(np.square(theirs).sum()), float(np.square(ours - theirs).sum())
