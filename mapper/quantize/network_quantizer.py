"""Calibrates a network once, and then builds it for any choice of BF16 layers."""

from collections.abc import Collection

from threadpoolctl import threadpool_limits

from mapper.io.data import Executions
from mapper.ir.network import Network
from mapper.options import QuantizeSettings
from mapper.progress import Progress
from mapper.quantize.calibration.observe import calibrate, calibrate_synthetic
from mapper.quantize.calibration.pooling import pooled_over_repeats
from mapper.quantize.calibration.statistics import GraphStatistics
from mapper.quantize.equalization.factors import equalize, joins_unlike_parts
from mapper.quantize.equalization.input_units import unlike_inputs, with_even_channels
from mapper.quantize.graph_quantizer import GraphQuantizer
from mapper.quantize.mixed.selection import float_weight_layers
from mapper.quantize.structure import graphs_of, map_graphs
from snapshot_format.manifest import Calibration


class NetworkQuantizer:
    """Synthetic data skips the refinements, since the accuracy does not hold with it anyway."""

    def __init__(
        self,
        network: Network,
        calibration: Calibration,
        data: Executions | None,
        settings: QuantizeSettings,
        progress: Progress,
    ) -> None:
        self.statistics: dict[int, GraphStatistics] = {}
        if calibration == "synthetic":
            self.statistics = calibrate_synthetic(network, progress)
        elif calibration == "data" and data is not None:
            self.statistics = calibrate(network, data, progress)
        progress.step("Quantizing")
        self._quantizers: dict[int, GraphQuantizer] = {}
        for step, graph in graphs_of(network):
            statistics, unlike = self.statistics.get(step), frozenset[str]()
            if statistics is not None and calibration == "data":
                unlike = unlike_inputs(graph, statistics)
                for name in sorted(unlike):
                    graph, statistics = with_even_channels(graph, statistics, name)
            if statistics is not None and (calibration == "data" or joins_unlike_parts(graph, statistics)):
                graph, statistics = equalize(graph, statistics)
            if statistics is not None:
                self.statistics[step] = statistics = pooled_over_repeats(graph, statistics)
            symmetric = {*graph.inputs, *graph.outputs} if settings.symmetric_io else set()
            self._quantizers[step] = GraphQuantizer(graph, statistics, settings.power_of_two_scales, unlike, symmetric)
        self.network = map_graphs(network, lambda step, _: self._quantizers[step].graph)
        """Still in float32, and with the model's own outputs."""

    def build(self, float_layers: Collection[str]) -> Network:
        # BLAS may sum in another order on more threads, and one last bit can change many rounded weights.
        with threadpool_limits(1):
            return map_graphs(self.network, lambda step, _: self._quantizers[step].quantize(float_layers))


def in_bf16(network: Network) -> Network:
    """Everything that the model does not quantize itself, in BF16."""
    return NetworkQuantizer(network, "none", None, QuantizeSettings(), Progress()).build(float_weight_layers(network))
