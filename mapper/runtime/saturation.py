"""Notices inputs that lie far outside the range of their codes."""

from typing import Final

import numpy as np

from mapper.progress import Progress
from mapper.target.arithmetic import Array
from snapshot_format.manifest import NpuPort
from snapshot_format.numbers import INTEGER_RANGES

_MOST_LOST_POWER: Final = 0.01
"""20 dB. Ordinary data passes its calibrated range a little."""


class SaturationWarning:
    """Given once."""

    def __init__(self, network: str, progress: Progress) -> None:
        self._network, self._progress = network, progress
        self._was_given = False

    def check(self, values: Array, port: NpuPort) -> None:
        if not self._was_given and saturates(values, port):
            self._was_given = True
            low, high = _range(port)
            self._progress.warn(
                f"{self._network}: {port.value!r} saturates. Its values go from {values.min():.3g} to "
                f"{values.max():.3g}, and its codes hold {low:.3g} to {high:.3g}. Scale the inputs as the model "
                "expects, or compile with calibration data like them."
            )


def saturates(values: Array, port: NpuPort) -> bool:
    if port.holds_codes or not port.type.is_integer:
        return False
    low, high = _range(port)
    if low <= float(values.min()) and float(values.max()) <= high:
        return False
    reals = values.astype(np.float64)
    with np.errstate(all="ignore"):
        return bool(np.square(reals - reals.clip(low, high)).sum() >= _MOST_LOST_POWER * np.square(reals).sum())


def _range(port: NpuPort) -> tuple[float, ...]:
    return tuple((code - port.type.zero_point) * port.type.scale for code in INTEGER_RANGES[port.type.dtype])
