"""Snapshots that take uint8 pixels, against the float model on floats that numpy prepares."""

import numpy as np
import onnxruntime
import pytest
from PIL import Image

import mapper
import snapshot_format
from mapper import MapperError, Runner
from tests.small_models import A080, from_text, reference, sqnr_db

RGB = np.random.default_rng(0).integers(0, 256, (4, 6, 10, 3), dtype=np.uint8)
MEAN, STD = (0.2, 0.5, 0.8), (0.2, 0.25, 0.3)
PREPARATION = {"image_mean": MEAN, "image_std": STD, "channel_order": "bgr"}
FLOATS = np.float32((RGB[..., ::-1] / 255 - MEAN) / STD).transpose(0, 3, 1, 2)
PADDED = "y = Conv<pads=[1,2,1,0]>(x, w)"
STEMS = {
    "padded": (PADDED, 1),
    "strided": ("y = Conv<pads=[0,0,1,1], strides=[2,2]>(x, w)", 1),
    "dilated": ("y = Conv<pads=[2,2,2,2], dilations=[2,2]>(x, w)", 1),
    "unpadded": ("y = Conv(x, w)", 1),
    "a Pad node": ("p = Pad(x, pads) y = Conv(p, w)", 1),
    "its own shift": ("s = Add(x, half) y = Conv<pads=[1,1,1,1]>(s, w)", 1),
    "two branches": ("a = Conv<pads=[1,1,1,1]>(x, w) b = Conv<pads=[2,0,0,2]>(x, w) y = Max(a, b)", 2),
    "blocks in channels": ("d = SpaceToDepth<blocksize=2>(x) y = Conv<pads=[1,1,1,1]>(d, w)", 1),
    "Focus": (
        "a = Slice(x, even, ends, sides, steps) b = Slice(x, odd, ends, sides, steps) "
        "c = Slice(x, low, ends, sides, steps) d = Slice(x, right, ends, sides, steps) "
        "f = Concat<axis=1>(a, c, d, b) y = Conv<pads=[1,1,1,1]>(f, w)",
        1,
    ),
    "a border that is no pixel": ("s = Add(x, nine) y = Conv<pads=[1,1,1,1]>(s, w)", 2),
    "no Conv first": ("m = MaxPool<kernel_shape=[2,2]>(x) y = Conv(m, w)", 3),
    "the CPU first": ("r = Round(x) y = Conv(r, w)", None),
}


def model_of(body, signature="float[N,3,6,10] x", channels=3):
    constants = {"pads": np.array([0, 0, 1, 1] * 2), "half": np.array(0.5, np.float32), "nine": np.array(9, np.float32)}
    pairs = {"even": (0, 0), "odd": (1, 1), "low": (1, 0), "right": (0, 1), "ends": (6, 10), "sides": (2, 3)}
    constants |= {name: np.array(pair) for name, pair in (pairs | {"steps": (2, 2)}).items()}
    channels *= 4 if "SpaceToDepth" in body or "Slice" in body else 1
    used = {name: value for name, value in constants.items() if f" {name})" in body or f" {name}," in body}
    return from_text(f"stem ({signature}) => (float[N,C,H,W] y) {{ {body} }}", w=(8, channels, 3, 3), **used)


def pixel_snapshot(model, folder, **options):
    defaults = {"pixel_input": "rgb", "precision": "int8", "calibration": {"x": RGB}, **PREPARATION}
    mapper.compile(model, output=folder, ip=A080, strategy="data_parallel", batch=4, **defaults | options)
    return folder


def worst_place_db(expected, found):
    """The noise at the worst position, against the mean signal: a wrong border cannot hide in the average."""
    return 10 * np.log10(np.mean(expected**2) / np.mean((expected - found) ** 2, axis=(0, 1)).max(initial=1e-30))


@pytest.mark.parametrize("stem", STEMS)
def test_pixels_give_the_float_models_outputs_at_the_border_too(tmp_path, stem):
    body, layers = STEMS[stem]
    folder = pixel_snapshot(model_of(body), tmp_path / "snap", precision="bf16" if layers is None else "int8")
    with Runner(folder) as runner:
        assert (runner.input_shapes, runner.input_types) == ([RGB.shape], [np.uint8])
        (found,) = runner(RGB)
    expected = reference(model_of(body), {"x": FLOATS})[0]
    if layers is None:
        assert sqnr_db(expected, found) > 20
    else:
        assert worst_place_db(expected, found) > 30
        assert len(snapshot_format.load(folder).programs[0].layers) == layers


@pytest.mark.parametrize("precision", ["int8", "bf16"])
def test_a_cameras_buffer_is_used_in_place_whatever_its_spare_byte(tmp_path, precision):
    frames = np.concatenate([RGB[..., ::-1], RGB[..., :1]], axis=3)
    options = {"pixel_input": "bgrx", "precision": precision, "calibration": {"x": frames}}
    folder = pixel_snapshot(model_of(PADDED), tmp_path / "snap", export_qdq=tmp_path / "qdq.onnx", **options)
    expected = reference(model_of(PADDED), {"x": FLOATS})[0]
    with Runner(folder) as runner:
        (buffer,) = runner.alloc_ddr_bufs()
        buffer[...] = frames
        (found,) = runner(buffer)
        buffer[..., 3] = 255
        np.testing.assert_array_equal(runner(buffer)[0], found)
        assert "Input" not in runner.summary().partition("ms a batch")[2]
    assert worst_place_db(expected, found) > 30
    (exported,) = onnxruntime.InferenceSession(tmp_path / "qdq.onnx").run(None, {"x": frames[:1]})
    assert worst_place_db(found[:1], exported) > 35


def test_channels_last_grey_half_floats_open_sides_and_an_old_opset(tmp_path):
    grey, shifted = RGB[..., :1], {"image_mean": 0.3, "image_std": 0.5}
    old = model_of(PADDED)
    old.opset_import[0].version = 9
    last = model_of("t = Transpose<perm=[0,3,1,2]>(x) y = Conv<pads=[1,1,1,1]>(t, w)", "float[N,H,W,3] x")
    half = model_of("f = Cast<to=1>(x) y = Conv<pads=[1,1,1,1]>(f, w)", "float16[N,3,6,10] x")
    for model, pixels, floats, options in [
        (old, RGB, FLOATS, {}),
        (last, RGB, FLOATS.transpose(0, 2, 3, 1), {}),
        (half, RGB, np.float16(FLOATS), {}),
        (
            model_of(PADDED, "float[N,1,6,10] x", 1),
            grey,
            np.float32((grey / 255 - 0.3) / 0.5).transpose(0, 3, 1, 2),
            {"pixel_input": "gray", "calibration": {"x": grey}, **shifted},
        ),
    ]:
        with Runner(pixel_snapshot(model, tmp_path / "snap", **options)) as runner:
            assert worst_place_db(reference(model, {"x": floats})[0], runner(pixels)[0]) > 30
        snapshot = snapshot_format.load(tmp_path / "snap")
        assert (len(snapshot.manifest.steps), len(snapshot.programs[0].layers)) == (1, 1)


def test_run_and_verify_take_images_pixels_or_the_float_models_data(cli, tmp_path):
    (tmp_path / "model.onnx").write_bytes(model_of(PADDED).SerializeToString())
    (tmp_path / "images").mkdir()
    for index, pixels in enumerate(RGB):
        Image.fromarray(pixels).save(f"images/{index}.png")
    np.save("floats.npy", FLOATS)
    np.save("pixels.npy", RGB[..., [2, 1, 0, 0]])
    pixel_snapshot("model.onnx", "snap", pixel_input="bgrx", calibration="floats.npy")
    expected = reference(model_of(PADDED), {"x": FLOATS})[0]
    for data in ("images", "floats.npy", "pixels.npy"):
        assert "warning" not in cli("run", "snap", "--inputs", data, "--outputs", "out.npz").err
        assert worst_place_db(expected, np.load("out.npz")["y"]) > 30
    verified = cli("verify", "snap", "--model", "model.onnx", "--inputs", "images", "--min-sqnr", "35")
    assert "warning" not in verified.err
    assert "compile it again" in cli("run", "snap", "--inputs", "images", "--image-mean", "0.5", status=2).err


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"image_mean": 0, "image_std": 1, "calibration": {"x": FLOATS}}, "--image-mean and --image-std that prepared"),
        ({"pixel_input": "gray"}, "1x3x6x10 float32"),
        ({"image_mean": (0.5, 0.5)}, "has 2 numbers"),
    ],
)
def test_a_preparation_that_cannot_be_right_is_refused(tmp_path, options, message):
    with pytest.raises(MapperError, match=message):
        pixel_snapshot(model_of(PADDED), tmp_path / "snap", **options)
