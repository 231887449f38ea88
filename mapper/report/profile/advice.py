"""For each cause of latency: the words for it, and what to try."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Final

from mapper.report.profile.critical_path import Cause, Charge, Phase
from mapper.report.profile.wording import share_text, size_text
from mapper.target import listed_targets
from mapper.target.kernel_cycles import slowdown
from snapshot_format.details.profile import ChannelProfile, ColumnProfile, LayerProfile
from snapshot_format.target import Target

_QUEUED_SHARE: Final = 0.2
"""Transfers that spend more of their time waiting are limited by the memories, not by their channels."""
_SEARCHES: Final = ("local_search", "exact")
_CONTROL_WORK: Final[dict[Phase, str]] = {
    "writes": "writing descriptors",
    "tokens": "reacting to tokens",
    "routes": "setting routes",
}


@dataclass(frozen=True, eq=False)
class Evidence:
    target: Target
    strategy: str
    cycles: int
    layers: tuple[LayerProfile, ...]
    channels: tuple[ChannelProfile, ...]
    columns: tuple[ColumnProfile, ...]

    def search_advice(self, purpose: str) -> str:
        option = "--effort max" if self.strategy in _SEARCHES else "--strategy local_search"
        return f"{option}, to look for a plan that {purpose}"

    def idle_column_advice(self) -> list[str]:
        idle = sum(not column.active_cycles for column in self.columns)
        if 2 * idle < len(self.columns):
            return []
        return [self.search_advice(f"uses the {idle} columns that stay idle"), "a larger batch, such as --batch native"]

    def ip_advice(self, what: str, count: Callable[[Target], int]) -> list[str]:
        """Names the device's listed IP with the most of `what`, if that is more than this one has."""
        listed = (each for each in listed_targets() if each.device == self.target.device)
        best = max((self.target, *listed), key=count)
        if best is self.target:
            return []
        return [f"an IP with more {what} than this one's {count(self.target)}: {best.ip} has {count(best)}"]


@dataclass(eq=False)
class CauseCycles:
    """The cycles of the critical path that one cause takes."""

    layers: Counter[int] = field(default_factory=Counter)
    phases: Counter[Phase] = field(default_factory=Counter)

    def add(self, charge: Charge, cycles: int) -> None:
        self.layers[charge.layer] += cycles
        self.phases[charge.phase] += cycles

    @property
    def worst_first(self) -> tuple[int, ...]:
        return tuple(sorted(self.layers, key=lambda layer: (-self.layers[layer], layer)))


def _layers(evidence: Evidence, lost: CauseCycles) -> list[LayerProfile]:
    return [evidence.layers[index] for index in lost.worst_first]


def _compute(evidence: Evidence, lost: CauseCycles) -> tuple[str, list[str]]:
    target, layers, cycles = evidence.target, _layers(evidence, lost), lost.layers.total()
    columns = round(sum(evidence.layers[index].columns * own for index, own in lost.layers.items()) / cycles)
    efficiency = sum(evidence.layers[index].vector_efficiency * own for index, own in lost.layers.items()) / cycles

    def mostly(word: str) -> bool:
        return 2 * sum(own for index, own in lost.layers.items() if word in evidence.layers[index].operator) > cycles

    advice = evidence.idle_column_advice() or evidence.ip_advice("columns", lambda ip: ip.columns)
    if mostly("bf16"):
        advice.append("--calibration DATA, or --precision int8, since BF16 runs at half the rate")
    if mostly("depthwise"):
        advice.append("ordinary convolutions where channels are few, since a depthwise one fills part of a core's MACs")
    elif not mostly("conv") and not mostly("matmul"):
        advice.append("smaller tensors here, since such work runs on the vector lanes and not the matrix unit")
    elif efficiency * slowdown(target.device) < 1 / 2:
        advice.append("channels in multiples of 8 and plain ReLU, since padding and fused stages take most of the time")
    advice = advice or ["a smaller input or fewer channels: the cores are the limit"]
    kernel, about = (f" ({layers[0].operator})", "") if len(layers) == 1 else ("", "about ")
    where = f"all {columns}" if columns == target.columns > 1 else f"{about}{columns} of {target.columns}"
    return f"computing{kernel} on {where} columns, at {efficiency:.0%} of their peak", advice


def _overhead(evidence: Evidence, lost: CauseCycles) -> tuple[str, list[str]]:
    starting, spilling = lost.phases["setup"], lost.phases["running"]
    advice = ["a model with fewer, larger layers", "a larger batch, whose samples share the cost"]
    if not spilling:
        return "starting and synchronising kernels", advice
    what = f"on the trips of feature maps through DDR that the profile {evidence.target.device.profile.name} adds"
    if starting:
        parts = sorted([(spilling, what), (starting, "on starting kernels")], reverse=True)
        what = " and ".join(f"{words} ({share_text(cycles, starting + spilling)})" for cycles, words in parts)
    if spilling > starting:
        # They are charged by the byte, so a batch does not share them, and keeping a map in L2 does not save them.
        advice = ["a smaller input or fewer channels, since each byte that a layer passes on is charged"]
    return what, advice


def _control(evidence: Evidence, lost: CauseCycles) -> tuple[str, list[str]]:
    phases = (+lost.phases).most_common()
    parts = ", ".join(f"{_CONTROL_WORK[phase]} {share_text(cycles, lost.phases.total())}" for phase, cycles in phases)
    if phases[0][0] == "routes":
        advice = ["a larger batch, since routes are set once for all of it", "fewer columns a sample (--tp-size)"]
    else:
        fewer = "kernel calls and transfers" if phases[0][0] == "writes" else "exchanges between columns"
        advice = [evidence.search_advice(f"needs fewer {fewer}"), "a smaller --tp-size with a larger batch"]
    return f"waiting for controllers ({parts})", advice


def _streams(evidence: Evidence, _lost: CauseCycles) -> tuple[str, list[str]]:
    advice = evidence.idle_column_advice() or [evidence.search_advice("gives each column more reuse of what it loads")]
    return "with cores stalled on the streams between L2 and L1", advice


def _moves(evidence: Evidence, lost: CauseCycles) -> tuple[str, list[str]]:
    size = size_text(sum(layer.l2_move_bytes for layer in _layers(evidence, lost)))
    advice = [evidence.search_advice("keeps one split from layer to layer"), "a smaller --tp-size with a larger batch"]
    return f"waiting for halos and re-layout to cross the links between columns ({size} moved)", advice


def _weights(evidence: Evidence, lost: CauseCycles) -> tuple[str, list[str]]:
    size = size_text(sum(layer.l3_bytes.weights for layer in _layers(evidence, lost)))
    advice = ["a larger batch, whose samples share each fetch", ddr_advice(evidence, lost)]
    return f"waiting for weights from DDR ({size} fetched)", [*advice, evidence.search_advice("fetches them earlier")]


def _feature_maps(evidence: Evidence, lost: CauseCycles) -> tuple[str, list[str]]:
    size = size_text(sum(layer.l3_bytes.ifm + layer.l3_bytes.ofm for layer in _layers(evidence, lost)))
    advice = [ddr_advice(evidence, lost), evidence.search_advice("computes while they stream")]
    return f"waiting for inputs and outputs to pass through DDR ({size})", advice


def _spills(evidence: Evidence, lost: CauseCycles) -> tuple[str, list[str]]:
    size = size_text(sum(layer.l3_bytes.spill for layer in _layers(evidence, lost)))
    advice = [evidence.search_advice("keeps them in L2"), "more columns a sample (--tp-size), if L2 is full"]
    return f"waiting for feature maps spilled to DDR or relayed through it ({size} of traffic)", [
        *advice,
        ddr_advice(evidence, lost),
    ]


def ddr_advice(evidence: Evidence, lost: CauseCycles) -> str:
    setup, waiting = lost.phases["setup"], lost.phases["waiting"] + lost.phases["short_runs"]
    if setup > lost.phases.total() / 2:
        return "fewer, larger transfers, since most of this time goes to starting them"
    if lost.phases["short_runs"] > lost.phases.total() / 2:
        return "a split by rows rather than channels, since most of this time is what DDR loses on short runs"
    if waiting > _QUEUED_SHARE * lost.phases.total():
        better = evidence.ip_advice("DDR memories", lambda ip: ip.ddr_memories)
        return better[0] if better else "fewer bytes, since transfers queue for the DDR memories"
    better = evidence.ip_advice("DDR channels", lambda ip: len(ip.ddr_channels))
    return better[0] if better else "fewer bytes, since the channels that carry them run at their full rate"


EXPLANATIONS: Final[dict[Cause, Callable[[Evidence, CauseCycles], tuple[str, list[str]]]]] = {
    "compute": _compute,
    "overhead": _overhead,
    "streams": _streams,
    "moves": _moves,
    "weights": _weights,
    "feature_maps": _feature_maps,
    "spills": _spills,
    "control": _control,
}
"""For each cause: what the time is spent on, and what to try."""
