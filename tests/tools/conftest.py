import os
from pathlib import Path

import pytest

STRATEGIES = '''
"""Strategies that misbehave, as a researcher's package might."""
import os, pathlib, signal, time

from mapper import MapperError
from mapper.placement.strategies import data_parallel

HERE = pathlib.Path(__file__).parent


def refuses(context):
    raise MapperError("this graph is not to my taste")


def crashes(context):
    raise ZeroDivisionError("a bug")


def dies(context):
    os.kill(os.getpid(), signal.SIGKILL)


def swells(context):
    held = b"x" * (600 << 20)
    time.sleep(600)


def hangs_once(context):
    """The first call leaves its process id in the file `hung`."""
    if not (HERE / "hung").exists():
        (HERE / "pid").write_text(str(os.getpid()))
        (HERE / "pid").rename(HERE / "hung")
        time.sleep(600)
    return data_parallel.place(context)


def interrupted(context):
    context.interrupted = True
    return data_parallel.place(context)
'''


@pytest.fixture
def odd_strategies(tmp_path, monkeypatch) -> Path:
    """Installs them for this process and its children, and returns their folder."""
    folder = tmp_path / "site"
    metadata = folder / "odd_strategies-1.0.dist-info"
    metadata.mkdir(parents=True)
    (folder / "odd_strategies.py").write_text(STRATEGIES)
    (metadata / "METADATA").write_text("Metadata-Version: 2.1\nName: odd_strategies\nVersion: 1.0\n")
    names = [line[4:].partition("(")[0] for line in STRATEGIES.splitlines() if line.startswith("def ")]
    points = "".join(f"{name} = odd_strategies:{name}\n" for name in names)
    (metadata / "entry_points.txt").write_text(f"[mapper.strategies]\n{points}")
    monkeypatch.syspath_prepend(folder)
    monkeypatch.setenv("PYTHONPATH", str(folder), prepend=os.pathsep)
    return folder
