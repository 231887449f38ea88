"""Calibrates a network once, and then builds it for any choice of BF16 layers."""

from collections.abc import Collection

from mapper.data import Executions
from mapper.ir.network import Network
from mapper.progress import Progress
from mapper.quantize.calibration import calibrate, calibrate_synthetic
from mapper.quantize.conversion import GraphQuantizer
from mapper.quantize.equalization import equalize
from mapper.quantize.settings import Calibration
from mapper.quantize.statistics import GraphStatistics
from mapper.quantize.structure import graphs_of, map_graphs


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
        self.statistics: dict[int, GraphStatistics] = {}
        if calibration == "synthetic":
            self.statistics = calibrate_synthetic(network, progress)
        elif calibration == "data" and data is not None:
            self.statistics = calibrate(network, data, progress)
            progress.step("Equalizing")
            equalized = {step: equalize(graph, self.statistics[step]) for step, graph in graphs_of(network)}
            network = map_graphs(network, lambda step, _: equalized[step][0])
            self.statistics = {step: statistics for step, (_, statistics) in equalized.items()}
        self.network = network
        """Still in float32, and with the model's own outputs."""
        progress.step("Quantizing")
        self._quantizers = {
            step: GraphQuantizer(graph, self.statistics.get(step), power_of_two) for step, graph in graphs_of(network)
        }

    def build(self, float_layers: Collection[str]) -> Network:
        return map_graphs(self.network, lambda step, _: self._quantizers[step].quantize(float_layers))
