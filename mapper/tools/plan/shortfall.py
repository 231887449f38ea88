"""Which resource fails a demand, and what would help."""

import math
from typing import NamedTuple

from mapper.target.exchange_savings import LEAST_SAVING
from mapper.tools.figures import host_parts, number
from mapper.tools.plan.division import TimedDivision
from mapper.tools.plan.results import Resource
from mapper.tools.plan.timings import ModelTimings
from snapshot_format.manifest import EXCHANGES


class Shortfall(NamedTuple):
    resource: Resource
    cause: str
    cure: str


def shortfall(model: ModelTimings, timed: TimedDivision, index: int) -> Shortfall:
    """For a model that misses its demand, at `index` in the division."""
    candidate, demand = timed.division[index], model.demand
    npu_ms, host_ms, own_host_ms = timed.latencies_ms[index], timed.host_ms[index], model.host_ms(candidate)
    wait_ms = demand.fill_wait_ms(candidate.batch)

    def is_met(end_to_end_ms: float) -> bool:
        return demand.score(candidate.batch, end_to_end_ms) >= 1

    fill_cure = "Allow a smaller --batch, or give --streams if samples arrive together."
    if not is_met(0):
        return Shortfall(
            "batch", f"The batch fails: {candidate.batch} samples take {number(wait_ms)} ms to arrive.", fill_cure
        )
    if is_met(npu_ms + own_host_ms):
        cores = candidate.target.device.host.cores
        cause = (
            f"The host fails: the models share {cores} core{'s' * (cores > 1)}, which stretches "
            f"{number(own_host_ms)} ms a batch to {number(host_ms)}."
        )
        return Shortfall("host", cause, _host_cure(model, timed, index))
    if is_met(timed.turns_ms[index] + host_ms):
        cause = f"DDR fails: sharing it stretches the NPU's {number(timed.turns_ms[index])} ms to {number(npu_ms)}."
        return Shortfall("ddr", cause, "Ask less of one model, or choose a part with more DDR memories.")
    # Where the host misses the demand by itself, no NPU would help. Else it is to blame only if it could do less.
    can_do_less = model.prepared.options.exchange != EXCHANGES[-1]
    if (host_ms > npu_ms and can_do_less) if is_met(host_ms) else (host_ms > npu_ms or is_met(npu_ms)):
        cause = f"The host fails: it needs {number(host_ms)} ms a batch ({host_parts(model.host_time(candidate))})."
        return Shortfall("host", cause, _host_cure(model, timed, index) + _threads_hint(model, timed, index))
    left_ms = min(limit.allowed_ms - limit.wait_ms for limit in demand.limits(candidate.batch)) - host_ms
    needs = f"{'at least ' * timed.is_bound}{number(npu_ms)} ms a batch"
    waits = wait_ms and demand.latency_ms
    leavers = f"the host and {number(wait_ms)} ms of filling the batch leave" if waits else "the host leaves"
    cause = f"The NPU fails: it needs {needs}, and {leavers} it {number(max(left_ms, 0))}."
    cure = "Ask for less, allow other IPs or batches, or choose a larger part."
    return Shortfall("npu", cause, f"{cure} Give --streams if samples arrive together." if waits else cure)


def performance_text(model: ModelTimings, timed: TimedDivision, index: int) -> str:
    (target, batch), ms = timed.division[index], timed.end_to_end_ms(index)
    total_ms = model.demand.total_ms(batch, ms)
    return f"{number(1e3 * batch / ms)} samples/s and {number(total_ms, 4)} ms, on {target.ip} at batch {batch}"


def _threads_hint(model: ModelTimings, timed: TimedDivision, index: int) -> str:
    """Where only the rate is missed, and the NPU and the cores each have time for it."""
    (target, batch), demand, ms = timed.division[index], model.demand, timed.end_to_end_ms(index)
    interval_ms = demand.interval_ms(batch)
    if not interval_ms or demand.total_ms(batch, ms) > (demand.latency_ms or math.inf):
        return ""
    if max(timed.latencies_ms[index], timed.host_ms[index] / target.device.host.cores) > interval_ms:
        return ""
    return f" This counts one thread. Overlapping batches on {math.ceil(ms / interval_ms)} might reach the rate."


def _host_cure(model: ModelTimings, timed: TimedDivision, index: int) -> str:
    """The first exchange that is enough, or else the last."""
    candidate, own = timed.division[index], model.prepared.options.exchange
    times_ms = {each: model.host_time(candidate, each).total_ms for each in EXCHANGES[EXCHANGES.index(own) + 1 :]}
    stretch = timed.host_ms[index] / model.host_ms(candidate)
    for exchange in times_ms:
        if model.demand.score(candidate.batch, timed.latencies_ms[index] + stretch * times_ms[exchange]) >= 1:
            return f"Try --exchange {exchange}, which cuts the host's time to {number(times_ms[exchange])} ms."
    if (least_ms := min(times_ms.values(), default=math.inf)) < (1 - LEAST_SAVING) * model.host_ms(candidate):
        return f"--exchange zero-copy cuts the host's time to {number(least_ms)} ms, which is not enough on this part."
    return "No --exchange helps much. Ask for less, move CPU nodes to the NPU, or choose a part with a faster host."
