"""Tells the user of each loss of accuracy that the compile sees and does not cure."""

from collections.abc import Iterator, Mapping
from itertools import islice

from mapper.ir.graph import Graph
from mapper.ir.network import Network
from mapper.options import QuantizeSettings
from mapper.progress import Progress
from mapper.quantize.budget import NOISE_CHECK_MACS, affordable_runs, is_light
from mapper.quantize.calibration.holdout import TestData
from mapper.quantize.calibration.observe import synthetic_for
from mapper.quantize.calibration.statistics import GraphStatistics
from mapper.quantize.evaluation import CpuStepError, Evaluator
from mapper.quantize.mixed.scoring import Scorer, smooth_outputs
from mapper.quantize.settings import Quantized
from mapper.quantize.sqnr import FLOOR_DB, SILENT_POWER
from mapper.quantize.structure import graphs_of, only_selects
from snapshot_format import operators as ops

FEWEST_STEPS = 2


def shortfall(quantized: Quantized, settings: QuantizeSettings) -> str | None:
    """What to tell the user if the measured accuracy is under the target."""
    if quantized.accuracy is None or quantized.accuracy.sqnr_db >= settings.min_sqnr_db:
        return None
    measured = f"the worst output measures {quantized.accuracy.sqnr_db:.1f} dB, under {settings.min_sqnr_db:g} dB"
    if settings.precision == "auto":
        return f"{measured}, and BF16 throughout would not reach that either. Lower --min-sqnr to accept it."
    return f"{measured}. --precision auto promotes the layers that lose most, to BF16 or to the CPU."


def warn_if_coarse_on_noise(network: Network, bf16: Network, progress: Progress) -> None:
    """Noise can show that BF16 is too coarse, though not that it is enough. A slow model is not tried.

    Nor is a decoder: a cache of noise makes a trained one amplify rounding far more than any text does.
    """
    if network.decoder or not network.npu_subgraphs or not affordable_runs(network, NOISE_CHECK_MACS):
        return
    try:
        scorer = Scorer(network, TestData(tuple(synthetic_for(network))), Evaluator(), least_power=SILENT_POWER)
    except CpuStepError:  # Some CPU operator refuses random values.
        return
    if (sqnr_db := scorer.sqnr_db(bf16)) < FLOOR_DB:
        progress.warn(
            f"BF16 may be too coarse for this model: on random inputs an output is at {sqnr_db:.1f} dB. "
            "Give --calibration DATA, so that the compile can measure it and move the cause to the CPU."
        )


def warn_of_flipped_decisions(network: Network, built: Network, data: TestData, progress: Progress) -> None:
    """A large detector is not sent to the CPU for a borderline box, so its decisions have not been measured yet."""
    if is_light(network) or not (names := sorted({each.name for each in network.outputs} - smooth_outputs(network))):
        return
    if (sqnr_db := Scorer(network, data, Evaluator(), decisions=True).sqnr_db(built)) < FLOOR_DB:
        progress.warn(
            f"rounding changes some of the decisions in {', '.join(map(repr, names))}: the worst is at {sqnr_db:.1f} "
            "dB, though the NPU's own results are right. See how often with `mapper verify`, or raise --min-sqnr."
        )


def warn_of_rounded_parts(built: Network, statistics: Mapping[int, GraphStatistics], progress: Progress) -> None:
    for step, graph in graphs_of(built):
        for message in islice(_rounded_away(graph, statistics[step]), 1):
            progress.warn(message)


def _rounded_away(graph: Graph, statistics: GraphStatistics) -> Iterator[str]:
    """A message for each Concat with an operand that spans next to nothing of its 8-bit result."""
    for layer in graph.layers:
        number = graph.tensors[layer.output].type
        if isinstance(layer.stages[0].operator, ops.Concat) and only_selects(layer) and number.is_integer:
            small = (
                name
                for name in layer.inputs
                if name in statistics and 0 < statistics[name].magnitude < FEWEST_STEPS * number.scale
            )
            if name := next(small, None):
                yield (
                    f"{layer.name!r} joins {name!r} to far larger values, and INT8 rounds it to almost nothing. "
                    "Use --precision auto, or name the layers that read it with --bf16-layer."
                )
