"""A camera's 8-bit pixels, and the floats that they stand for in a model."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Final

import numpy as np
from numpy.typing import NDArray

from mapper.errors import MapperError
from mapper.io.data.executions import InputSpec
from snapshot_format.manifest import ChannelOrder, PixelFormat

WHITE: Final = 255
_MOST_OVERSHOOT: Final = 16
"""In levels. Resizing may ring past black and white."""
_MOST_STRAY_SHARE: Final = 0.01


@dataclass(frozen=True)
class PixelCoding:
    """Pixels in `format` stand for (pixel / 255 - mean) / std, with the colours in the model's `channel_order`."""

    format: PixelFormat
    mean: tuple[float, ...]
    std: tuple[float, ...]
    channel_order: ChannelOrder

    @property
    def colours(self) -> int:
        """The model's channels."""
        return 1 if self.format == "gray" else 3

    @property
    def channels(self) -> int:
        """The bytes of a pixel."""
        return 1 if self.format == "gray" else len(self.format)

    @property
    def places(self) -> list[int]:
        """For each of the model's channels, its byte in a pixel."""
        return [0] if self.format == "gray" else [self.format.index(colour) for colour in self.channel_order]

    def statistics(self) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        """The mean and the std of each of the model's channels."""
        for name, values in (("mean", self.mean), ("std", self.std)):
            if len(values) not in (1, self.colours):
                raise MapperError(
                    f"the image {name} has {len(values)} numbers, but {self.format} pixels have {self.colours} "
                    "colour(s). Give one number, or one for each."
                )
        return np.broadcast_to(self.mean, self.colours), np.broadcast_to(self.std, self.colours)

    def channel_axis(self, shape: Sequence[int]) -> int | None:
        """Of a float image in the model's layout. None if it is no image of these colours."""
        return next((axis for axis in (1, 3) if shape[axis] == self.colours), None) if len(shape) == 4 else None

    def pixel_shape(self, shape: Sequence[int]) -> tuple[int, ...]:
        axis = self.channel_axis(shape)
        return (*(side for each, side in enumerate(shape) if each != axis), self.channels)

    def is_taken_by(self, spec: InputSpec) -> bool:
        return self.are_pixels(spec.dtype, spec.shape or ())

    def are_pixels(self, dtype: str, shape: tuple[int, ...]) -> bool:
        return dtype == "uint8" and shape[3:] == (self.channels,)

    def to_floats(self, pixels: NDArray[Any], channels_first: bool) -> NDArray[Any]:
        mean, std = self.statistics()
        values = (pixels[..., self.places] / WHITE - mean) / std
        return np.ascontiguousarray(np.moveaxis(values, 3, 1) if channels_first else values)

    def from_floats(self, values: NDArray[Any], where: str) -> NDArray[np.uint8]:
        """Undoes the preparation of data that was saved for the float model."""
        mean, std = self.statistics()
        levels = (np.moveaxis(values, self.channel_axis(values.shape) or 3, 3) * std + mean) * WHITE
        fits = (levels >= -_MOST_OVERSHOOT) & (levels <= WHITE + _MOST_OVERSHOOT)
        if np.isnan(levels).any() or 1 - fits.mean() > _MOST_STRAY_SHARE:
            raise MapperError(
                f"{where} holds floats that stand for pixels from {levels.min():.0f} to {levels.max():.0f} under this "
                "mean and std. Compile with the --image-mean and --image-std that prepared them, or give uint8 pixels."
            )
        pixels = np.zeros((*levels.shape[:3], self.channels), np.uint8)
        pixels[..., self.places] = np.rint(levels).clip(0, WHITE)
        return pixels
