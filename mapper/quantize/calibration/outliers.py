"""Leaves out the few calibration executions whose values are far beyond all the others'."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mapper.io.data import Executions
from mapper.ir.network import Value
from mapper.progress import Progress
from mapper.quantize.calibration.holdout import without
from mapper.quantize.rounding import Reals

FEWEST_EXECUTIONS = 3
MOST_OUTLIER_SHARE = 0.1
"""More than this are taken for a kind of input that the model must handle."""
INPUT_GAP = 8.0
CHANNEL_GAP = 64.0
"""A channel has fewer values than the whole input, so chance opens wider gaps in it."""
MOST_CHANNELS = 1024
NAMES_SHOWN = 5


def without_outliers(data: Executions, inputs: Sequence[Value], progress: Progress) -> Executions:
    """One scale must cover every execution, so one wild value would round all the others to nothing."""
    floats = [place for place, each in enumerate(inputs) if np.dtype(each.dtype).kind == "f"]
    if len(data) < FEWEST_EXECUTIONS or not floats:
        return data
    peaks = [[_peaks(execution[place]) for place in floats] for execution in data]
    found: dict[int, str] = {}
    for place, by_execution in zip(floats, zip(*peaks, strict=True), strict=True):
        for index, peak, usual in _far_beyond(np.stack(by_execution)):
            where = repr(data.names[index]) if len(data.names) == len(data) else f"sample {index}"
            found.setdefault(index, f"{where} ({inputs[place].name!r} reaches {peak:.4g}, and {usual:.4g} elsewhere)")
    if not found or len(found) > _most_outliers(len(data)):
        return data
    listed = [found[index] for index in sorted(found)]
    more = f" and {len(listed) - NAMES_SHOWN} more" if len(listed) > NAMES_SHOWN else ""
    progress.warn(
        f"calibration leaves out {', '.join(listed[:NAMES_SHOWN])}{more}. Inputs that large will saturate. "
        f"If they are real, give enough of them to make over {MOST_OUTLIER_SHARE:.0%} of the data."
    )
    return without(data, found.keys())


def _peaks(values: NDArray[Any]) -> Reals:
    """The largest magnitude of all, then that of each channel: along the first and the last long axis."""
    sizes = np.atleast_1d(np.squeeze(np.abs(values)))
    axes = sorted(axis for axis in {0, sizes.ndim - 1} if sizes.shape[axis] <= MOST_CHANNELS)
    channels = (sizes.max(axis=tuple(set(range(sizes.ndim)) - {axis}), initial=0) for axis in axes)
    return np.concatenate([[sizes.max(initial=0)], *channels], dtype=np.float64)


def _far_beyond(peaks: Reals) -> Iterator[tuple[int, float, float]]:
    """Of peaks by execution: each execution above a wide gap, with its peak and the largest below the gap."""
    ordered = -np.sort(-peaks, axis=0)
    gaps = np.r_[INPUT_GAP, np.full(peaks.shape[1] - 1, CHANNEL_GAP)]
    # A feature that is mostly zero, or a mask, is rare rather than wild.
    is_dense = ordered[len(ordered) // 2] > 0
    for count in range(1, _most_outliers(len(peaks)) + 1):
        for column in np.flatnonzero(is_dense & (ordered[count - 1] > gaps * ordered[count])):
            usual = ordered[count, column]
            for index in np.flatnonzero(peaks[:, column] > usual):
                yield int(index), float(peaks[index, column]), float(usual)


def _most_outliers(executions: int) -> int:
    return max(1, int(executions * MOST_OUTLIER_SHARE))
