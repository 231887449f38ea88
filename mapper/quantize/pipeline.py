"""Quantization from start to end."""

from collections.abc import Callable, Mapping

from mapper.errors import MapperError
from mapper.io.data import Executions
from mapper.ir.network import Network
from mapper.options import QuantizeSettings
from mapper.progress import Progress
from mapper.quantize.calibration.holdout import TestData, divide, is_too_little
from mapper.quantize.calibration.observe import synthetic_for, unbounded_layer
from mapper.quantize.evaluation import Evaluator
from mapper.quantize.given import is_prequantized, lacks_types, with_implied_types, with_unpacked_weights
from mapper.quantize.losses import warn_if_coarse_on_noise, warn_of_flipped_decisions, warn_of_rounded_parts
from mapper.quantize.mixed.cpu_fallback import needs_cpu
from mapper.quantize.mixed.promotion import Mixer
from mapper.quantize.mixed.scoring import Scorer
from mapper.quantize.mixed.search import MARGIN_DB
from mapper.quantize.mixed.selection import float_weight_layers, last_layers, layers_of, named_layers, tail_layers
from mapper.quantize.network_quantizer import NetworkQuantizer, in_bf16
from mapper.quantize.settings import Accuracy, Quantized
from mapper.quantize.sqnr import FLOOR_DB
from mapper.quantize.states import unbounded_readers, with_carried_states
from mapper.quantize.structure import map_graphs
from snapshot_format.layer import LayerSpec
from snapshot_format.manifest import Calibration
from snapshot_format.summary import MixedPrecision, PromotedLayer

SYNTHETIC_WARNING = (
    "calibrated on synthetic data: the timings hold, but the accuracy does not. Give --calibration DATA for real use."
)
TOO_LITTLE_DATA = "the calibration data has too few distinct inputs to set INT8's scales and test them"
GROWING_STATE = "it reads what follows from a state that can grow past any calibrated range"
PARTLY_QUANTIZED_WARNING = (
    "the model leaves some Conv or MatMul in float, so those run in BF16. Give --calibration DATA to quantize them too."
)


def quantize(
    network: Network,
    settings: QuantizeSettings,
    data: Executions | None,
    *,
    layer_cycles: Callable[[LayerSpec], float],
    progress: Progress,
) -> Quantized:
    """Gives every result of a fused float network its type. Only a search for BF16 layers asks `layer_cycles`."""
    calibration = calibration_kind(network, settings, data is not None)
    network = map_graphs(network, lambda _, graph: with_implied_types(graph))
    if settings.unpack_weights:
        network = map_graphs(network, lambda _, graph: with_unpacked_weights(graph))
    requested = _requested_layers(network, settings)
    data = data and with_carried_states(data, network)
    if calibration in ("data", "synthetic"):
        requested = dict.fromkeys(unbounded_readers(network), GROWING_STATE) | requested
        return _calibrated(network, settings, data, requested, layer_cycles, progress)
    if calibration == "model" and settings.precision != "bf16" and lacks_types(network):
        progress.warn(PARTLY_QUANTIZED_WARNING)
    float_layers = {*requested, *(float_weight_layers(network) if settings.precision == "bf16" else ())}
    built = NetworkQuantizer(network, calibration, None, settings, progress).build(float_layers)
    if data is None:
        if settings.precision == "auto" and calibration == "none":
            warn_if_coarse_on_noise(network, built, progress)
        return Quantized(built, calibration)
    progress.step("Measuring accuracy")
    _, test_data = divide(data, network, hold_out=False)
    count = len(test_data.executions)
    return Quantized(built, calibration, Accuracy(Scorer(network, test_data, Evaluator()).sqnr_db(built), count, count))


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


def _calibrated(
    network: Network,
    settings: QuantizeSettings,
    data: Executions | None,
    requested: Mapping[str, str],
    layer_cycles: Callable[[LayerSpec], float],
    progress: Progress,
) -> Quantized:
    calibration: Calibration = "synthetic" if data is None else "data"
    if data is None:
        progress.warn(SYNTHETIC_WARNING)
        test_data = TestData(tuple(synthetic_for(network)))
    else:
        data, test_data = divide(data, network, hold_out=settings.searches)
    quantizer = NetworkQuantizer(network, calibration, data, settings, progress)
    if layer := unbounded_layer(quantizer.network, quantizer.statistics):
        cause = f"on the calibration data, the input of {layer!r} holds NaN, infinity or huge values"
        if settings.precision != "auto":
            raise MapperError(f"{cause}. Check the data's scaling, or use --precision auto.")
        progress.warn(f"{cause}, so such layers run in BF16. Check the data's scaling.")
    if data is None and settings.precision != "mixed":
        return Quantized(quantizer.build(requested.keys()), calibration, None, _promoted(network, requested))

    mixer = Mixer(quantizer, test_data, progress)
    start = chosen = mixer.attempt(requested)
    if settings.precision == "auto" and data and is_too_little(data, test_data):
        progress.warn(f"{TOO_LITTLE_DATA}, so the model runs in BF16. Give 16 or more, or --precision int8.")
        chosen = mixer.every_layer(start, in_bf16(network), TOO_LITTLE_DATA)
    elif settings.searches and start.sqnr_db < settings.min_sqnr_db + MARGIN_DB:
        reason = f"INT8 leaves the outputs at {start.sqnr_db:.1f} dB, and no fewer layers in BF16 are enough"
        chosen = mixer.every_layer(start, in_bf16(network), reason)
        if not needs_cpu(settings, max(start.sqnr_db, chosen.sqnr_db)):
            chosen = mixer.search(start, chosen, settings.min_sqnr_db, layer_cycles)
    if data is not None and not settings.searches:
        warn_of_rounded_parts(chosen.network, quantizer.statistics, progress)
    if data is not None and chosen.sqnr_db >= FLOOR_DB:
        warn_of_flipped_decisions(network, chosen.network, test_data, progress)

    promoted, mixed = _promoted(chosen.network, chosen.reasons), None
    if settings.precision == "mixed":
        mixed = MixedPrecision(
            bf16_layers=tuple(each.name for each in promoted),
            int8_sqnr_db=(mixer.attempt({}) if requested else start).sqnr_db,
            sqnr_db=chosen.sqnr_db,
            min_sqnr_db=settings.min_sqnr_db if settings.searches else None,
            reached=not settings.searches or chosen.sqnr_db >= settings.min_sqnr_db,
        )
    measured = len(test_data.executions) - test_data.blends
    accuracy = None if data is None else Accuracy(chosen.sqnr_db, measured, test_data.held_out)
    return Quantized(chosen.network, calibration, accuracy, promoted, mixed)


def _requested_layers(network: Network, settings: QuantizeSettings) -> dict[str, str]:
    """The layers that the user's flags put in BF16, each with the flag."""
    reasons: dict[str, str] = {}
    if settings.precision == "mixed" and settings.mixed_ratio is not None:
        reasons |= dict.fromkeys(last_layers(network, settings.mixed_ratio), "--mixed-ratio takes it")
    if settings.precision == "mixed" and settings.mixed_selection != "sensitivity":
        tail = tail_layers(network, with_last_convs=settings.mixed_selection == "before_last_conv")
        reasons |= dict.fromkeys(tail, "--mixed-selection takes it")
    return reasons | dict.fromkeys(named_layers(network, settings.bf16_layers), "--bf16-layer names it")


def _promoted(network: Network, reasons: Mapping[str, str]) -> tuple[PromotedLayer, ...]:
    layers = (each for each in layers_of(network) if each.name in reasons)
    return tuple(PromotedLayer(each.name, each.nodes, "bf16", reasons[each.name]) for each in layers)
