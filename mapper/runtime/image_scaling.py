"""A snapshot does not record how its calibration images were scaled, but its input's range shows it."""

import math
from typing import Final

import numpy as np

from mapper.data import ImageSettings
from mapper.progress import Progress
from mapper.runtime.session import Session
from snapshot_format.numbers import INTEGER_RANGES

_SLACK: Final = 0.25
"""Of the images' range. Calibration may widen a range a little, and narrow it by any amount."""


def warn_of_other_scaling(session: Session, images: ImageSettings, progress: Progress) -> None:
    """Warns where calibration saw values that no image gives under these settings."""
    (endpoint,) = session.interface.inputs
    port = endpoint.port
    if session.manifest.calibration != "data" or not port or port.holds_codes or not port.type.is_integer:
        return
    least, most = ((end - port.type.zero_point) * port.type.scale for end in INTEGER_RANGES[port.type.dtype])
    black, white = ((pixel - np.array(images.mean)) / np.array(images.std) for pixel in (0, 1))
    low, high = min(float(black.min()), 0), max(float(white.max()), 0)
    allowed_low, allowed_high = low - _SLACK * (high - low), high + _SLACK * (high - low)
    if math.log2(port.type.scale).is_integer():
        # Such a range is symmetric, and up to twice as wide as its data.
        allowed_high = 2 * max(allowed_high, -allowed_low)
        allowed_low = -allowed_high
    if least < allowed_low or most > allowed_high:
        progress.warn(
            f"{session.network} was calibrated on values from {least:.3g} to {most:.3g}, and these images give "
            f"{low:.3g} to {high:.3g}. Give the --image-mean and --image-std that the model expects."
        )
