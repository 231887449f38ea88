"""How far off a simulated latency may be, and why.

Each doubt is a pair of ratios, low and high. They are independent, so their logarithms add in squares.
"""

import math
from typing import Final, NamedTuple

from snapshot_format.target import Device, Host, Leanings

_KERNEL_FACTOR: Final = 2.0
"""Against the matrix kernels that fits follow. One product runs at 89% of peak when tuned, and at 42% as shipped."""
_OVERHEAD_FACTOR: Final = 1.5
"""Fits to the same timings trade this much of a layer's overhead for the kernels' efficiency."""
_NAMED_SHARE: Final = 0.15
"""Of the squares' sum, from which the reason names a doubt."""


class LatencyRange(NamedTuple):
    low_ms: float
    high_ms: float
    reason: str


class _Doubt(NamedTuple):
    below: float
    above: float
    """The logarithms of the ratios, both positive."""
    words: str

    @property
    def weight(self) -> float:
        return self.below**2 + self.above**2


def latency_range(latency_ms: float, leanings: Leanings, device: Device) -> LatencyRange:
    doubts = [*_device_doubts(device), *_program_doubts(leanings, device)]
    below, above = (math.hypot(*logarithms) for logarithms in zip(*(doubt[:2] for doubt in doubts), strict=True))
    least = _NAMED_SHARE * sum(doubt.weight for doubt in doubts)
    named = [doubt for at, doubt in enumerate(doubts) if doubt.weight >= least or at == 0]
    reason = "; ".join(doubt.words for doubt in named)
    return LatencyRange(
        latency_ms * math.exp(-below), latency_ms * math.exp(above), f"{reason[0].upper()}{reason[1:]}."
    )


def end_to_end_range(npu_range_ms: tuple[float, float], host_ms: float, host: Host) -> tuple[float, float]:
    return npu_range_ms[0] + host_ms / host.error_factor, npu_range_ms[1] + host_ms * host.error_factor


def _device_doubts(device: Device) -> list[_Doubt]:
    """The first is always named."""
    evidence = device.evidence
    error, extrapolation = math.log(evidence.error_factor), math.log(evidence.extrapolation_factor)
    if not evidence.timings:
        return [_Doubt(error, error, f"{device.name} is extrapolated, and fitted to no timing")]
    timings = f"{evidence.timings} timing{'s' * (evidence.timings > 1)}"
    fitted = _Doubt(error, error, f"a fit to {timings} can miss another network by {evidence.error_factor - 1:.0%}")
    if not device.is_extrapolated:
        return [fitted]
    words = f"{device.name} has no fit of its own, and is extrapolated from {evidence.device}"
    return [_Doubt(extrapolation, extrapolation, words), fitted]


def _program_doubts(own: Leanings, device: Device) -> list[_Doubt]:
    evidence, fitted = device.evidence, device.evidence.leanings
    return [
        # The timings are of AMD's control programs, so a program with less control than theirs gains no doubt.
        _leaning(own.control, min(fitted.control, own.control), evidence.control_factor, "control"),
        _leaning(own.ddr, fitted.ddr, evidence.ddr_factor, "DDR"),
        _leaning(own.overheads, fitted.overheads, _OVERHEAD_FACTOR, "overheads of layers"),
        _leaning(own.depthwise, fitted.depthwise, _KERNEL_FACTOR, "depthwise kernels"),
        _leaning(own.vector, fitted.vector, _KERNEL_FACTOR, "pooling and elementwise kernels"),
        _leaning(own.bf16, fitted.bf16, _KERNEL_FACTOR, "BF16 kernels"),
    ]


def _leaning(share: float, fitted_share: float, factor: float, name: str) -> _Doubt:
    """A fit absorbs a wrong cost as far as its own timings lean on it. The rest shows."""
    shown = [math.log((1 + share * (each - 1)) / (1 + fitted_share * (each - 1))) for each in (factor, 1 / factor)]
    words = f"{share:.0%} of this time hangs on {name}, against {fitted_share:.0%} in the fit"
    return _Doubt(-min(shown), max(shown), words)
