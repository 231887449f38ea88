"""A division's figures, model by model."""

from collections.abc import Sequence

from msgspec.structs import replace

from mapper.progress import Progress
from mapper.report.latency_range import end_to_end_range, latency_range
from mapper.tools.plan.division import TimedDivision, simulate_division
from mapper.tools.plan.results import Assignment
from mapper.tools.plan.timings import ModelTimings


def assignments_of(models: Sequence[ModelTimings], timed: TimedDivision) -> tuple[Assignment, ...]:
    return tuple(_assignment(model, timed, index) for index, model in enumerate(models))


def with_comparison(
    assignments: Sequence[Assignment],
    models: Sequence[ModelTimings],
    timed: TimedDivision,
    strategy: str,
    progress: Progress,
) -> tuple[Assignment, ...]:
    """Adds the times of the same IPs and batches under another strategy."""
    others = [
        ModelTimings(model.prepared, model.demand, [candidate], strategy, progress)
        for model, candidate in zip(models, timed.division, strict=True)
    ]
    compared = simulate_division(others, timed.division, progress)
    return tuple(
        replace(
            each,
            compared_latency_ms=compared.latencies_ms[at],
            compared_total_ms=models[at].demand.total_ms(each.batch, compared.end_to_end_ms(at)),
        )
        for at, each in enumerate(assignments)
    )


def _assignment(model: ModelTimings, timed: TimedDivision, index: int) -> Assignment:
    candidate, demand = timed.division[index], model.demand
    target, batch = candidate
    compiled, end_to_end_ms = model.placed[candidate], timed.end_to_end_ms(index)
    likely = latency_range(timed.latencies_ms[index], compiled.leanings, target.device)
    low_ms, high_ms = end_to_end_range((likely.low_ms, likely.high_ms), timed.host_ms[index], target.device.host)
    rate, alone = 1e3 * batch / end_to_end_ms, None if demand.is_given else model.best_alone()
    at_low, at_estimate, at_high = (demand.score(batch, ms) >= 1 for ms in (low_ms, end_to_end_ms, high_ms))
    cpu_subgraphs = compiled.quantized.network.cpu_subgraphs
    return Assignment(
        network=model.name,
        ip=target.ip,
        first_column=target.first_column,
        columns=target.columns,
        batch=batch,
        latency_ms=timed.latencies_ms[index],
        latency_range_ms=(likely.low_ms, likely.high_ms),
        latency_range_reason=likely.reason,
        host_ms=timed.host_ms[index],
        end_to_end_ms=end_to_end_ms,
        end_to_end_range_ms=(low_ms, high_ms),
        wait_ms=demand.total_ms(batch, end_to_end_ms) - end_to_end_ms,
        total_ms=demand.total_ms(batch, end_to_end_ms),
        total_range_ms=(demand.total_ms(batch, low_ms), demand.total_ms(batch, high_ms)),
        samples_per_s=rate,
        alone_samples_per_s=alone,
        share=None if alone is None else rate / alone,
        demanded_samples_per_s=demand.samples_per_s,
        demanded_latency_ms=demand.latency_ms,
        streams=demand.streams,
        demand_at_risk=at_estimate and not at_high,
        met_only_at_low_end=at_low and not at_estimate,
        cpu_subgraphs=len(cpu_subgraphs),
        unsized_cpu_nodes=sum(each.work.unsized_nodes for each in cpu_subgraphs),
    )
