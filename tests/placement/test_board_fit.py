"""The fit still holds. The onnx package's ResNet-50 has the board's layers, and a Softmax."""

import functools
from pathlib import Path

import onnx
import pytest

from mapper.target import resolve_target
from mapper.target.board_timings import read_board_timings
from tests.placement.support import mapped, quantized_graph
from tests.small_models import ROOT

ROWS = read_board_timings(ROOT / "mapper" / "target" / "data" / "board_timings.csv")


@functools.cache
def resnet50():
    return quantized_graph(Path(onnx.__file__).parent / "backend" / "test" / "data" / "light" / "light_resnet50.onnx")


@pytest.mark.parametrize("row", [row for row in ROWS if row.model == "resnet50"], ids=lambda row: str(row.batch))
def test_resnet50_matches_the_board_without_a_spill(row):
    target = resolve_target(row.ip)
    found = mapped(resnet50(), target, row.batch, strategy=row.strategy)
    assert target.milliseconds(found.timeline.cycles) == pytest.approx(row.ms, rel=0.1)
    assert all(region.kind != "scratch" for region in found.program.regions)
