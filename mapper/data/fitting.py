"""Gives an image the size of a model's input."""

from typing import TYPE_CHECKING, Final

from snapshot_format.manifest import ImageFit

if TYPE_CHECKING:
    from PIL import Image

LETTERBOX_GREY: Final = 114
"""Of 255: what the YOLO detectors are trained with."""


def fitted(image: "Image.Image", size: tuple[int, int], fit: ImageFit, border: float = LETTERBOX_GREY) -> "Image.Image":
    """`size` is width and height. `border` fills a letterbox, in an image of one channel."""
    from PIL import Image

    if fit == "stretch":
        return image.resize(size, Image.Resampling.BILINEAR)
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
        return image.resize(size, Image.Resampling.BILINEAR, box)
    colour = border if image.mode == "F" else (LETTERBOX_GREY, LETTERBOX_GREY, LETTERBOX_GREY, 255)[: len(image.mode)]
    boxed = Image.new(image.mode, size, colour)
    boxed.paste(image.resize((width, height), Image.Resampling.BILINEAR), (left, top))
    return boxed
