"""The ratio of signal to noise, as the compile and `verify` both measure it."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from mapper.quantize.rounding import Reals, sqnr_db

LIMIT_DB = 200.0
FLOOR_DB = 20.0
"""An output under this is wrong: its error is over a tenth of its size."""
HUGE = 1e100
SILENT_POWER = 1e-4
"""A detector that finds nothing gives an output with less than this mean square, whose SQNR says nothing."""
LEAST_MASK = 256.0
MASK_GAP = 32.0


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


def unmasked(expected: NDArray[Any]) -> NDArray[np.bool_] | None:
    """Which elements lie under a wide gap below some huge ones, as logits do beside a mask of -1e4.

    None without such a gap. The mask would hide any error in the others from one ratio over the whole.
    """
    if expected.dtype.kind != "f" or not (huge := (sizes := np.abs(expected)) >= LEAST_MASK).any():
        return None
    return ~huge if sizes[huge].min() > MASK_GAP * np.nanmax(sizes[~huge], initial=0) else None


def both_energies(found: NDArray[Any], expected: NDArray[Any]) -> Reals:
    """The signal and the noise: of the whole, then of what is not masked. Another shape is all noise."""
    if found.shape != expected.shape:
        signal = signal_and_noise(expected, expected)[0]
        return np.array([(signal, max(signal, signal_and_noise(found, found)[0]) or 1.0)] * 2)
    whole, kept = signal_and_noise(found, expected), unmasked(expected)
    return np.array([whole, whole if kept is None else signal_and_noise(found[kept], expected[kept])])
