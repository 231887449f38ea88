"""What the commands do with the user's files, and with flags that they share with compile."""

import csv
import shutil

import numpy as np
import onnx
import pytest
from PIL import Image

from mapper import MapperError
from tests.small_models import DIGITS, compiled, contents, conv_model, from_text, random_inputs

QUICK = ("--strategy", "data_parallel")


@pytest.mark.parametrize(
    "command",
    [
        ("run", "snap", "--outputs"),
        ("profile", "other", "--trace"),
        ("compare", DIGITS, "--csv"),
        ("compile", DIGITS, "--save-plan"),
    ],
)
def test_no_command_overwrites_a_part_of_a_snapshot(cli, digits_snapshot, tmp_path, command):
    for name in ("snap", "other"):
        shutil.copytree(digits_snapshot, name)
    assert "a part of a snapshot" in cli(*command, "snap/details.json", status=2).err
    assert contents(tmp_path / "snap") == contents(digits_snapshot)


@pytest.mark.parametrize("command", [("compile", "--export-qdq"), ("compile", "--save-plan"), ("compare", "--csv")])
def test_no_command_overwrites_the_models_weights(cli, tmp_path, command):
    onnx.save(onnx.load(DIGITS), "model.onnx", save_as_external_data=True, location="weights.bin")
    weights = (tmp_path / "weights.bin").read_bytes()
    assert "would overwrite" in cli(command[0], "model.onnx", command[1], "weights.bin", status=2).err
    assert (tmp_path / "weights.bin").read_bytes() == weights


def test_a_foreign_key_of_the_ini_file_gets_one_warning(cli, tmp_path):
    (tmp_path / "vaisw.ini").write_text("[board]\nfan = on\n")
    assert cli("compare", DIGITS, *QUICK).err.count("[board] fan") == 1


def test_profile_prints_its_csv_for_a_dash(cli, digits_snapshot, tmp_path):
    printed = cli("profile", digits_snapshot, "--csv", "-").out
    assert not list(tmp_path.iterdir())
    cli("profile", digits_snapshot, "--csv", "ddr.csv")
    assert list(csv.reader(printed.splitlines())) == list(csv.reader((tmp_path / "ddr.csv").read_text().splitlines()))
    cli("profile", digits_snapshot, "--csv", "-", "--json", status=2)


def test_check_takes_the_flags_of_compile(cli):
    flags = (*QUICK, "--effort", "fast", "--dp-size", 1, "--bf16-layer", "*", "--no-direct-nhwc", "--json")
    checked = cli("check", DIGITS, *flags).json
    assert checked.items() <= cli("compile", DIGITS, *flags).json.items()


def test_calibration_may_be_a_list(tmp_path):
    x = random_inputs(conv_model(), 3)["x"]
    forms = (x, [x[:1], x[1:]], [{"x": each[None]} for each in x])
    first, *others = (contents(compiled(conv_model(), tmp_path / "snap", calibration=each)) for each in forms)
    assert others == [first, first]
    for bad in ([], [x, x[0]], [{"x": x}, {"y": x}], {"x": [[1], [1, 2]]}):
        with pytest.raises(MapperError):
            compiled(conv_model(), tmp_path / "snap", calibration=bad)
    with pytest.warns(UserWarning, match="all zeros"):
        compiled(conv_model(), tmp_path / "snap", calibration=x * 0)


def test_images_pair_with_gold_lines_by_name_or_with_a_warning(cli, tmp_path):
    # Softmax over axis 0 keeps both images in one execution.
    model = from_text("""
        m (float[2,3,4,4] x) => (float[2,3] y, float[2,3] mixed) {
            pooled = GlobalAveragePool(x)
            y = Flatten(pooled)
            mixed = Softmax<axis=0>(y)
        }""")
    snapshot = compiled(model, tmp_path / "snap", precision="bf16")
    (tmp_path / "images").mkdir()
    colours = {"1.png": 0, "2.png": 1, "10.png": 2, "11.png": 0}
    for name, colour in colours.items():
        Image.fromarray(np.tile(np.eye(3, dtype=np.uint8)[colour] * 255, (4, 4, 1))).save(tmp_path / "images" / name)
    run = ("run", snapshot, "--inputs", "images", "--image-mean", 0, "--gold", "gold.txt", "--json")

    (tmp_path / "gold.txt").write_text("".join(f"{name} {colour}\n" for name, colour in colours.items()))
    by_name = cli(*run)
    assert by_name.json["models"][0]["top1"] == 1 and "warning" not in by_name.err

    (tmp_path / "gold.txt").write_text("0\n2\n0\n1\n")
    by_position = cli(*run)
    assert by_position.json["models"][0]["top1"] == 1 and "11.png comes before 2.png" in by_position.err


def test_zoo_and_plan_take_the_flags_of_mixed_precision(cli, tmp_path, monkeypatch):
    (tmp_path / "models").mkdir()
    shutil.copy(DIGITS, "models")
    mixed = (*QUICK, "--precision", "mixed", "--json")
    zoo = cli("zoo", "models", "-o", "zoo", "--no-pages", "--mixed-ratio", 0, "--bf16-layer", "stem", *mixed)
    (result,) = zoo.json["results"]
    assert result["mixed"]["bf16_layers"] == ["stem"]
    monkeypatch.setenv("VAISW_FE_MIXEDRATIO", "1")
    (planned,) = cli("plan", DIGITS, "--device", "ve2-xc2ve3858", "--batch", 1, *mixed).json["assignments"]
    assert len(cli("inspect", planned["snapshot"], "--json").json["mixed"]["bf16_layers"]) == 6
