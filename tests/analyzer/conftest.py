import importlib.util
import json
import os
import shutil

import pytest

import mapper
from scripts.headless import chromium, find_chromium
from snapshot_format.details import read_details
from tests.analyzer.browser import WINDOW, Analyzer, serving
from tests.analyzer.edits import EDITS
from tests.analyzer.models import awkward_model, cpu_model, rounds_model, spilling_model
from tests.report.compiles import conv_layers
from tests.small_models import A080, DIGITS, DIGITS_CALIBRATION, ROOT, compiled


def skip_outside_ci(reason):
    if os.environ.get("CI"):
        pytest.fail(reason)
    pytest.skip(reason)


@pytest.fixture(scope="session")
def extra():
    if not all(map(importlib.util.find_spec, ("plotly", "pygraphviz"))):
        skip_outside_ci("the analyzer extra is not installed")


@pytest.fixture(scope="session")
def folder(tmp_path_factory, extra):
    """Real compiles, each in a folder of its name, beside a damaged file and a newer one."""
    root = tmp_path_factory.mktemp("analyzed")
    digits = {"ip": A080, "calibration": DIGITS_CALIBRATION, "batch": 12}
    mapper.compile(DIGITS, output=root / "digits", strategy="data_parallel", **digits)
    mapper.compile(DIGITS, output=root / "searched", strategy="local_search", **digits)
    compiled(awkward_model(), root / "awkward")
    compiled(awkward_model(), root / "awkward_wide", strategy="greedy")
    compiled(cpu_model(), root / "cpu")
    compiled(spilling_model(), root / "spilling", calibration=None)
    text = (root / "digits/details.json").read_text()
    (root / "a_cut.details.json").write_text(text[: len(text) // 2])
    (root / "newer.details.json").write_text(json.dumps(json.loads(text) | {"format_version": 99}))
    return root


@pytest.fixture(scope="session")
def digits(folder):
    return read_details(folder / "digits/details.json")


@pytest.fixture(scope="session")
def served(folder, tmp_path_factory):
    """Those and more, for the browser: one server for all lets its tests share one loaded page."""
    root = shutil.copytree(folder, tmp_path_factory.mktemp("served") / "dumps")
    shutil.copytree(ROOT / "tests/released/first/snapshot", root / "format_1")
    (root / "board.toml").write_text('base = "VE2802"\nname = "BOARD"\n[profile]\nname = "<b>x"\nspill_passes = 500\n')
    profiled = {"ip": f"{root / 'board.toml'}:O16_A080_M3", "strategy": "greedy", "objective": "throughput"}
    compiled(conv_layers(2, 8, 16), root / "profiled", **profiled)
    compiled(rounds_model(), root / "rounds", batch=12, precision="int8")
    for name, edit in EDITS.items():
        document = json.loads((root / "rounds/details.json").read_text())
        edit(document)
        (root / name).mkdir()
        (root / name / "details.json").write_text(json.dumps(document))
    return root


@pytest.fixture(scope="session")
def rounds(served):
    """Two NPU partitions, each of five units in two full rounds and a short one."""
    return read_details(served / "rounds/details.json")


@pytest.fixture(scope="package")
def server(served):
    with serving(served) as running:
        yield running


@pytest.fixture(scope="package")
def tab():
    if not importlib.util.find_spec("playwright"):
        skip_outside_ci("playwright is not installed")
    if not find_chromium():
        skip_outside_ci("neither chromium nor google-chrome is on the PATH")
    with chromium() as browser:
        yield Analyzer(browser.new_page(viewport=WINDOW))


@pytest.fixture
def analyzer(tab):
    """Fails the test on any console error."""
    tab.faults.clear()
    tab.requests.clear()
    yield tab
    assert tab.faults == []


@pytest.fixture
def visit(analyzer, server):
    return lambda dump, rest="": analyzer.revisit(server.url, f"dump={dump}/details.json&{rest}")
