"""Findings on the NPU's time, in plain words. Each cycle of the critical path is at stake in exactly one."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Final

from mapper.report.profile.critical_path import LIMITS, Cause, Charge, Phase
from mapper.report.profile.throughput import slow_channels
from mapper.report.profile.wording import channel_text, share_text, size_text, slow_channel_text, time_text
from snapshot_format.details_profile import ChannelProfile, ColumnProfile, Finding, LayerProfile, Limit
from snapshot_format.target import Target

_OWN_FINDING_SHARE: Final = 0.05
"""A layer that loses this much of the latency to one cause is named in a finding of its own."""
_OVERLOAD: Final = 2.0
"""A channel is overloaded with this many times the bytes of the next busiest."""
_QUEUED_SHARE: Final = 0.2
"""Transfers that spend more of their time waiting are limited by the memories, not by their channels."""
_SEARCHES: Final = ("local_search", "exact")


@dataclass(frozen=True, eq=False)
class Evidence:
    target: Target
    strategy: str
    batch: int
    cycles: int
    layers: tuple[LayerProfile, ...]
    channels: tuple[ChannelProfile, ...]
    columns: tuple[ColumnProfile, ...]

    def search_advice(self, purpose: str) -> str:
        option = "--effort max" if self.strategy in _SEARCHES else "--strategy local_search"
        return f"{option}, to look for a plan that {purpose}"


@dataclass(eq=False)
class _Stake:
    layers: Counter[int] = field(default_factory=Counter)
    phases: Counter[Phase] = field(default_factory=Counter)

    def add(self, charge: Charge, cycles: int) -> None:
        self.layers[charge.layer] += cycles
        self.phases[charge.phase] += cycles

    @property
    def worst_first(self) -> tuple[int, ...]:
        return tuple(sorted(self.layers, key=lambda layer: (-self.layers[layer], layer)))


def npu_findings(evidence: Evidence, charged: Counter[Charge]) -> Iterator[Finding]:
    charged = charged.copy()
    yield from _channel_findings(evidence, charged)
    by_layer: Counter[tuple[int, Cause]] = Counter()
    for charge, cycles in charged.items():
        by_layer[charge.layer, charge.cause] += cycles
    stakes: dict[tuple[Cause, int | None], _Stake] = defaultdict(_Stake)
    for charge, cycles in sorted((+charged).items()):
        alone = by_layer[charge.layer, charge.cause] >= _OWN_FINDING_SHARE * evidence.cycles
        stakes[charge.cause, charge.layer if alone else None].add(charge, cycles)
    findings_by_cause = Counter(cause for cause, _ in stakes)
    for (cause, _), stake in stakes.items():
        what, advice = _EXPLANATIONS[cause](evidence, stake)
        worst, *others = stake.worst_first
        name, amount = evidence.layers[worst].name, _amount(evidence, stake)
        message = f"{name} spends {amount} {what}."
        if others:
            most = time_text(evidence.target.milliseconds(stake.layers[worst]))
            layers = f"{len(stake.layers)}{' other' if findings_by_cause[cause] > 1 else ''} layers"
            message = f"{layers} spend {amount} {what}. The worst is {name} ({most})."
        yield _finding(evidence, stake, cause, LIMITS[cause], message, advice)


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
        stake = _Stake()
        for charge, cycles in (+taken).items():
            stake.add(charge, cycles)
        charged.subtract(taken)
        worst = evidence.layers[stake.worst_first[0]].name
        message = f"{what}. That costs {_amount(evidence, stake)}, most of all in {worst}."
        if kind == "overloaded_channel":
            advice = [evidence.search_advice("spreads its transfers over the other channels")]
        else:
            advice = [_ddr_advice(evidence, stake), evidence.search_advice("moves its transfers to other channels")]
        yield _finding(evidence, stake, kind, "ddr", message, advice, channel=index)


def _finding(
    evidence: Evidence,
    stake: _Stake,
    kind: str,
    limit: Limit,
    message: str,
    advice: list[str],
    channel: int | None = None,
) -> Finding:
    return Finding(
        kind=kind,
        limit=limit,
        layer=evidence.layers[stake.worst_first[0]].name,
        layers=stake.worst_first,
        channel=channel,
        stake_ms=evidence.target.milliseconds(stake.layers.total()),
        message=message,
        advice=f"Try {'; or '.join(advice)}.",
    )


def _amount(evidence: Evidence, stake: _Stake) -> str:
    cycles = stake.layers.total()
    return f"{time_text(evidence.target.milliseconds(cycles))} ({share_text(cycles, evidence.cycles)} of the latency)"


def _layers(evidence: Evidence, stake: _Stake) -> list[LayerProfile]:
    return [evidence.layers[index] for index in stake.worst_first]


def _compute(evidence: Evidence, stake: _Stake) -> tuple[str, list[str]]:
    target, layers, cycles = evidence.target, _layers(evidence, stake), stake.layers.total()
    columns = round(sum(evidence.layers[index].columns * own for index, own in stake.layers.items()) / cycles)
    efficiency = sum(evidence.layers[index].vector_efficiency * own for index, own in stake.layers.items()) / cycles
    idle = sum(not column.active_cycles for column in evidence.columns)

    def mostly(word: str) -> bool:
        return 2 * sum(own for index, own in stake.layers.items() if word in evidence.layers[index].operator) > cycles

    advice = []
    if 2 * idle >= target.columns:
        advice.append(evidence.search_advice(f"uses the {idle} columns that stay idle"))
        advice.append("a larger batch, such as --batch native")
    if mostly("bf16"):
        advice.append("--precision int8 or mixed, since BF16 runs at half the rate")
    if mostly("depthwise"):
        advice.append("ordinary convolutions where channels are few, since a depthwise one fills part of a core's MACs")
    elif not mostly("conv") and not mostly("matmul"):
        advice.append("smaller tensors here, since such work runs on the vector lanes and not the matrix unit")
    elif efficiency < target.device.fit.kernel_efficiency / 2:
        advice.append("channels in multiples of 8 and plain ReLU, since padding and fused stages take most of the time")
    if not idle and target.columns < target.device.columns:
        advice.append("an IP with more columns (see `mapper ips`)")
    advice = advice or ["a smaller input or fewer channels: the cores are the limit"]
    kernel, about = (f" ({layers[0].operator})", "") if len(layers) == 1 else ("", "about ")
    where = f"all {columns}" if columns == target.columns > 1 else f"{about}{columns} of {target.columns}"
    return f"computing{kernel} on {where} columns, at {efficiency:.0%} of their peak", advice


def _overhead(_evidence: Evidence, _stake: _Stake) -> tuple[str, list[str]]:
    advice = ["a model with fewer, larger layers", "a larger batch, whose samples share the cost"]
    return "starting and synchronising kernels", advice


def _streams(evidence: Evidence, _stake: _Stake) -> tuple[str, list[str]]:
    advice = [evidence.search_advice("gives each column more reuse of what it loads"), "a larger batch"]
    return "with cores stalled on the streams between L2 and L1", advice


def _moves(evidence: Evidence, stake: _Stake) -> tuple[str, list[str]]:
    size = size_text(sum(layer.l2_move_bytes for layer in _layers(evidence, stake)))
    advice = [evidence.search_advice("keeps one split from layer to layer"), "a smaller --tp-size with a larger batch"]
    return f"waiting for halos and re-layout to cross the links between columns ({size} moved)", advice


def _weights(evidence: Evidence, stake: _Stake) -> tuple[str, list[str]]:
    size = size_text(sum(layer.l3_bytes.weights for layer in _layers(evidence, stake)))
    advice = ["a larger batch, whose samples share each fetch", _ddr_advice(evidence, stake)]
    return f"waiting for weights from DDR ({size} fetched)", [*advice, evidence.search_advice("fetches them earlier")]


def _feature_maps(evidence: Evidence, stake: _Stake) -> tuple[str, list[str]]:
    size = size_text(sum(layer.l3_bytes.ifm + layer.l3_bytes.ofm for layer in _layers(evidence, stake)))
    advice = [_ddr_advice(evidence, stake), evidence.search_advice("computes while they stream")]
    return f"waiting for inputs and outputs to pass through DDR ({size})", advice


def _spills(evidence: Evidence, stake: _Stake) -> tuple[str, list[str]]:
    size = size_text(sum(layer.l3_bytes.spill for layer in _layers(evidence, stake)))
    advice = [evidence.search_advice("keeps them in L2"), "more columns a sample (--tp-size), and so more L2"]
    return f"waiting for feature maps spilled to DDR ({size} of traffic)", [*advice, _ddr_advice(evidence, stake)]


def _ddr_advice(evidence: Evidence, stake: _Stake) -> str:
    target = evidence.target
    setup, waiting = stake.phases["setup"], stake.phases["waiting"]
    if setup > stake.phases.total() / 2:
        return "fewer, larger transfers, since most of this time goes to starting them"
    queued = waiting > _QUEUED_SHARE * stake.phases.total()
    if queued and target.ddr_memories < target.device.ddr.memories:
        return f"an IP with more DDR memories than this one's {target.ddr_memories}, since transfers queue for them"
    if queued:
        return "fewer bytes, since transfers queue for the DDR memories"
    reached = len(target.ddr_channels) // target.device.interface_dma.channels
    if reached < len(target.device.ddr.columns):
        return f"an IP with more DDR channels than this one's {len(target.ddr_channels)} (see `mapper ips`)"
    return "fewer bytes, since the channels that carry them run at their full rate"


_EXPLANATIONS: Final[dict[Cause, Callable[[Evidence, _Stake], tuple[str, list[str]]]]] = {
    "compute": _compute,
    "overhead": _overhead,
    "streams": _streams,
    "moves": _moves,
    "weights": _weights,
    "feature_maps": _feature_maps,
    "spills": _spills,
}
"""For each cause: what the time is spent on, and what to try."""
