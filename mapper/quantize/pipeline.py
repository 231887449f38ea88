"""Quantization from start to end."""

from collections.abc import Callable

from mapper.data import Executions
from mapper.ir.graph import FloatWeights
from mapper.ir.network import Network
from mapper.progress import Progress
from mapper.quantize.calibration import calibrate, calibrate_synthetic
from mapper.quantize.conversion import GraphQuantizer
from mapper.quantize.evaluation import Evaluator
from mapper.quantize.given import is_prequantized, lacks_types, with_implied_types
from mapper.quantize.settings import Calibration, Quantized, QuantizeSettings
from mapper.quantize.structure import graphs_of, map_graphs
from snapshot_format.layer import LayerSpec

SYNTHETIC_WARNING = (
    "calibrated on synthetic data: the timings hold, but the accuracy does not. Give --calibration DATA for real use."
)


def quantize(
    network: Network,
    settings: QuantizeSettings,
    data: Executions | None,
    *,
    layer_cycles: Callable[[LayerSpec], float],
    progress: Progress,
) -> Quantized:
    """Gives every result of a fused float network its type. Only `mixed` asks `layer_cycles`."""
    network = map_graphs(network, lambda _, graph: with_implied_types(graph))
    calibration = _calibration_needed(network, settings, data is not None)
    evaluator = Evaluator()
    statistics = {}
    if calibration == "synthetic":
        progress.warn(SYNTHETIC_WARNING)
        statistics = calibrate_synthetic(network, evaluator, progress)
    elif calibration == "data" and data is not None:
        statistics = calibrate(network, data, evaluator, progress)
    float_layers = {
        layer.name
        for _, graph in graphs_of(network)
        for layer in graph.layers
        if settings.precision == "bf16" and isinstance(layer.stages[0].weights, FloatWeights)
    }
    progress.step("Quantizing")
    result = map_graphs(
        network,
        lambda step, graph: GraphQuantizer(graph, statistics.get(step), settings.power_of_two_scales).quantize(
            float_layers
        ),
    )
    return Quantized(result, calibration)


def _calibration_needed(network: Network, settings: QuantizeSettings, has_data: bool) -> Calibration:
    if is_prequantized(network):
        return "data" if has_data and settings.precision != "bf16" and lacks_types(network) else "model"
    if settings.precision == "bf16" or not network.npu_subgraphs:
        return "none"
    return "data" if has_data else "synthetic"
