import json
import os
from dataclasses import dataclass
from pathlib import Path

import pytest

import mapper
from mapper.cli.main import main
from tests.small_models import A080, DIGITS, DIGITS_CALIBRATION


@pytest.fixture(autouse=True)
def _without_the_users_variables(monkeypatch):
    for name in list(os.environ):
        if name == "NPU_IP" or name.startswith("VAISW_"):
            monkeypatch.delenv(name)


@dataclass
class Finished:
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


@pytest.fixture
def cli(capsys, monkeypatch, tmp_path):
    """Runs `mapper ARGUMENTS` in this process, in an empty working directory, and asserts its exit status."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments, status=0):
        capsys.readouterr()
        with pytest.raises(SystemExit) as stopped:
            main([str(each) for each in arguments])
        finished = Finished(stopped.value.code or 0, *capsys.readouterr())
        assert finished.status == status, finished.out + finished.err
        return finished

    return run


@pytest.fixture(scope="session")
def digits_snapshot(tmp_path_factory) -> Path:
    """The digits model on A080 at batch 4. Copy it before changing it."""
    folder = tmp_path_factory.mktemp("digits") / "snapshot"
    mapper.compile(DIGITS, ip=A080, output=folder, batch=4, calibration=DIGITS_CALIBRATION, strategy="data_parallel")
    return folder
