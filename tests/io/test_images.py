import numpy as np
import pytest
from PIL import Image

import mapper
import snapshot_format
from mapper.errors import MapperError
from mapper.io.data import ImageSettings, data_shapes, open_data
from mapper.ir.network import Value
from tests.io.test_arrays import Warnings
from tests.onnx_builder import GraphBuilder

PIXELS = np.random.default_rng(0).integers(0, 256, (6, 8, 3), dtype=np.uint8)
NCHW = Value("x", (1, 3, 6, 8), "float32")


@pytest.fixture
def folder(tmp_path):
    Image.fromarray(PIXELS).save(tmp_path / "a.png")
    return tmp_path


def only_image(folder, value, **settings):
    ((array,),) = open_data(folder, [value], images=ImageSettings(**settings))
    return array


def test_mean_and_std_apply_in_the_models_channel_order(folder):
    mean, std = (0.1, 0.2, 0.3), (0.5, 0.25, 2.0)
    found = only_image(folder, NCHW, mean=mean, std=std, channel_order="bgr")
    assert np.allclose(found[0].transpose(1, 2, 0), (PIXELS[..., ::-1] / 255 - mean) / std, atol=1e-6)


def test_an_integer_channels_last_input_gets_the_pixels(folder):
    assert np.array_equal(only_image(folder, Value("x", (1, 6, 8, 3), "uint8")), PIXELS[None])


def test_images_of_any_size_and_mode_are_made_to_fit(tmp_path):
    (tmp_path / "class").mkdir()
    Image.new("L", (30, 20), 51).save(tmp_path / "a.png")
    Image.new("RGBA", (3, 2), (51, 51, 51, 255)).save(tmp_path / "b.PNG")
    Image.new("I;16", (9, 9), 51 * 257).save(tmp_path / "class" / "c.png")
    data = open_data(tmp_path, [NCHW])
    assert data.names == ("a.png", "b.PNG", "class/c.png")
    assert np.allclose([each for (each,) in data], np.full((3, *NCHW.shape), 0.2))
    assert data_shapes(tmp_path) == {}
    assert data_shapes(tmp_path, ImageSettings(size=(6, 8))) == {"": (3, -1, 6, 8)}


@pytest.mark.parametrize(
    ("declared", "compiled"), [(("n", "h", "w", 3), (1, 6, 8, 3)), (("n", 1, "h", "w"), (1, 1, 6, 8))]
)
def test_a_folder_closes_open_sizes_in_the_models_own_layout(folder, tmp_path_factory, declared, compiled):
    g = GraphBuilder()
    output = tmp_path_factory.mktemp("compiled") / "snapshot"
    model = g.model(g.op("Tanh", g.input("x", declared)))
    assert mapper.compile(model, output=output, calibration=folder, effort="fast")["calibration"] == "data"
    assert snapshot_format.load(output).manifest.inputs[0].shape == compiled


def test_a_photo_is_turned_as_its_exif_says(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(np.rot90(PIXELS)).save(tmp_path / "a.png", exif=exif)
    assert np.array_equal(only_image(tmp_path, Value("x", (6, 8, 3), "uint8")), PIXELS)


def test_stray_files_are_passed_over_with_a_note(folder):
    (folder / "labels.txt").write_text("cat")
    (folder / ".DS_Store").write_bytes(b"\0")
    warnings = Warnings()
    assert len(open_data(folder, [NCHW], progress=warnings)) == 1
    assert len(warnings.messages) == 1
    assert "labels.txt" in warnings.messages[0]


def test_a_cut_image_is_named(folder):
    (folder / "b.png").write_bytes((folder / "a.png").read_bytes()[:100])
    with pytest.raises(MapperError, match=r"b\.png"):
        list(open_data(folder, [NCHW]))


@pytest.mark.parametrize(
    ("value", "settings", "words"),
    [
        (Value("x", (1, 128), "float32"), {}, "not an image"),
        (Value("x", (2, 3, 6, 8), "float32"), {}, "2 images at once"),
        (Value("x", (1, 3, 6, 8), "uint8"), {"mean": (0.5,)}, "raw pixels"),
        (NCHW, {"size": (8, 6)}, "takes 6x8"),
        (NCHW, {"mean": (0.5, 0.5)}, "2 numbers"),
        (NCHW, {"mean": (123.7,)}, "divide"),
        (NCHW, {"std": (0.0,)}, "not positive"),
    ],
)
def test_settings_that_do_not_suit_the_input_are_refused(folder, value, settings, words):
    with pytest.raises(MapperError, match=words):
        only_image(folder, value, **settings)


def test_a_folder_without_images_is_refused(tmp_path):
    with pytest.raises(MapperError, match="no images"):
        open_data(tmp_path, [NCHW])


def test_linked_folders_are_followed_once_and_never_upwards(tmp_path):
    for name in ("data/own", "store/cat", "store/unlinked"):
        (tmp_path / name).mkdir(parents=True)
        Image.fromarray(PIXELS).save(tmp_path / name / "a.png")
    links = {"data/cat": "store/cat", "data/alias": "data/own", "data/own/loop": "data", "data/self": "data/self"}
    for name, target in (links | {"store/cat/up": "store", "data/top": "."}).items():
        (tmp_path / name).symlink_to(tmp_path / target)
    assert open_data(tmp_path / "data", [NCHW]).names == ("cat/a.png", "own/a.png")
