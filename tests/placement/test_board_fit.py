"""The fit still holds. The onnx package's ResNet-50 has the board's layers, and a Softmax."""

import functools
from pathlib import Path

import onnx
import pytest

from mapper.progress import Progress
from mapper.tools.calibrate.timings import read_timings
from tests.placement.support import mapped, quantized_graph
from tests.small_models import ROOT

ROWS = read_timings(ROOT / "mapper" / "target" / "data" / "timings.csv", Progress())


@functools.cache
def resnet50():
    return quantized_graph(Path(onnx.__file__).parent / "backend" / "test" / "data" / "light" / "light_resnet50.onnx")


@pytest.mark.parametrize(
    "row", [row for row in ROWS if row.model == "resnet50_224"], ids=lambda row: f"{row.target.ip}-{row.batch}"
)
def test_resnet50_matches_each_board(row):
    units = row.target.columns // row.target.device.unit_columns if row.strategy == "tensor_parallel" else None
    found = mapped(resnet50(), row.target, row.batch, strategy="data_parallel", tp_size=units)
    assert row.target.milliseconds(found.timeline.cycles) == pytest.approx(row.npu_ms, rel=0.1)
    if row.strategy == "data_parallel":  # AMD's logs show that it spills nothing.
        assert all(region.kind != "scratch" for region in found.program.regions)
