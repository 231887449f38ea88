"""Quantization from start to end."""

from collections.abc import Callable
from itertools import islice

from mapper.data import Executions
from mapper.ir.graph import FloatWeights, IntegerWeights
from mapper.ir.network import Network
from mapper.progress import Progress
from mapper.quantize.builder import Builder
from mapper.quantize.calibration import synthetic_for
from mapper.quantize.evaluation import Evaluator
from mapper.quantize.given import is_prequantized, lacks_types, with_implied_types
from mapper.quantize.losses import rounded_away
from mapper.quantize.mixed import MARGIN_DB, Trial, extra_cycles, search
from mapper.quantize.scoring import Scorer
from mapper.quantize.selection import last_layers, layers_of, named_layers, tail_layers
from mapper.quantize.sensitivity import measure_sensitivities
from mapper.quantize.settings import MixedOutcome, Quantized, QuantizeSettings
from mapper.quantize.structure import graphs_of, map_graphs
from snapshot_format.layer import LayerSpec
from snapshot_format.manifest import Calibration

SYNTHETIC_WARNING = (
    "calibrated on synthetic data: the timings hold, but the accuracy does not. Give --calibration DATA for real use."
)
PARTLY_QUANTIZED_WARNING = (
    "the model leaves some Conv or MatMul in float, so those run in BF16. Give --calibration DATA to quantize them too."
)
JUDGED_EXECUTIONS = 32
PROBE_EXECUTIONS = 4


def quantize(
    network: Network,
    settings: QuantizeSettings,
    data: Executions | None,
    *,
    layer_cycles: Callable[[LayerSpec], float],
    progress: Progress,
) -> Quantized:
    """Gives every result of a fused float network its type. Only `mixed` asks `layer_cycles`."""
    calibration = calibration_kind(network, settings, data is not None)
    network = map_graphs(network, lambda _, graph: with_implied_types(graph))
    float_layers = _fixed_float_layers(network, settings)
    if calibration == "synthetic":
        progress.warn(SYNTHETIC_WARNING)
    elif calibration == "model" and settings.precision != "bf16" and lacks_types(network):
        progress.warn(PARTLY_QUANTIZED_WARNING)
    builder = Builder(network, calibration, data, settings.power_of_two_scales, progress)
    if settings.precision == "mixed" and builder.statistics:
        trial, outcome = _mix(builder, data, float_layers, settings, layer_cycles, progress)
        return Quantized(trial.network, calibration, outcome)
    network = builder.build(float_layers)
    for step, graph in graphs_of(network) if calibration == "data" else ():
        for message in islice(rounded_away(graph, builder.statistics[step]), 1):
            progress.warn(message)
    return Quantized(network, calibration)


def calibration_kind(network: Network, settings: QuantizeSettings, has_data: bool) -> Calibration:
    """Where the scales come from. What a quantized model leaves in float runs in BF16, unless there is data."""
    if is_prequantized(network):
        network = map_graphs(network, lambda _, graph: with_implied_types(graph))
        return "data" if has_data and settings.precision != "bf16" and lacks_types(network) else "model"
    if settings.precision == "bf16" or not network.npu_subgraphs:
        return "none"
    if has_data:
        return "data"
    return "none" if settings.precision == "auto" else "synthetic"


def _fixed_float_layers(network: Network, settings: QuantizeSettings) -> frozenset[str]:
    names = named_layers(network, settings.bf16_layers)
    if settings.precision == "bf16":
        names.update(each.name for each in layers_of(network) if isinstance(each.stages[0].weights, FloatWeights))
    if settings.precision == "mixed" and settings.mixed_ratio is not None:
        names |= last_layers(network, settings.mixed_ratio)
    if settings.precision == "mixed" and settings.mixed_selection != "sensitivity":
        names |= tail_layers(network, with_last_convs=settings.mixed_selection == "before_last_conv")
    return frozenset(names)


def _mix(
    builder: Builder,
    data: Executions | None,
    fixed: frozenset[str],
    settings: QuantizeSettings,
    layer_cycles: Callable[[LayerSpec], float],
    progress: Progress,
) -> tuple[Trial, MixedOutcome]:
    network = builder.network
    evaluator = Evaluator()
    judged_on = list((data or synthetic_for(network)).spread(JUDGED_EXECUTIONS))
    scorer = Scorer(network, builder.statistics, judged_on, evaluator)

    def attempt(float_layers: frozenset[str]) -> Trial:
        built = builder.build(float_layers)
        progress.step(f"Measuring accuracy with {len(float_layers)} of the layers in BF16")
        return Trial(float_layers, built, scorer.sqnr_db(built))

    int8 = attempt(frozenset())
    chosen = attempt(fixed) if fixed else int8
    by_rule = settings.mixed_selection != "sensitivity" or settings.mixed_ratio is not None
    if not by_rule and chosen.sqnr_db < settings.min_sqnr_db + MARGIN_DB:
        every_layer = fixed | {
            each.name for each in layers_of(network) if not isinstance(each.stages[0].weights, IntegerWeights)
        }
        executions = min(PROBE_EXECUTIONS, len(scorer.data))
        sensitivities = measure_sensitivities(network, int8.network, scorer, executions, evaluator, progress)
        cycles = extra_cycles(int8.network, builder.build(every_layer), layer_cycles)
        chosen = search(chosen, every_layer, sensitivities, cycles, attempt, settings.min_sqnr_db)

    names = tuple(each.name for each in layers_of(network) if each.name in chosen.float_layers)
    outcome = MixedOutcome(names, int8.sqnr_db, chosen.sqnr_db, None if by_rule else settings.min_sqnr_db)
    if not outcome.reached:
        progress.warn(
            f"mixed precision cannot reach {settings.min_sqnr_db:g} dB, even with every layer in BF16. "
            f"It stops at {chosen.sqnr_db:.1f} dB, with {len(names)} of them in BF16. Lower --min-sqnr to accept that."
        )
    return chosen, outcome
