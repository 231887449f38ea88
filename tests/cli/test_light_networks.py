"""The nine classic networks that the onnx package ships, from file to verified snapshot."""

from pathlib import Path

import onnx
import pytest

from tests.small_models import A080

LIGHT = Path(onnx.__file__).parent / "backend" / "test" / "data" / "light"
NETWORKS = [
    *("bvlc_alexnet", "densenet121", "inception_v1", "inception_v2", "resnet50"),
    *("shufflenet", "squeezenet", "vgg19", "zfnet512"),
]
SPREAD = ("inception_v1", "shufflenet", "squeezenet")
"""The others take too long to generate on many columns."""


@pytest.mark.parametrize("network", NETWORKS)
def test_it_compiles_and_verifies(cli, network):
    model = LIGHT / f"light_{network}.onnx"
    strategy = "tensor_parallel" if network in SPREAD else "data_parallel"
    summary = cli("compile", model, "--ip", A080, "--strategy", strategy, "-o", "snap", "--json").json
    assert summary["macs_npu"] == summary["macs_total"] > 10**8
    assert 0 < summary["lower_bound_ms"] <= summary["latency_ms"]
    assert cli("verify", "snap", "--json").json["passed"]
