"""The pipeline: load, prepare, place, write.

`prepare` lowers and quantizes. One result serves any number of `place` calls, for other IPs,
batches and strategies. Nothing before `write` touches the disk.
"""

import contextlib
import time
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path

from mapper.compiler import destinations, stage_settings
from mapper.compiler.assemble import assemble
from mapper.compiler.backend import map_subgraph
from mapper.compiler.collector import without_cycle_collection
from mapper.compiler.loading import Source, load
from mapper.compiler.prefill import prefill_options, reading_weights_of, with_prefill
from mapper.compiler.prepare import Prepared, calibration_data, prepare, warn_of_reading
from mapper.errors import IllegalProgramError, MapperError, PlacementError
from mapper.frontend import Model
from mapper.frontend.partition import build_network
from mapper.io.forks import meanwhile
from mapper.io.output_guard import write_output
from mapper.io.output_kinds import PLAN
from mapper.ir.network import Network, NpuSubgraph
from mapper.ir.passes.fuse import fuse
from mapper.machine.checker import check
from mapper.options import Options, QuantizeSettings, SearchSettings
from mapper.placement import Plan, plans_json, read_plans
from mapper.placement.registry import check_strategy
from mapper.progress import Progress
from mapper.quantize import (
    calibration_kind,
    export_qdq,
)
from mapper.report import Compiled, build_coverage, build_details, write_dump
from mapper.report.compiled import MappedSubgraph
from mapper.target import resolve_target
from snapshot_format.details import Details
from snapshot_format.files import writing
from snapshot_format.manifest import NpuStep
from snapshot_format.summary import Coverage, Summary
from snapshot_format.target import Target

__all__ = ["Prepared", "check_model", "compile_model", "load", "place", "prepare", "write"]

_WORTH_FORKING_INSTRUCTIONS = 1000


def compile_model(source: Source, options: Options, progress: Progress) -> tuple[Summary, Path]:
    """The whole pipeline. Returns the summary and the snapshot's folder."""
    target = resolve_target(options.ip, progress)
    model = load(source, options, progress)
    folder = options.output or destinations.default_folder(target, model.name)
    destinations.check(folder, source, options, model.name)
    _check_early(model, options, target, progress)
    prepared = prepare(model, options, target, progress)
    with without_cycle_collection():
        compiled = _unchecked(prepared, options, target, progress)
        with _checking(compiled, progress):
            details = build_details(compiled)
        return _write(compiled, details, folder, options, progress), folder


def check_model(source: Source, options: Options, progress: Progress) -> tuple[Coverage, Network]:
    """The pipeline as far as partitioning: what would run where."""
    target = resolve_target(options.ip, progress)
    model = load(source, options, progress)
    batch = stage_settings.batch_size(model, options, target)
    progress.step("Lowering")
    network = build_network(model, choice=stage_settings.partition_choice(model, options, target))
    warn_of_reading(model, network, progress)
    has_data = calibration_data(network, options, progress) is not None
    calibration = calibration_kind(fuse(network), options.only(QuantizeSettings), has_data)
    coverage = build_coverage(
        network, target, strategy=options.strategy, precision=options.precision, batch=batch, calibration=calibration
    )
    return coverage, network


@without_cycle_collection()
def place(prepared: Prepared, options: Options, target: Target, progress: Progress) -> Compiled:
    """Maps and checks every NPU subgraph, and those of a decoder's prefill."""
    compiled = _unchecked(prepared, options, target, progress)
    with _checking(compiled, progress) as is_large:
        if is_large:
            _ = compiled.runs, compiled.leanings  # Every summary needs these simulations.
    return compiled


def _unchecked(prepared: Prepared, options: Options, target: Target, progress: Progress) -> Compiled:
    if options.objective == "throughput" and prepared.model.prefill:
        progress.warn("no weights can stay in L2 for --objective throughput: the prefill shares it.")
        options = replace(options, objective="latency")
    compiled = _place(prepared, options, target, progress)
    _warn_of_states_on_the_host(compiled, progress)
    if prepared.model.prefill is None:
        return compiled
    prefill = prepare(prepared.model.prefill, prefill_options(prepared.options), target, progress)
    return with_prefill(compiled, _place(prefill, prefill_options(options), target, progress, compiled), progress)


def _place(
    prepared: Prepared, options: Options, target: Target, progress: Progress, decode: Compiled | None = None
) -> Compiled:
    """A layer that cannot be placed goes to the CPU, and lowering starts again."""
    batch = stage_settings.batch_size(prepared.model, options, target)
    started = time.monotonic()
    while True:
        network = prepared.quantized.network
        network = network if decode is None else reading_weights_of(decode, network)
        try:
            mapped = tuple(_map_subgraphs(network, batch, options, target, started, progress))
            break
        except PlacementError as error:
            unplaced = _unplaced_nodes(network, error, prepared.failsafe)
            prepared = prepare(prepared.model, prepared.options, target, progress, {**prepared.failsafe, **unplaced})
    _refuse_shared_residence(mapped, decode is not None or prepared.model.prefill is not None, options)
    for node, reason in prepared.failsafe.items():
        progress.warn(f"node {node!r} cannot be placed on {target.ip}, and runs on the CPU: {reason}")
    strategy = "plan" if options.plan else options.strategy
    precision, images = prepared.options.precision, prepared.options.images()
    return Compiled(
        prepared.lowered, prepared.quantized, mapped, target, strategy, precision, batch, images, options.exchange
    )


@contextlib.contextmanager
def _checking(compiled: Compiled, progress: Progress) -> Iterator[bool]:
    """Raises at its end if a program is illegal. Gives whether they are large, and so checked on a second core."""
    progress.step("Checking")
    programs = [each.program for one in (compiled, compiled.prefill) if one for each in one.mapped]
    is_large = sum(len(program.instructions) * program.units for program in programs) > _WORTH_FORKING_INSTRUCTIONS
    with meanwhile(
        lambda: [str(fault) for program in programs for fault in check(program, compiled.target)],
        is_worth_forking=is_large,
    ) as find_faults:
        yield is_large
        if faults := find_faults():
            raise IllegalProgramError(faults)


def write(compiled: Compiled, folder: Path, options: Options, progress: Progress) -> Summary:
    """Writes the snapshot, then the other files that the options ask for."""
    return _write(compiled, build_details(compiled), folder, options, progress)


def _write(compiled: Compiled, details: Details, folder: Path, options: Options, progress: Progress) -> Summary:
    progress.step("Writing the snapshot")
    qdq = export_qdq(compiled.quantized.network) if options.export_qdq else None
    writing.write(assemble(compiled, details), folder)
    if options.save_plan:
        write_output(options.save_plan, plans_json([subgraph.plan for subgraph in compiled.mapped]), PLAN)
    if options.export_qdq and qdq is not None:
        destinations.write_qdq(qdq, options.export_qdq)
    if options.dump:
        write_dump(details, options.dump)
    return details.summary


def _warn_of_states_on_the_host(compiled: Compiled, progress: Progress) -> None:
    ports = (port for step in compiled.steps if isinstance(step, NpuStep) for port in step.inputs)
    resident = {port.value for port in ports if port.resident}
    if names := [state.input for state in compiled.quantized.network.states if state.input not in resident]:
        progress.warn(
            f"the host keeps {len(names)} of the states, such as {names[0]!r}. "
            "A state stays in DDR only if the NPU alone reads and writes it, in one form."
        )


def _check_early(model: Model, options: Options, target: Target, progress: Progress) -> None:
    """Finds before the slow stages what they would otherwise find only at their end."""
    stage_settings.batch_size(model, options, target)
    if options.plan:
        read_plans(options.plan)
    else:
        check_strategy(options.strategy)
    if options.min_sqnr_db != Options().min_sqnr_db and options.calibration is None and options.precision != "mixed":
        progress.warn("--min-sqnr has no effect without --calibration, the data on which accuracy is measured.")
    for name in ("mixed_selection", "mixed_ratio"):
        if options.precision != "mixed" and getattr(options, name) != getattr(Options(), name):
            progress.warn(f"--{name.replace('_', '-')} has no effect without --precision mixed.")


def _map_subgraphs(
    network: Network, batch: int, options: Options, target: Target, started: float, progress: Progress
) -> Iterator[MappedSubgraph]:
    subgraphs = network.npu_subgraphs
    layers_left = sum(len(subgraph.graph.layers) for subgraph in subgraphs)
    interrupted = False
    if options.objective == "throughput" and len(subgraphs) > 1:
        progress.warn(f"no weights can stay in L2 for --objective throughput: {len(subgraphs)} NPU subgraphs share it.")
        options = replace(options, objective="latency")
    for subgraph, plan in zip(subgraphs, _given_plans(subgraphs, options), strict=True):
        settings = options.only(SearchSettings)
        if interrupted:
            settings = replace(settings, time_limit_s=0.0)
        elif options.time_limit_s is not None:
            # What is left of the limit is shared by layer count.
            seconds_left = max(0.0, options.time_limit_s - (time.monotonic() - started))
            settings = replace(settings, time_limit_s=seconds_left * len(subgraph.graph.layers) / layers_left)
        layers_left -= len(subgraph.graph.layers)
        progress.step("Placing")
        mapped = map_subgraph(
            subgraph.graph,
            target,
            batch // network.samples_per_execution,
            settings,
            output_formats=stage_settings.output_formats(subgraph, options),
            plan=plan,
            progress=progress,
        )
        interrupted = interrupted or mapped.interrupted
        yield mapped


def _given_plans(subgraphs: tuple[NpuSubgraph, ...], options: Options) -> tuple[Plan | None, ...]:
    if options.plan is None:
        return (None,) * len(subgraphs)
    plans = read_plans(options.plan)
    if len(plans) != len(subgraphs):
        raise MapperError(
            f"{options.plan} holds {len(plans)} Plans, and the model has {len(subgraphs)} NPU subgraphs. "
            "Start from the file that --save-plan writes for this model and these options."
        )
    return plans


def _refuse_shared_residence(mapped: tuple[MappedSubgraph, ...], has_prefill: bool, options: Options) -> None:
    """Programs that take turns in one L2 would overwrite each other's resident weights."""
    if (len(mapped) > 1 or has_prefill) and any(each.program.resident for each in mapped):
        source = options.plan or f"strategy {options.strategy}"
        sharers = "a step and the prefill" if has_prefill else f"{len(mapped)} NPU subgraphs"
        raise MapperError(f'{source} keeps weights in L2, which {sharers} share. Remove "resident".')


def _unplaced_nodes(network: Network, error: PlacementError, known: Mapping[str, str]) -> dict[str, str]:
    layers = (layer for subgraph in network.npu_subgraphs for layer in subgraph.graph.layers)
    nodes = {node: error.reasons[layer.name] for layer in layers if layer.name in error.reasons for node in layer.nodes}
    if nodes.keys() <= known.keys():
        raise MapperError(f"{error}. Choose an IP with more memory, or a smaller input.")
    return nodes
