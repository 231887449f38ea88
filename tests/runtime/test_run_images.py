"""`mapper run` on folders of images."""

from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from tests.small_models import conv_model, from_text, reference, sqnr_db

PIXELS = np.random.default_rng(0).integers(0, 256, (4, 6, 10, 3), dtype=np.uint8)
MEAN, STD = (0.4, 0.5, 0.6), (0.2, 0.25, 0.3)
FLAGS = ("--image-mean", "0.4,0.5,0.6", "--image-std", "0.2,0.25,0.3", "--channel-order", "bgr")
COMPILE = ("compile", "model.onnx", "--strategy", "data_parallel", "-o")


@pytest.fixture(autouse=True)
def files(cli):
    Path("model.onnx").write_bytes(conv_model().SerializeToString())
    Path("images").mkdir()
    for index, pixels in enumerate(PIXELS):
        Image.fromarray(pixels).save(f"images/{index}.png")


def prepared(pixels):
    return {"x": ((pixels / 255 - MEAN) / STD).transpose(0, 3, 1, 2).astype(np.float32)}


def score_db(inputs, key="y"):
    with np.load("out.npz") as outputs:
        return sqnr_db(reference(conv_model(), inputs)[0], outputs[key])


@pytest.mark.parametrize("data", [("--calibration", "images"), ("--calibration", "arrays.npz"), ()])
def test_run_prepares_images_as_the_compile_did_unless_a_flag_says_otherwise(cli, data):
    np.savez("arrays.npz", **prepared(PIXELS[..., ::-1]))
    cli(*COMPILE, "snap", *FLAGS, *data)
    run = ("run", "snap", "--outputs", "out.npz", "--inputs")
    for inputs in ("images", "arrays.npz"):
        assert "warning" not in cli(*run, inputs).err.lower()
        assert score_db(prepared(PIXELS[..., ::-1])) > 25
    cli(*run, "images", "--channel-order", "rgb")
    assert score_db(prepared(PIXELS)) > 25
    assert "taken as they are" in cli(*run, "arrays.npz", *FLAGS).err


def test_each_snapshot_keeps_its_own_preparation_and_one_without_says_so(cli):
    cli(*COMPILE, "scaled", *FLAGS)
    cli(*COMPILE, "plain")
    result = cli("run", "scaled+plain", "--inputs", "images", "--outputs", "out.npz")
    assert result.out.count("records none") == 1 and "bgr, mean 0.4,0.5,0.6" in result.out
    assert score_db(prepared(PIXELS[..., ::-1]), "model.0/y") > 25
    assert score_db({"x": np.float32(PIXELS / 255).transpose(0, 3, 1, 2)}, "model.1/y") > 25


def test_outputs_replace_only_earlier_outputs(cli):
    cli(*COMPILE, "snap", *FLAGS)
    Path("labels.txt").write_text("\n".join("abcdefghijkl"))
    np.savez("mine.npz", weights=PIXELS)
    Path("alias.npz").symlink_to("images/1.png")
    run = ("run", "snap", "--inputs", "images", "--outputs")
    for path in map(Path, ("images/0.png", "alias.npz", "labels.txt", "snap/manifest.json", "mine.npz", "model.onnx")):
        before = path.read_bytes()
        cli(*run, path, status=2)
        assert path.read_bytes() == before
    cli(*run, "out.npz", "--channel-order", "rgb")
    cli(*run, "out.npz")
    assert score_db(prepared(PIXELS[..., ::-1])) > 25 and not list(Path().glob("out.*.npz"))


def test_the_fit_is_remembered_too(cli):
    for index, pixels in enumerate(PIXELS):
        Image.fromarray(np.pad(pixels, [(0, 0), (7, 7), (0, 0)])).save(f"images/{index}.png")
    cli(*COMPILE, "snap", *FLAGS, "--image-fit", "crop")
    cli("run", "snap", "--inputs", "images", "--outputs", "out.npz")
    assert score_db(prepared(PIXELS[..., ::-1])) > 25


def test_gold_skips_images_without_a_line_and_stops_at_the_count(cli):
    model = from_text(
        "colour (float[N,3,2,2] x) => (float[N,3] y) { p = GlobalAveragePool(x) y = Flatten(p) }",
    )
    Path("model.onnx").write_bytes(model.SerializeToString())
    red, green, yellow = (255, 0, 0), (0, 255, 0), (255, 255, 0)
    for name, colour in {"a/1": red, "a/2": yellow, "a/3": green, "b/1": green, "b/4": green}.items():
        Path("sorted", name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (2, 2), colour).save(f"sorted/{name}.png")
    cli(*COMPILE, "snap", "--batch", "2")
    run = ("run", "snap", "--inputs", "sorted", "--gold", "gold.txt")

    def scored(*flags):
        result = cli(*run, "--json", *flags).json["models"][0]
        return [result[key] for key in ("samples", "top1", "ties", "skipped")]

    Path("gold.txt").write_text("a/1.png 0\na/2.png 1\nb/4.png 2\nc/9.png 0\n")
    assert scored() == [3, 2 / 3, 1, 2] and scored("--count", "2") == [2, 1, 1, 0]
    printed = cli(*run)
    assert "1 hit only tied" in printed.out and "beginning with a/3.png" in printed.err
    Path("gold.txt").write_text("0\n2\n1\n")
    assert scored("--count", "3") == [3, 2 / 3, 0, 0]
    assert "one line for each sample" in cli(*run, status=2).err
    Path("gold.txt").write_text("other.png 0\n")
    assert "none of the images" in cli(*run, status=2).err
