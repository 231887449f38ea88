"""A folder of images as a model's input."""

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import NDArray

from mapper.errors import MapperError
from mapper.io.data.executions import Execution, Executions, InputSpec, fixed_shape, shape_text
from mapper.io.data.folders import folder_files, is_hidden
from mapper.io.data.pixels import PixelCoding
from mapper.progress import Progress
from snapshot_format.manifest import ChannelOrder, ImageFit, ImagePreparation, PixelFormat

CHANNEL_COUNTS = (1, 3, 4)
ANY_CHANNELS = -1
"""In a shape: these are images, which take whatever layout and channels the input has."""
NAMES_SHOWN = 3
FAR_PAST_WHITE = 16


@dataclass(frozen=True)
class ImageSettings:
    """A float input gets (pixel / white - mean) / std; mean and std are in the model's channel order."""

    size: tuple[int, int] | None = None
    """Height and width, for a model that leaves them open."""
    mean: tuple[float, ...] = (0.0,)
    std: tuple[float, ...] = (1.0,)
    channel_order: ChannelOrder = "rgb"
    fit: ImageFit = "stretch"
    origin: Literal["flags", "compile", "assumed"] = "compile"
    """This command's flags; the compile, which a snapshot records; or nothing, so that the defaults stand in."""
    pixels: PixelFormat | None = None
    """The NPU applies the mean, the std and the order, to pixels that come in this format."""

    def __post_init__(self) -> None:
        if not self.mean or not all(abs(each) <= 1 for each in self.mean):
            raise MapperError(
                f"the image mean {self.mean} is not between -1 and 1. Pixels are divided by 255 first, "
                "so divide the mean and the std by 255 too."
            )
        if not self.std or not all(0 < each < math.inf for each in self.std):
            raise MapperError(f"the image std {self.std} is not positive. Give numbers such as 0.229,0.224,0.225.")

    def record(self) -> ImagePreparation | None:
        """What a snapshot keeps. The size is that of its input."""
        if self.origin == "assumed":
            return None
        return ImagePreparation(self.mean, self.std, self.channel_order, self.fit, self.pixels)

    @classmethod
    def recorded(cls, stored: ImagePreparation) -> Self:
        return cls(None, stored.mean, stored.std, stored.channel_order, stored.fit, pixels=stored.pixels)

    @property
    def coding(self) -> PixelCoding | None:
        return PixelCoding(self.pixels, self.mean, self.std, self.channel_order) if self.pixels else None


@dataclass(frozen=True)
class _ImageLayout:
    """How an input holds its images."""

    count: int
    height: int
    width: int
    channels: int
    channels_first: bool
    spare_bytes: int = 0
    """After each pixel's channels."""


def folder_shape(folder: Path, settings: ImageSettings) -> tuple[int, ...] | None:
    """(count, ANY_CHANNELS, height, width), if the settings or the images themselves give them one size."""
    from mapper.io.data.image_files import DeepImage, read_image

    images = _find_images(folder, Progress())
    if settings.size:
        return (len(images), ANY_CHANNELS, *settings.size)
    if len(set(images.values())) > 1:
        return None
    image = read_image(next(iter(images)))  # A PNG may keep its rotation behind its pixels, and not in its header.
    plane = image.planes[0] if isinstance(image, DeepImage) else image
    return (len(images), ANY_CHANNELS, plane.height, plane.width)


def open_folder(folder: Path, inputs: Sequence[InputSpec], settings: ImageSettings, progress: Progress) -> Executions:
    if len(inputs) != 1:
        raise MapperError(
            f"a folder of images feeds one input, but the model has {len(inputs)}. Give an .npz keyed by input name."
        )
    spec = inputs[0]
    if (coding := settings.coding) and coding.is_taken_by(spec):
        order: ChannelOrder = "bgr" if coding.format.startswith("bgr") else "rgb"
        settings = ImageSettings(settings.size, channel_order=order, fit=settings.fit)
        count, height, width, channels = fixed_shape(spec)
        layout = _ImageLayout(count, height, width, coding.colours, False, channels - coding.colours)
    else:
        layout = _layout_of(spec)
    _check_settings(spec, layout, settings)
    paths = list(_find_images(folder, progress))
    count, left_over = divmod(len(paths), layout.count)
    if count == 0:
        raise MapperError(f"the model takes {layout.count} images at once, but {folder} has {len(paths)}. Add more.")
    if left_over:
        progress.warn(f"the model takes {layout.count} images at once, so the last {left_over} in {folder} are unused")

    may_warn = np.dtype(spec.dtype).kind == "f"

    def read() -> Iterator[Execution]:
        nonlocal may_warn
        for first in range(0, count * layout.count, layout.count):
            group = paths[first : first + layout.count]
            pixels = np.stack([_read_pixels(path, spec, layout, settings.fit) for path in group])
            if may_warn and pixels.max() > FAR_PAST_WHITE * max(1, *settings.std):
                may_warn = False
                progress.warn(
                    f"{folder} holds floats up to {pixels.max():.3g}, which are taken as they are, with 1 as white. "
                    "If 255 is white there, divide them by it, or give --image-std 255."
                )
            yield (_as_input(pixels, spec, layout, settings),)

    used = paths[: count * layout.count]
    return Executions(count, read, tuple(path.relative_to(folder).as_posix() for path in used))


def warn_of_order(names: Sequence[str], what: str, progress: Progress) -> None:
    """For images that pair with something by position: people count 2.png before 10.png, and sorting does not."""

    def padded(name: str) -> list[str]:
        return re.sub(r"\d+", lambda number: number[0].zfill(20), name).split("/")

    for first, second in pairwise(names):
        if padded(first) > padded(second):
            progress.warn(
                f"{what} follows the images' names letter by letter, so {first} comes before {second}. "
                "If that is not your order, pad their numbers with zeros."
            )
            return


def _layout_of(spec: InputSpec) -> _ImageLayout:
    shape = fixed_shape(spec)
    if len(shape) in (3, 4):
        count = shape[0] if len(shape) == 4 else 1
        first, middle, last = shape[-3:]
        if first in CHANNEL_COUNTS and (last not in CHANNEL_COUNTS or first == 3):
            return _ImageLayout(count, middle, last, first, channels_first=True)
        if last in CHANNEL_COUNTS:
            return _ImageLayout(count, first, middle, last, channels_first=False)
    raise MapperError(
        f"input {spec.name!r} is {shape_text(shape)}, which is not an image of 1, 3 or 4 channels. "
        "Give its data as an .npz or .npy."
    )


def _check_settings(spec: InputSpec, layout: _ImageLayout, settings: ImageSettings) -> None:
    if settings.size is not None and tuple(settings.size) != (layout.height, layout.width):
        raise MapperError(
            f"the image size is {shape_text(settings.size)}, but input {spec.name!r} takes "
            f"{layout.height}x{layout.width}. Leave out --image-size: images are resized to fit."
        )
    for name, values in (("mean", settings.mean), ("std", settings.std)):
        if len(values) not in (1, layout.channels):
            raise MapperError(
                f"the image {name} has {len(values)} numbers, but input {spec.name!r} has {layout.channels} "
                "channels. Give one number, or one for each channel."
            )
    dtype = np.dtype(spec.dtype)
    scaled = any(settings.mean) or any(each != 1 for each in settings.std)
    if dtype.kind != "f" and not np.can_cast(np.uint8, dtype):
        raise MapperError(f"input {spec.name!r} is {dtype}, which cannot hold pixels. Give an .npz or .npy.")
    if dtype.kind != "f" and scaled:
        raise MapperError(f"input {spec.name!r} is {dtype} and takes raw pixels. Leave out the image mean and std.")


def _find_images(folder: Path, progress: Progress) -> dict[Path, tuple[int, int]]:
    """Each image under the folder with its height and width, in the order of their names."""
    from mapper.io.data.image_files import upright_size

    images, skipped = {}, []
    for path in folder_files(folder):
        if not is_hidden(path, folder) and (size := upright_size(path)):
            images[path] = size
        else:
            skipped.append(str(path.relative_to(folder)))
    if not images:
        raise MapperError(f"{folder} holds no images. Give a folder of PNG or JPEG files, an .npz or an .npy.")
    if skipped:
        names = ", ".join(skipped[:NAMES_SHOWN]) + (", ..." if len(skipped) > NAMES_SHOWN else "")
        progress.warn(f"passed over {len(skipped)} hidden or non-image file(s) in {folder}: {names}")
    return images


def _read_pixels(path: Path, spec: InputSpec, layout: _ImageLayout, fit: ImageFit) -> NDArray[Any]:
    """From 0 to 1 for a float input. An integer input gets 8 bits, or as many as the file has if it is uint16."""
    from mapper.io.data.fitting import fitted
    from mapper.io.data.image_files import DeepImage, read_image

    image = read_image(path)
    pixels = fitted(image, (layout.width, layout.height), layout.channels, fit)
    white = image.white if isinstance(image, DeepImage) else 255
    if np.dtype(spec.dtype).kind == "f":
        return pixels.astype(np.float64) / white
    most = white if spec.dtype == "uint16" and white > 1 else 255
    levels = np.rint(pixels * (most / white))
    if levels.min() < 0 or levels.max() > most:
        raise MapperError(
            f"the image {path} has values from {pixels.min():.3g} to {pixels.max():.3g}, where {white:g} is white, "
            f"and input {spec.name!r} takes pixels from black to white. Scale the image, or give an .npz or .npy."
        )
    return np.asarray(levels)


def _as_input(pixels: NDArray[Any], spec: InputSpec, layout: _ImageLayout, settings: ImageSettings) -> NDArray[Any]:
    if settings.channel_order == "bgr" and layout.channels >= 3:
        pixels = pixels[..., [2, 1, 0, 3][: layout.channels]]
    if np.dtype(spec.dtype).kind == "f":
        pixels = (pixels - np.array(settings.mean)) / np.array(settings.std)
    if layout.spare_bytes:
        pixels = np.pad(pixels, [(0, 0), (0, 0), (0, 0), (0, layout.spare_bytes)])
    if layout.channels_first:
        pixels = pixels.transpose(0, 3, 1, 2)
    return np.ascontiguousarray(pixels, dtype=spec.dtype).reshape(fixed_shape(spec))
