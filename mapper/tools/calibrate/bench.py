"""Simulates the rows of a table of timings under any constants."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Final, NamedTuple

import numpy as np
from msgspec.structs import replace

from mapper.compiler.collector import without_cycle_collection
from mapper.errors import MapperError
from mapper.machine.simulator import simulate
from mapper.options import Options
from mapper.progress import Progress
from mapper.report import Compiled
from mapper.report.leanings import leanings_of
from mapper.tools.calibrate.constants import CONSTANTS, with_costs
from mapper.tools.calibrate.least_squares import Floats, cost_scales
from mapper.tools.calibrate.timings import BoardTiming
from mapper.tools.prepared_model import PreparedModel, shapes_for, was_interrupted
from snapshot_format.target import Device, Leanings

_PROBE_SHARE: Final = 0.2
"""Of a cost. Smaller steps would measure the chance order of a few transfers."""


class Prediction(NamedTuple):
    ms: float
    slopes_ms: Floats
    """For a unit of each cost."""
    leanings: Leanings


def model_path(folder: Path, row: BoardTiming) -> Path:
    return folder / f"{row.model}.onnx"


class Bench:
    def __init__(
        self, rows: Sequence[BoardTiming], folder: Path, shapes: Mapping[str, tuple[int, ...]], progress: Progress
    ) -> None:
        if missing := next((path for row in rows if not (path := model_path(folder, row)).is_file()), None):
            raise MapperError(f"there is no model {missing}. Correct its row, or give its folder with --models.")
        self._progress = progress
        self._models: dict[tuple[str, str], PreparedModel] = {}
        for row in rows:
            if (row.model, row.precision) not in self._models:
                path = model_path(folder, row)
                options = Options(
                    precision="int8" if row.precision == "int8" else "bf16", input_shape=shapes_for(path, shapes)
                )
                self._models[row.model, row.precision] = model = PreparedModel(path, options, _Silent())
                self._require_npu_work(row, model)

    def ms(self, row: BoardTiming, device: Device) -> float:
        """What `mapper compile` would report."""
        return _simulated_ms(self._place(row, device))

    @without_cycle_collection()
    def predict(self, row: BoardTiming, device: Device, probed: Sequence[int]) -> Prediction:
        """The slopes are those of the same programs, which is far quicker than placing them again."""
        compiled = self._place(row, device)
        ms, costs = _simulated_ms(compiled), np.array([constant.cost(device) for constant in CONSTANTS], float)
        slopes_ms = np.zeros(len(costs))
        for index in probed:
            dearer = costs.copy()
            dearer[index] += _PROBE_SHARE * cost_scales(costs)[index]
            target = replace(row.target, device=with_costs(device, dearer.tolist()))
            dearer_ms = target.milliseconds(sum(simulate(each.program, target).cycles for each in compiled.mapped))
            slopes_ms[index] = (dearer_ms - ms) / (CONSTANTS[index].cost(target.device) - costs[index])
        timed = [(each.program, each.timeline) for each in compiled.mapped]
        return Prediction(ms, slopes_ms, leanings_of(timed, compiled.target))

    def _place(self, row: BoardTiming, device: Device) -> Compiled:
        model = self._models[row.model, row.precision]
        compiled = model.place(replace(row.target, device=device), row.batch, row.strategy)
        if was_interrupted(compiled):
            raise KeyboardInterrupt
        if not compiled.mapped:
            raise MapperError(f"no layer of {row.model} fits on {row.target.ip}. Remove its rows.")
        return compiled

    def _require_npu_work(self, row: BoardTiming, model: PreparedModel) -> None:
        network = model.for_target(row.target).quantized.network
        if not network.npu_subgraphs:
            raise MapperError(f"no part of {row.model} runs on the NPU, so its time can fix nothing. Remove its rows.")
        if network.macs_npu < network.macs_total:
            self._progress.warn(
                f"{row.model} leaves {1 - network.macs_npu / network.macs_total:.1%} of its MACs on the CPU, which "
                "no simulated time includes. Its rows are right only if the board's compiler did the same."
            )


class _Silent(Progress):
    """A compile's warnings are of accuracy, which no timing depends on."""


def _simulated_ms(compiled: Compiled) -> float:
    return compiled.target.milliseconds(sum(each.timeline.cycles for each in compiled.mapped))
