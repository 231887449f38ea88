"""Calibrates a network once, and then builds it for any choice of BF16 layers."""

from collections.abc import Collection

from threadpoolctl import threadpool_limits

from mapper.data import Executions
from mapper.ir.network import Network
from mapper.progress import Progress
from mapper.quantize.calibration import calibrate, calibrate_synthetic
from mapper.quantize.conversion import GraphQuantizer
from mapper.quantize.equalization import equalize, joins_unlike_parts
from mapper.quantize.statistics import GraphStatistics
from mapper.quantize.structure import graphs_of, map_graphs
from snapshot_format.manifest import Calibration


class Builder:
    """Synthetic data skips the refinements, since the accuracy does not hold with it anyway."""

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
        progress.step("Quantizing")
        equalized = {
            step: equalize(graph, self.statistics[step])
            for step, graph in graphs_of(network)
            if self.statistics and (calibration == "data" or joins_unlike_parts(graph, self.statistics[step]))
        }
        network = map_graphs(network, lambda step, graph: equalized[step][0] if step in equalized else graph)
        self.statistics.update({step: statistics for step, (_, statistics) in equalized.items()})
        self.network = network
        """Still in float32, and with the model's own outputs."""
        self._quantizers = {
            step: GraphQuantizer(graph, self.statistics.get(step), power_of_two) for step, graph in graphs_of(network)
        }

    def build(self, float_layers: Collection[str]) -> Network:
        # BLAS may sum in another order on more threads, and one last bit can change many rounded weights.
        with threadpool_limits(1):
            return map_graphs(self.network, lambda step, _: self._quantizers[step].quantize(float_layers))
