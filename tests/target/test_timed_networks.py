import runpy
import sys

import onnx
import pytest

from tests.small_models import ROOT

SCRIPT = ROOT / "scripts" / "timed_networks.py"


@pytest.fixture
def script(monkeypatch):
    monkeypatch.syspath_prepend(SCRIPT.parent)
    return runpy.run_path(str(SCRIPT))


@pytest.mark.parametrize(
    ("name", "giga_macs"),
    [
        # torchvision's "GFLOPS" are MACs. The convolutions' grow with the image's area.
        ("resnet18_224", 1.81),
        *((f"resnet50_{side}", 4.09 * (side / 224) ** 2) for side in (128, 192, 224, 256, 384)),
        ("wide_resnet50_224", 11.40),
        ("mobilenet_v2_224", 0.30),
        # Ultralytics and Megvii count two operations for a MAC.
        ("yolov8n_640", 8.7 / 2),
        ("yolov8s_640", 28.6 / 2),
        ("yolov8m_640", 78.9 / 2),
        ("yolov8l_640", 165.2 / 2),
        ("yolox_m_640", 73.8 / 2),
        ("gemm_7680x2560x512", 7680 * 2560 * 512 / 1e9),
    ],
)
def test_a_network_has_its_published_macs(script, name, giga_macs):
    source, _ = script["NETWORKS"][name].trace()
    assert source.graph.macs / 1e9 == pytest.approx(giga_macs, rel=0.006)


@pytest.mark.parametrize("name", ["mobilenet_v2_224", "yolov8n_640"])
def test_the_script_writes_a_valid_model_and_always_the_same(script, name, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "argv", [SCRIPT.name, str(tmp_path / "new"), name])
    script["main"]()
    (path,) = (tmp_path / "new").iterdir()
    onnx.checker.check_model(path, full_check=True)
    assert (path.name, path.read_bytes()) == (f"{name}.onnx", script["build"](name).SerializeToString())
