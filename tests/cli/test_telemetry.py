"""onnxruntime's telemetry, which would write a device id and a queue of events under the user's home, stays off."""

import os
import subprocess
import sys

import pytest

from mapper.io.onnx_sessions import import_onnxruntime
from tests.small_models import A080, DIGITS, DIGITS_CALIBRATION


@pytest.mark.parametrize("command", ["compile", "verify"])
def test_a_command_leaves_an_empty_home_empty(command, digits_snapshot, tmp_path):
    home = tmp_path / "home"
    home.mkdir()
    arguments = {
        "compile": [DIGITS, "--ip", A080, "--strategy", "data_parallel", "-o", tmp_path / "snapshot"],
        "verify": [digits_snapshot, "--model", DIGITS, "--inputs", DIGITS_CALIBRATION],
    }[command]
    # Few variables, since onnxruntime also keeps quiet where they tell of a build server.
    variables = {name: os.environ[name] for name in ("PATH", "PYTHONPATH") if name in os.environ}
    subprocess.run([sys.executable, "-m", "mapper", command, *arguments], env={**variables, "HOME": home}, check=True)
    assert list(home.rglob("*")) == []


def test_the_users_own_choice_is_kept(monkeypatch):
    monkeypatch.setenv("ORT_DISABLE_TELEMETRY", "0")
    import_onnxruntime()
    assert os.environ["ORT_DISABLE_TELEMETRY"] == "0"
