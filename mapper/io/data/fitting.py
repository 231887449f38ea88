"""Gives an image the size and the channels of a model's input."""

from typing import Any, Final

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from mapper.io.data.image_files import DeepImage
from snapshot_format.manifest import ImageFit

_MODES: Final = {1: "L", 3: "RGB", 4: "RGBA"}
_LUMA: Final = (0.299, 0.587, 0.114)
"""ITU-R 601, as Pillow's."""
_BORDER: Final = (114, 114, 114, 255)
"""The grey that the YOLO detectors are trained with."""


def fitted(image: Image.Image | DeepImage, size: tuple[int, int], channels: int, fit: ImageFit) -> NDArray[Any]:
    """Rows, width and channels, in the image's own range. `size` is width and height."""
    if not isinstance(image, DeepImage):
        coloured = image.convert("RGBA") if image.mode == "P" else image
        return np.atleast_3d(_resized(coloured.convert(_MODES[channels]), size, fit, _BORDER[:channels]))
    planes = image.planes
    colours = planes[:3] if len(planes) >= 3 else planes[:1] * 3
    alpha = planes[-1] if len(planes) in (2, 4) else Image.new("F", planes[0].size, image.white)
    if channels == 1 and len(planes) >= 3:
        colours = (Image.fromarray((np.dstack([np.asarray(each) for each in colours]) @ _LUMA).astype(np.float32)),)
    wanted = zip((*colours, alpha)[:channels], _BORDER, strict=False)
    return np.stack([_resized(plane, size, fit, border / 255 * image.white) for plane, border in wanted], axis=-1)


def _resized(image: Image.Image, size: tuple[int, int], fit: ImageFit, border: float | tuple[int, ...]) -> NDArray[Any]:
    if fit == "stretch":
        return np.asarray(image.resize(size, Image.Resampling.BILINEAR))
    scale = (max if fit == "crop" else min)(size[0] / image.width, size[1] / image.height)
    width, height = (max(1, round(side * scale)) for side in image.size)
    left, top = abs(size[0] - width) // 2, abs(size[1] - height) // 2
    if fit == "crop":
        # Resizing only the part that is kept bounds the memory, however narrow the image.
        box = (
            left * image.width / width,
            top * image.height / height,
            (left + size[0]) * image.width / width,
            (top + size[1]) * image.height / height,
        )
        return np.asarray(image.resize(size, Image.Resampling.BILINEAR, box))
    boxed = Image.new(image.mode, size, border)
    boxed.paste(image.resize((width, height), Image.Resampling.BILINEAR), (left, top))
    return np.asarray(boxed)
