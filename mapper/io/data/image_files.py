"""Decodes image files, upright and at their full depth."""

import re
import struct
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, Final

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageOps, TiffImagePlugin, UnidentifiedImageError

from mapper.errors import MapperError

_READ_ERRORS: Final = (
    OSError,
    ValueError,
    SyntaxError,
    RuntimeError,
    LookupError,
    TypeError,
    struct.error,
    Image.DecompressionBombError,
)
_ORIENTATION: Final = ExifTags.Base.Orientation
_QUARTER_TURNS: Final = (5, 6, 7, 8)
_PNG_DEPTH_OFFSET: Final = 24
_NETPBM_HEADER: Final = re.compile(rb"P([2356])" + rb"(?:\s|#[^\r\n]*[\r\n])+(\d+)" * 3 + rb"\s")


@dataclass(frozen=True)
class DeepImage:
    """More than 8 bits a sample, which Pillow holds only for one channel at a time."""

    planes: tuple[Image.Image, ...]
    """In float: grey, or red, green and blue; then alpha, if any."""
    white: float
    """1 where the file holds floats."""


def upright_size(path: Path) -> tuple[int, int] | None:
    """Height and width from the file's header, or None if it is not an image."""
    try:
        with path.open("rb") as file:
            if (image := _open(file)) is None:
                import tifffile

                with tifffile.TiffFile(path) as tiff:
                    page = tiff.pages.first
                    size, orientation = (page.imagelength, page.imagewidth), page.tags.valueof(_ORIENTATION)
            else:
                # The base class's method, since PNG's own decodes the whole image.
                size, orientation = (image.height, image.width), Image.Image.getexif(image).get(_ORIENTATION)
                if isinstance(image, TiffImagePlugin.TiffImageFile):  # Pillow may have turned its size already.
                    size = (image.tag_v2[ExifTags.Base.ImageLength], image.tag_v2[ExifTags.Base.ImageWidth])
    except _READ_ERRORS:
        return None
    return size[::-1] if orientation in _QUARTER_TURNS else size


def read_image(path: Path) -> Image.Image | DeepImage:
    try:
        with path.open("rb") as file:  # Given a path, Pillow maps a TIFF into memory, and scrambles a rotated one.
            if (image := _open(file)) is None:
                return _read_tiff(path)
            return _read_deep(image, path) or ImageOps.exif_transpose(image)
    except _READ_ERRORS as error:
        raise MapperError(f"the image {path} is damaged ({error}). Replace or remove it.") from error


def _open(file: IO[bytes]) -> Image.Image | None:
    """None for a TIFF of a kind that Pillow lacks, such as colour in float."""
    try:
        return Image.open(file)
    except UnidentifiedImageError:
        file.seek(0)
        if file.read(4) in TiffImagePlugin.PREFIXES:
            return None
        raise


def _read_deep(image: Image.Image, path: Path) -> DeepImage | None:
    """Pillow cuts deep colour to 8 bits, and leaves out the range of some deep greys."""
    if isinstance(image, TiffImagePlugin.TiffImageFile):
        bits = max(image.tag_v2.get(ExifTags.Base.BitsPerSample, (1,)))
        black_is_zero = image.tag_v2.get(ExifTags.Base.PhotometricInterpretation) == 1
        is_plain_grey = black_is_zero and (image.mode[:4], bits) in (("I;16", 16), ("F", 32))
        if bits > 8 and image.mode != "CMYK" and not is_plain_grey:
            return _read_tiff(path)
    elif image.format == "PNG" and image.mode in ("LA", "RGB", "RGBA"):
        if (content := path.read_bytes())[_PNG_DEPTH_OFFSET] == 16:
            import imagecodecs

            return _deep(imagecodecs.png_decode(content), 0xFFFF, image.getexif().get(_ORIENTATION), path)
    elif image.format == "PPM" and (deep := _read_netpbm(path)):
        return deep
    if image.mode[0] in "IF":
        return _deep(np.asarray(ImageOps.exif_transpose(image)), 1 if image.mode == "F" else 0xFFFF, None, path)
    return None


def _read_netpbm(path: Path) -> DeepImage | None:
    content = path.read_bytes()
    if not (header := _NETPBM_HEADER.match(content)):
        return None
    kind, width, height, white = map(int, header.groups())
    if white <= 0xFF:
        return None
    count, body = height * width * (1 if kind in (2, 5) else 3), content[header.end() :]
    if kind in (5, 6):
        samples = np.frombuffer(body, ">u2", count)
    else:
        samples = np.array(re.sub(rb"#[^\r\n]*", b" ", body).split()[:count]).astype(np.float32)
    return _deep(np.minimum(samples, white).reshape(height, width, count // (height * width)), white, None, path)


def _read_tiff(path: Path) -> DeepImage:
    import tifffile

    kinds = tifffile.PHOTOMETRIC
    with tifffile.TiffFile(path) as file:
        page = file.pages.first
        is_picture = page.photometric in (kinds.MINISBLACK, kinds.MINISWHITE, kinds.RGB) and page.samplesperpixel <= 4
        if not is_picture or page.dtype is None or page.dtype.kind not in "iuf" or page.imagedepth > 1:
            raise MapperError(f"the image {path} is neither grey nor RGB. Convert it, or give the data as an .npz.")
        if page.dtype.kind != "f" and page.bitspersample > 16:
            raise MapperError(
                f"the image {path} holds integers of {page.bitspersample} bits, which do not show what white is. "
                "Save it in 8 or 16 bits, or as floats from 0 to 1."
            )
        if page.imagelength * page.imagewidth > (Image.MAX_IMAGE_PIXELS or np.inf):
            raise MapperError(f"the image {path} is past the limit of {Image.MAX_IMAGE_PIXELS} pixels. Shrink it.")
        white = 1 if page.dtype.kind == "f" else 2 ** (page.bitspersample - (page.dtype.kind == "i")) - 1
        samples = np.atleast_3d(page.asarray()).astype(np.float32)
        if page.axes.startswith("S"):
            samples = np.moveaxis(samples, 0, -1)
        if page.extrasamples == (tifffile.EXTRASAMPLE.ASSOCALPHA,):
            alpha = samples[..., -1:] / white
            samples[..., :-1] /= np.where(alpha > 0, alpha, 1)
        if page.photometric == kinds.MINISWHITE:
            samples[..., 0] = white - samples[..., 0]
        return _deep(samples, white, page.tags.valueof(_ORIENTATION), path)


def _deep(samples: NDArray[Any], white: float, orientation: int | None, path: Path) -> DeepImage:
    if not np.isfinite(samples).all():
        raise MapperError(f"the image {path} holds NaN or infinity. Repair or remove it.")
    planes = [Image.fromarray(plane.astype(np.float32)) for plane in np.moveaxis(np.atleast_3d(samples), -1, 0)]
    for plane in planes:
        plane.getexif()[_ORIENTATION] = orientation or 1
        ImageOps.exif_transpose(plane, in_place=True)
    return DeepImage(tuple(planes), white)
