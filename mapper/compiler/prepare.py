"""The half of the pipeline that needs no placement: lower, fuse and quantize."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from mapper.compiler.planned import unplanned_nodes
from mapper.compiler.stage_settings import partition_choice
from mapper.frontend import Model
from mapper.frontend.partition import build_network, dropped_scales_warning
from mapper.io.data import Executions, open_data
from mapper.ir.network import Network
from mapper.ir.passes.fuse import fuse
from mapper.ir.validate import validate_network
from mapper.options import Options, QuantizeSettings
from mapper.placement import read_plans
from mapper.placement.cost.layer import layer_cycles
from mapper.progress import Progress
from mapper.quantize import Quantized, imprecise_nodes, needs_cpu, quantize, shortfall, without_outliers
from snapshot_format.summary import PromotedLayer
from snapshot_format.target import Target


@dataclass(frozen=True, eq=False)
class Prepared:
    model: Model
    options: Options
    """Those that it was quantized with."""
    failsafe: Mapping[str, str]
    """The nodes that could not be placed, each with the reason."""
    lowered: Network
    quantized: Quantized


def prepare(
    model: Model, options: Options, target: Target, progress: Progress, failsafe: Mapping[str, str] | None = None
) -> Prepared:
    """`target` prices the BF16 layers that a search weighs, and with the batch the nodes that border on the CPU."""
    failsafe, settings = failsafe or {}, options.only(QuantizeSettings)
    cycles = partial(layer_cycles, device=target.device)
    choice = partition_choice(model, options, target)

    unplanned: dict[str, str] = {}

    def lower(imprecise: Mapping[str, str]) -> Network:
        return _valid(build_network(model, failsafe=failsafe, imprecise={**unplanned, **imprecise}, choice=choice))

    def fuse_and_quantize(network: Network) -> Quantized:
        result = quantize(_valid(fuse(network)), settings, data, layer_cycles=cycles, progress=progress)
        validate_network(result.network)
        return result

    progress.step("Lowering")
    if options.plan and (unplanned := unplanned_nodes(model, read_plans(options.plan), lower)):
        progress.warn(
            f"{options.plan} has no layer for {next(iter(unplanned))!r}, so the CPU runs {len(unplanned)} of the nodes "
            "that the NPU could. Compile without --plan to place them."
        )
    lowered = lower({})
    warn_of_reading(model, lowered, progress)
    data = calibration_data(lowered, options, progress)
    quantized = fuse_and_quantize(lowered)
    if (
        data
        and (bf16 := quantized.accuracy)
        and needs_cpu(settings, bf16.sqnr_db)
        and (imprecise := imprecise_nodes(lowered, lambda nodes: fuse(lower(nodes)), settings, data, progress))
    ):
        before, lowered = lowered, lower(imprecise)
        moved = _moved_to_cpu(before, lowered)
        progress.warn(
            f"BF16 leaves the worst output at {bf16.sqnr_db:.1f} dB, so the CPU runs {len(moved)} of the nodes in "
            "float. --precision mixed keeps them on the NPU, at the cost of that accuracy."
        )
        quantized = fuse_and_quantize(lowered)
        quantized = replace(quantized, promoted=(*moved, *quantized.promoted))
    if warning := shortfall(quantized, settings):
        progress.warn(warning)
    return Prepared(model, options, failsafe, lowered, quantized)


def warn_of_reading(model: Model, lowered: Network, progress: Progress) -> None:
    """Of what was assumed of the model, or dropped from it."""
    for warning in filter(None, (*model.warnings, dropped_scales_warning(model, lowered))):
        progress.warn(warning)


def _valid(network: Network) -> Network:
    validate_network(network)
    return network


def calibration_data(network: Network, options: Options, progress: Progress) -> Executions | None:
    if options.calibration is None:
        return None
    images = options.images()
    data = open_data(
        options.calibration, network.inputs, images=images, limit=options.calibration_count, progress=progress
    )
    if network.inputs and not any(np.count_nonzero(array) for execution in data for array in execution):
        progress.warn("the calibration data is all zeros, so the accuracy does not hold. Give real inputs.")
    return without_outliers(data, network.inputs, progress)


def _moved_to_cpu(before: Network, after: Network) -> list[PromotedLayer]:
    known = {node.name for step in before.cpu_subgraphs for node in step.nodes}
    nodes = (node for step in after.cpu_subgraphs for node in step.nodes if node.name not in known)
    return [PromotedLayer(node.name, (node.name,), "cpu", node.reason) for node in nodes]
