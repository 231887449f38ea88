"""The summary of a compile."""

import math
from collections import Counter
from collections.abc import Iterable

import msgspec
import numpy as np

from mapper.ir.network import Network
from mapper.machine.simulator import simulate, timing_model
from mapper.quantize.settings import Quantized
from mapper.quantize.sqnr import FLOOR_DB
from mapper.report.compiled import Compiled
from mapper.report.control_work import control_work
from mapper.report.decoding import decoding
from mapper.report.details.lifetimes import l2_peak_bytes
from mapper.report.host_summary import host_summary
from mapper.report.latency_range import end_to_end_range, latency_range
from mapper.report.runs import MOVE, ProgramRuns, sum_by
from mapper.target.kernel_cycles import peak_macs_per_cycle
from mapper.target.kernel_work import layer_macs
from snapshot_format.details.mapping import ROLES
from snapshot_format.manifest import SYNTHETIC_NOTICE, Calibration, Precision
from snapshot_format.program import Program, Transfer
from snapshot_format.summary import Coverage, CpuNode, L3Bytes, Summary
from snapshot_format.target import Target

BF16_NOTICE = (
    "In BF16, with its accuracy unmeasured. --calibration DATA measures it, and gives INT8 at up to twice the speed."
)
DECODER_NOTICE = "In BF16, with its accuracy unmeasured. Compare its tokens with onnxruntime's on your own prompts."


def build_coverage(
    network: Network, target: Target, *, strategy: str, precision: Precision, batch: int, calibration: Calibration
) -> Coverage:
    return Coverage(
        network=network.name,
        ip=target.ip,
        strategy=strategy,
        precision=precision,
        batch=batch,
        timing_model=timing_model(target),
        macs_total=network.macs_total,
        macs_npu=network.macs_npu,
        npu_subgraphs=len(network.npu_subgraphs),
        cpu_subgraphs=len(network.cpu_subgraphs),
        cpu_nodes=tuple(
            CpuNode(node.name, node.op_type, node.reason) for step in network.cpu_subgraphs for node in step.nodes
        ),
        calibration=calibration,
        uncounted_nodes=tuple(
            CpuNode(node.name, node.op_type, node.uncounted_reason) for node in network.nodes if node.uncounted_reason
        ),
    )


def build_summary(compiled: Compiled) -> Summary:
    target, mapped, quantized = compiled.target, compiled.mapped, compiled.quantized
    coverage = build_coverage(
        quantized.network,
        target,
        strategy=compiled.strategy,
        precision=compiled.precision,
        batch=compiled.batch,
        calibration=quantized.calibration,
    )
    cycles = sum(each.timeline.cycles for each in mapped)
    bound_cycles = sum(each.lower_bound_cycles for each in mapped)
    baselines = [finite(each.data_parallel_cycles) for each in mapped]
    columns = {column for runs in compiled.runs for column in np.unique(runs.rounds[0].kernels.column).tolist()}
    lacks_data = compiled.precision == "auto" and quantized.calibration == "none" and mapped
    unmeasured = DECODER_NOTICE if quantized.network.decoder else BF16_NOTICE
    # What a quantized model loses lies in last bits that only the emulator has, so the compile's figure would flatter.
    accuracy = None if quantized.calibration == "model" else quantized.accuracy
    likely = latency_range(target.milliseconds(cycles), compiled.leanings, target.device) if mapped else None
    host = host_summary(compiled)
    host_ms = {exchange: time.total_ms for exchange, time in host.times.items()}
    npu_range_ms = (likely.low_ms, likely.high_ms) if likely else (0.0, 0.0)
    return Summary(
        **msgspec.structs.asdict(coverage),
        columns=tuple(sorted(columns)),
        latency_ms=target.milliseconds(cycles),
        samples_per_s=compiled.batch * 1e3 / target.milliseconds(cycles) if cycles else None,
        lower_bound_ms=target.milliseconds(bound_cycles),
        bound_ratio=cycles / bound_cycles if bound_cycles else None,
        data_parallel_ms=None if None in baselines else target.milliseconds(sum(filter(None, baselines))),
        peak_share=sum(_peak_rate_cycles(each.program, target) for each in mapped) / cycles if cycles else None,
        l2_peak_bytes=max(map(l2_peak_bytes, compiled.runs), default=0),
        l2_column_bytes=target.device.l2_column_bytes,
        l3_bytes=_footprint(each.program for each in mapped),
        l3_traffic_bytes=_traffic(compiled.runs),
        mixed=quantized.mixed,
        notices=(unmeasured,) if lacks_data else accuracy_notices(quantized),
        sqnr_db=accuracy.sqnr_db if accuracy else None,
        sqnr_executions=accuracy.executions if accuracy else 0,
        held_out_executions=accuracy.held_out if accuracy else 0,
        promoted=quantized.promoted,
        control=control_work([each.timeline for each in mapped]),
        latency_range_ms=likely and (likely.low_ms, likely.high_ms),
        latency_range_reason=likely and likely.reason,
        profile=target.device.profile.name,
        extrapolated=target.device.is_extrapolated,
        exchange=compiled.exchange,
        end_to_end_ms={exchange: target.milliseconds(cycles) + ms for exchange, ms in host_ms.items()},
        end_to_end_range_ms={
            exchange: end_to_end_range(npu_range_ms, ms, target.device.host) for exchange, ms in host_ms.items()
        },
        host=host,
        first_inference_ms=_first_inference_ms(compiled),
        resident_bytes=sum(_resident_bytes(each.program) for each in mapped),
        decoding=decoding(compiled),
    )


def finite(value: float | None) -> float | None:
    """JSON has no infinity."""
    return float(value) if value is not None and math.isfinite(value) else None


def accuracy_notices(quantized: Quantized) -> tuple[str, ...]:
    """What whoever runs the snapshot must know."""
    if quantized.calibration == "synthetic":
        return (SYNTHETIC_NOTICE,)
    if quantized.accuracy and quantized.accuracy.sqnr_db < FLOOR_DB:
        return (f"The outputs are not to be trusted: the worst measures {quantized.accuracy.sqnr_db:.1f} dB.",)
    return ()


def _first_inference_ms(compiled: Compiled) -> float | None:
    """Only a model with one NPU subgraph keeps weights."""
    for each in compiled.mapped:
        if first := each.program.first_control:
            timeline = simulate(msgspec.structs.replace(each.program, control=first), compiled.target)
            return compiled.target.milliseconds(timeline.cycles)
    return None


def _resident_bytes(program: Program) -> int:
    transfers = (program.instructions[index] for index in program.resident)
    return sum(math.prod(each.source.tile) for each in transfers if isinstance(each, Transfer))


def _peak_rate_cycles(program: Program, target: Target) -> float:
    column_cycles = sum(
        layer_macs(layer.spec)
        / peak_macs_per_cycle(target.device, integer=layer.spec.stages[0].arithmetic == "integer")
        for layer in program.layers
    )
    return column_cycles * program.samples / target.columns


def _footprint(programs: Iterable[Program]) -> L3Bytes:
    sizes: Counter[str] = Counter()
    for program in programs:
        unit_runs = program.samples // program.unit_samples
        copies = {"weights": 1, "scratch": program.active_units(0), "input": unit_runs, "output": unit_runs}
        for region in program.regions:
            sizes[region.kind] += region.size_bytes * copies[region.kind]
    return L3Bytes(weights=sizes["weights"], ifm=sizes["input"], ofm=sizes["output"], spill=sizes["scratch"])


def _traffic(programs: Iterable[ProgramRuns]) -> L3Bytes:
    sizes = np.zeros(len(ROLES), np.int64)
    for each in (each for runs in programs for each in runs.rounds):
        ddr = each.transfers.direction != MOVE
        sizes += each.repeats * sum_by(each.transfers.role[ddr], each.transfers.size_bytes[ddr], len(ROLES))
    return L3Bytes(**dict(zip(ROLES, sizes.tolist(), strict=True)))
