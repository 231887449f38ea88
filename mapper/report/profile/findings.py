"""Findings on the NPU's time, in plain words. Each cycle of the critical path counts in exactly one."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import Final

from mapper.report.profile.advice import EXPLANATIONS, CauseCycles, Evidence, ddr_advice
from mapper.report.profile.critical_path import LIMITS, Cause, Charge
from mapper.report.profile.throughput import slow_channels
from mapper.report.profile.wording import channel_text, share_text, slow_channel_text, time_text
from snapshot_format.details.profile import Finding, Limit

_OWN_FINDING_SHARE: Final = 0.05
"""A layer that loses this much of the latency to one cause is named in a finding of its own."""
_OVERLOAD: Final = 2.0
"""A channel is overloaded with this many times the bytes of the next busiest."""


def npu_findings(evidence: Evidence, charged: Counter[Charge]) -> Iterator[Finding]:
    charged = charged.copy()
    yield from _channel_findings(evidence, charged)
    by_layer: Counter[tuple[int, Cause]] = Counter()
    for charge, cycles in charged.items():
        by_layer[charge.layer, charge.cause] += cycles
    losses: dict[tuple[Cause, int | None], CauseCycles] = defaultdict(CauseCycles)
    for charge, cycles in sorted((+charged).items()):
        alone = by_layer[charge.layer, charge.cause] >= _OWN_FINDING_SHARE * evidence.cycles
        losses[charge.cause, charge.layer if alone else None].add(charge, cycles)
    findings_by_cause = Counter(cause for cause, _ in losses)
    for (cause, _), lost in losses.items():
        what, advice = EXPLANATIONS[cause](evidence, lost)
        worst, *others = lost.worst_first
        name, amount = evidence.layers[worst].name, _amount(evidence, lost)
        message = f"{name} spends {amount} {what}."
        if others:
            most = time_text(evidence.target.milliseconds(lost.layers[worst]))
            layers = f"{len(lost.layers)}{' other' if findings_by_cause[cause] > 1 else ''} layers"
            message = f"{layers} spend {amount} {what}. The worst is {name} ({most})."
        yield _finding(evidence, lost, cause, LIMITS[cause], message, advice)


def _channel_findings(evidence: Evidence, charged: Counter[Charge]) -> Iterator[Finding]:
    """Takes from `charged` the time that a channel would not cost if it were like the others."""
    slow = slow_channels(evidence.channels)
    for index, channel in enumerate(evidence.channels):
        peers = [each for each in evidence.channels if each.direction == channel.direction and each is not channel]
        name = f"Channel {channel_text(channel)}"
        if index in slow:
            kind, excess = "slow_channel", 1 - channel.mean_mb_s / slow[index]
            what = slow_channel_text(channel, slow[index])
        elif peers and channel.bytes > _OVERLOAD * max(each.bytes for each in peers):
            total = channel.bytes + sum(each.bytes for each in peers)
            kind, excess = "overloaded_channel", 1 - total / (len(peers) + 1) / channel.bytes
            what = f"{name} carries {share_text(channel.bytes, total)} of the bytes of {len(peers) + 1} channels"
        else:
            continue
        taken = Counter({each: int(cycles * excess) for each, cycles in charged.items() if each.channel == index})
        if not taken.total() or taken.total() < _OWN_FINDING_SHARE * evidence.cycles:
            continue
        lost = CauseCycles()
        for charge, cycles in (+taken).items():
            lost.add(charge, cycles)
        charged.subtract(taken)
        worst = evidence.layers[lost.worst_first[0]].name
        message = f"{what}. That costs {_amount(evidence, lost)}, most of all in {worst}."
        if kind == "overloaded_channel":
            advice = [evidence.search_advice("spreads its transfers over the other channels")]
        else:
            advice = [ddr_advice(evidence, lost), evidence.search_advice("moves its transfers to other channels")]
        yield _finding(evidence, lost, kind, "ddr", message, advice, channel=index)


def _finding(
    evidence: Evidence,
    lost: CauseCycles,
    kind: str,
    limit: Limit,
    message: str,
    advice: list[str],
    channel: int | None = None,
) -> Finding:
    return Finding(
        kind=kind,
        limit=limit,
        layer=evidence.layers[lost.worst_first[0]].name,
        layers=lost.worst_first,
        channel=channel,
        stake_ms=evidence.target.milliseconds(lost.layers.total()),
        message=message,
        advice=f"Try {'; or '.join(advice)}.",
    )


def _amount(evidence: Evidence, lost: CauseCycles) -> str:
    cycles = lost.layers.total()
    return f"{time_text(evidence.target.milliseconds(cycles))} ({share_text(cycles, evidence.cycles)} of the latency)"
