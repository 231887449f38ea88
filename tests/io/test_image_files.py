"""Each kind of file gives the values that it holds."""

import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import Image

from mapper.errors import MapperError
from mapper.io.data import ImageSettings, data_shapes, open_data
from mapper.ir.network import Value
from tests.io.test_arrays import Warnings

RGBA = np.random.default_rng(0).integers(0, 1 << 16, (6, 8, 4), dtype=np.uint16)
GREY, GREY_ALPHA, RGB = RGBA[..., :1], RGBA[..., [0, 3]], RGBA[..., :3]
FLOATS = np.float32(RGBA / 40000 - 0.25)


def read(folder, channels=3, dtype="float32", size=(6, 8), progress=None, **settings):
    value = Value("x", (*size, channels), dtype)
    ((array,),) = open_data(folder, [value], images=ImageSettings(**settings), progress=progress or Warnings())
    return array


def png(path, samples):
    path.write_bytes(imagecodecs.png_encode(np.ascontiguousarray(samples)))


def netpbm(white, as_text=False):
    def write(path, samples):
        kind = (2 if samples.shape[-1] == 1 else 3) + (0 if as_text else 3)
        stored = samples.astype(">u2" if white > 255 else "u1")
        body = " ".join(map(str, samples.ravel())).encode() if as_text else stored.tobytes()
        path.write_bytes(f"P{kind}\n# a comment\n8 6\n{white}\n".encode() + body)

    return write


def tiff(**options):
    def write(path, samples):
        data = np.moveaxis(samples, -1, 0) if options.get("planarconfig") == "separate" else samples.squeeze()
        kind = {"photometric": "rgb" if samples.shape[-1] > 2 else "minisblack"}
        tifffile.imwrite(path, data, **kind | options)

    return write


@pytest.mark.parametrize(
    ("write", "samples", "white"),
    [
        *((png, samples, 65535) for samples in (GREY, GREY_ALPHA, RGB, RGBA)),
        *((netpbm(65535), samples, 65535) for samples in (GREY, RGB)),
        *((netpbm(1023, as_text), samples >> 6, 1023) for samples in (GREY, RGB) for as_text in (False, True)),
        (netpbm(15), GREY >> 12, 15),
        *((tiff(compression="lzw"), samples, 65535) for samples in (GREY, RGB, RGBA)),
        (tiff(byteorder=">"), GREY, 65535),
        (tiff(planarconfig="separate"), RGB, 65535),
        (tiff(), GREY.view(np.int16), 32767),
        *((tiff(), FLOATS[..., :count].astype(dtype), 1) for count in (1, 3, 4) for dtype in ("f2", "f4", "f8")),
    ],
)
def test_an_image_is_read_at_its_true_range_and_depth(tmp_path, write, samples, white):
    write(tmp_path / "image", samples)
    values = samples.astype(np.float64) / white
    colours = values[..., :3] if samples.shape[-1] > 2 else values[..., [0, 0, 0]]
    alpha = values[..., -1:] if samples.shape[-1] in (2, 4) else np.ones((6, 8, 1))
    np.testing.assert_allclose(read(tmp_path), colours, atol=1e-6)
    np.testing.assert_allclose(read(tmp_path, 4), np.dstack([colours, alpha]), atol=1e-6)
    np.testing.assert_allclose(read(tmp_path, 1)[..., 0], colours @ (0.299, 0.587, 0.114), atol=1e-6)
    assert data_shapes(tmp_path) == {"": (1, -1, 6, 8)}


def test_a_tiff_may_have_white_at_zero(tmp_path):
    tiff(photometric="miniswhite")(tmp_path / "a.tif", GREY)
    np.testing.assert_allclose(read(tmp_path, 1), 1 - GREY / 65535, atol=1e-6)


def test_an_integer_input_gets_the_depth_that_it_is_for(tmp_path):
    png(tmp_path / "a.png", RGB)
    np.testing.assert_array_equal(read(tmp_path, dtype="uint16"), RGB)
    np.testing.assert_array_equal(read(tmp_path, dtype="uint8"), np.rint(RGB / 257))


@pytest.mark.filterwarnings("error")
def test_a_palette_gives_its_colours_and_their_alpha(tmp_path):
    palette, indices = np.uint8(RGBA[0] >> 8), np.uint8(GREY[..., 0] % 8)
    image = Image.fromarray(indices)
    image.putpalette(palette[:, :3].tobytes())
    image.save(tmp_path / "a.png", transparency=palette[:, 3].tobytes())
    np.testing.assert_array_equal(read(tmp_path, 4, "uint8"), palette[indices])
    np.testing.assert_array_equal(read(tmp_path, 3, "uint8"), palette[indices, :3])


@pytest.mark.parametrize(
    ("samples", "dtype", "words"),
    [
        (GREY.astype(np.int32), "float32", "what white is"),
        (FLOATS[..., :3] * np.nan, "float32", "NaN"),
        (FLOATS[..., :1] * 255, "uint8", "where 1 is white"),
    ],
)
def test_samples_that_have_no_meaning_as_pixels_are_refused(tmp_path, samples, dtype, words):
    tiff()(tmp_path / "a.tif", samples)
    with pytest.raises(MapperError, match=words):
        read(tmp_path, dtype=dtype)


def test_floats_far_past_white_are_kept_with_a_warning(tmp_path):
    tiff()(tmp_path / "a.tif", FLOATS[..., :1] * 255)
    warnings = Warnings()
    np.testing.assert_allclose(read(tmp_path, 1, progress=warnings, std=(255,)), FLOATS[..., :1], atol=1e-6)
    assert not warnings.messages
    read(tmp_path, 1, progress=warnings)
    assert "--image-std 255" in warnings.messages[0]


@pytest.mark.parametrize(("write", "samples"), [(png, RGB), (netpbm(65535), RGB), (tiff(), RGB), (tiff(), GREY)])
def test_a_cut_file_is_named(tmp_path, write, samples):
    write(tmp_path / "cut", samples)
    (tmp_path / "cut").write_bytes((tmp_path / "cut").read_bytes()[:-40])
    with pytest.raises(MapperError, match="cut is damaged"):
        read(tmp_path)


def test_images_have_their_size_and_pixels_after_their_rotation(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    ramp = np.linspace(0, 1, 48).reshape(6, 8, 1)
    turned = np.rot90(ramp)
    for suffix in ("jpg", "png", "tif", "webp"):
        Image.fromarray(np.uint8(turned[..., 0] * 255)).save(tmp_path / f"8.{suffix}", exif=exif)
    Image.fromarray(np.uint16(turned[..., 0] * 65535)).save(tmp_path / "16.png", exif=exif)
    for channels in (1, 3):
        tiff(extratags=[(0x0112, "H", 1, 6)])(tmp_path / f"{channels}.tif", np.float32(turned.repeat(channels, -1)))
    Image.fromarray(np.uint8(ramp[..., 0] * 255)).save(tmp_path / "upright.png")
    assert data_shapes(tmp_path) == {"": (8, -1, 6, 8)}
    for (array,) in open_data(tmp_path, [Value("x", (6, 8, 1), "float32")]):
        np.testing.assert_allclose(array, ramp, atol=0.06)


@pytest.mark.parametrize("samples", [RGB, np.uint8(RGB >> 8)])
def test_crop_keeps_the_centre_and_letterbox_keeps_everything(tmp_path, samples):
    png(tmp_path / "a.png", samples)
    values = samples / np.iinfo(samples.dtype).max
    np.testing.assert_allclose(read(tmp_path, size=(6, 6), fit="crop"), values[:, 1:7], atol=1e-6)
    np.testing.assert_allclose(read(tmp_path, size=(2, 8), fit="crop"), values[2:4], atol=1e-6)
    for size, border in (((8, 8), [(1, 1), (0, 0)]), ((6, 11), [(0, 0), (1, 2)])):
        boxed = np.pad(values, [*border, (0, 0)], constant_values=114 / 255)
        np.testing.assert_allclose(read(tmp_path, size=size, fit="letterbox"), boxed, atol=1e-6)
    doubled = read(tmp_path, size=(12, 16))
    np.testing.assert_allclose(read(tmp_path, size=(12, 12), fit="crop"), doubled[:, 2:14], atol=1e-6)
    np.testing.assert_allclose(read(tmp_path, size=(16, 16), fit="letterbox")[2:14], doubled, atol=1e-6)
    np.testing.assert_allclose(read(tmp_path, 1, size=(8, 8), fit="letterbox")[0], 114 / 255, atol=1e-6)


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_tiff_cut_anywhere_in_its_header_gets_a_message(tmp_path):
    tiff()(tmp_path / "a.tif", FLOATS[..., :3])
    content = (tmp_path / "a.tif").read_bytes()
    for size_bytes in range(0, 200, 3):
        (tmp_path / "a.tif").write_bytes(content[:size_bytes])
        with pytest.raises(MapperError):
            read(tmp_path)
