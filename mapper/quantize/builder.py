"""Calibrates a network once, and then builds it for any choice of BF16 layers."""

from collections.abc import Collection

from mapper.data import Executions
from mapper.ir.network import Network
from mapper.progress import Progress
from mapper.quantize.bias import correct_biases
from mapper.quantize.calibration import calibrate, calibrate_synthetic
from mapper.quantize.conversion import GraphQuantizer
from mapper.quantize.equalization import equalize
from mapper.quantize.evaluation import Evaluator
from mapper.quantize.settings import Calibration
from mapper.quantize.statistics import GraphStatistics
from mapper.quantize.structure import graphs_of, map_graphs

RESIDENT_BYTES = 1 << 29
"""Bias correction holds the live tensors of all its executions at once."""
LIVE_TENSORS = 4
MOST_RESIDENT_EXECUTIONS = 128


class Builder:
    """Only the user's data gets the refinements: with synthetic data the accuracy does not hold anyway."""

    def __init__(
        self,
        network: Network,
        calibration: Calibration,
        data: Executions | None,
        power_of_two: bool,
        progress: Progress,
    ) -> None:
        self.evaluator = Evaluator()
        self.network = network
        """In float32, equalized."""
        self.statistics: dict[int, GraphStatistics] = {}
        self.resident: Executions | None = None
        """As much of the user's data as can be worked on at once."""
        self._progress = progress
        if calibration == "synthetic":
            self.statistics = calibrate_synthetic(network, self.evaluator, progress)
        elif calibration == "data" and data is not None:
            self._calibrate(data)
        progress.step("Quantizing")
        self._quantizers = {
            step: GraphQuantizer(graph, self.statistics.get(step), power_of_two)
            for step, graph in graphs_of(self.network)
        }

    def draft(self, float_layers: Collection[str]) -> Network:
        """With the final types, but biases not yet corrected."""
        return map_graphs(self.network, lambda step, _: self._quantizers[step].quantize(float_layers))

    def build(self, float_layers: Collection[str]) -> Network:
        draft = self.draft(float_layers)
        if self.resident is None:
            return draft
        return correct_biases(
            self.network, draft, self._resident_statistics, self.resident, self.evaluator, self._progress
        )

    def _calibrate(self, data: Executions) -> None:
        statistics = calibrate(self.network, data, self.evaluator, self._progress)
        self._progress.step("Equalizing")
        equalized = {step: equalize(graph, statistics[step]) for step, graph in graphs_of(self.network)}
        self.network = map_graphs(self.network, lambda step, _: equalized[step][0])
        self.statistics = self._resident_statistics = {step: each[1] for step, each in equalized.items()}

        tensors = (each for _, graph in graphs_of(self.network) for each in graph.tensors.values() if each.data is None)
        room = RESIDENT_BYTES // (LIVE_TENSORS * max(each.size_bytes for each in tensors))
        resident = list(data.spread(max(2, min(room, MOST_RESIDENT_EXECUTIONS))))
        self.resident = Executions(len(resident), resident.__iter__)
        if len(self.resident) < len(data):
            self._resident_statistics = calibrate(self.network, self.resident, self.evaluator, self._progress)
