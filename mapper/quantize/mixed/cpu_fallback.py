"""Finds the nodes for which even BF16 is too coarse, so that the CPU can run them in float."""

from collections.abc import Callable, Mapping, Sequence

from mapper.io.data import Executions
from mapper.ir.network import Network
from mapper.options.table import DEFAULT_MIN_SQNR_DB, QuantizeSettings
from mapper.progress import Progress
from mapper.quantize.calibration.holdout import divide
from mapper.quantize.evaluation import Evaluator
from mapper.quantize.given import is_prequantized
from mapper.quantize.mixed.scoring import Scorer
from mapper.quantize.mixed.search import MARGIN_DB, fewest
from mapper.quantize.mixed.selection import operations, tail_layers
from mapper.quantize.mixed.sensitivity import Sensitivity, bf16_swaps, measure_sensitivities
from mapper.quantize.network_quantizer import in_bf16
from mapper.quantize.sqnr import FLOOR_DB
from mapper.quantize.structure import graphs_of

TOO_COARSE = "BF16 is too coarse for it"


def needs_cpu(settings: QuantizeSettings, sqnr_db: float) -> bool:
    """With the margin, so that other data is right too."""
    return settings.precision == "auto" and sqnr_db < min(settings.min_sqnr_db, FLOOR_DB) + MARGIN_DB


def imprecise_nodes(
    lowered: Network,
    fused_without: Callable[[Mapping[str, str]], Network],
    settings: QuantizeSettings,
    data: Executions,
    progress: Progress,
) -> dict[str, str]:
    """The fewest nodes, each with its reason, that must leave the NPU for the rest to be right in BF16.

    `lowered` is not fused, so that a Sub can leave without the Conv that it would be fused into.
    `fused_without` partitions and fuses the model again, with some nodes on the CPU.
    """
    goal_db = min(settings.min_sqnr_db, DEFAULT_MIN_SQNR_DB) + MARGIN_DB
    evaluator = Evaluator()
    _, test_data = divide(data, lowered, hold_out=True)
    swaps = bf16_swaps(lowered, in_bf16(lowered), evaluator)
    if keeps_scales := is_prequantized(lowered):
        # Before a quantizer, any change flips some of its roundings, and the CPU would cure only our measure of that.
        tail = tail_layers(lowered, with_last_convs=False)
        swaps = {name: tasks for name, tasks in swaps.items() if name in tail}
    sensitivities = measure_sensitivities(lowered, swaps, Scorer(lowered, test_data, evaluator), progress)
    npu_steps = {step for step, _ in graphs_of(lowered)}
    on_npu = [node.name for node in lowered.nodes if node.step in npu_steps]
    nodes = {layer.name: layer.nodes for _, graph in graphs_of(lowered) for layer in graph.layers}
    work = {layer.name: operations(graph, layer) for _, graph in graphs_of(lowered) for layer in graph.layers}
    cut_work = sum(work.values()) / len(work)  # A cheap node may still cut a subgraph in two.
    ranked = sorted(sensitivities, key=lambda each: -each.noise_share / sum(cut_work + work[n] for n in each.layers))

    def reasons(moved: Sequence[Sensitivity]) -> dict[str, str]:
        causes = {node: each for each in reversed(moved) for name in each.layers for node in nodes[name]}
        return {name: f"{TOO_COARSE}: {causes[name].reason('BF16')}" for name in on_npu if name in causes}

    def is_enough(moved: Sequence[Sensitivity]) -> bool:
        progress.step(f"Measuring accuracy with {len(reasons(moved))} of the nodes on the CPU")
        network = fused_without(reasons(moved))
        return Scorer(network, test_data, evaluator).sqnr_db(in_bf16(network)) >= goal_db

    if (chosen := fewest(ranked, is_enough, lowered, test_data)) is not None:
        return reasons(chosen)
    return {} if keeps_scales else dict.fromkeys(on_npu, f"{TOO_COARSE}: no fewer nodes on the CPU are enough")
