"""Builds the profile of a compile."""

from collections import Counter
from typing import Final

import msgspec
import numpy as np

from mapper.ir.network import NpuSubgraph
from mapper.report.compiled import Compiled
from mapper.report.profile.advice import Evidence
from mapper.report.profile.channels import ChannelUse, channel_use
from mapper.report.profile.columns import column_profiles
from mapper.report.profile.cores import core_cycles
from mapper.report.profile.critical_path import Charge, critical_cycles
from mapper.report.profile.findings import npu_findings
from mapper.report.profile.host import host_findings
from mapper.report.profile.layers import OPERATIONS_PER_MAC, ddr_bytes_per_cycle, layer_profiles
from mapper.report.profile.throughput import Reals, analyze, channel_peak_mb_s
from mapper.report.runs import counts, ddr_channels
from mapper.target.kernel_cycles import peak_macs_per_cycle
from snapshot_format.details.profile import ChannelProfile, ChannelStatistics, LayerChannels, Profile

NOT_MODELLED: Final = ("memory bank conflicts", "floating-point exceptions", "cascade stalls")


def build_profile(compiled: Compiled) -> Profile:
    target, programs, network = compiled.target, compiled.runs, compiled.quantized.network
    cycles = sum(runs.cycles for runs in programs)
    names = ddr_channels(target)
    use = channel_use(programs, len(names))
    mb_s = use.size_bytes * target.device.clock_mhz / np.maximum(use.running + use.starvation + use.backpressure, 1)
    # Rounding to whole cycles must not lift a tiny transfer above the peak.
    mb_s = np.minimum(mb_s, channel_peak_mb_s(target))
    throughput = analyze(mb_s, names, channel_peak_mb_s(target))
    charged = critical_cycles(programs, target.device)
    channels = tuple(_channel(each, use, index, cycles, charged) for index, each in enumerate(throughput.channels))
    partitions = [index for index, step in enumerate(network.steps) if isinstance(step, NpuSubgraph)]
    layers = tuple(layer_profiles(list(zip(partitions, programs, strict=True)), target, charged, throughput.lowest))
    columns = column_profiles(programs, target)
    evidence = Evidence(target, compiled.strategy, cycles, layers, channels, columns)
    findings = [*npu_findings(evidence, charged), *host_findings(compiled, target.milliseconds(cycles))]
    return Profile(
        cycles=cycles,
        channel_peak_mb_s=channel_peak_mb_s(target),
        ddr_bytes_per_cycle=ddr_bytes_per_cycle(target),
        peak_operations_per_cycle=float(OPERATIONS_PER_MAC * peak_macs_per_cycle(target.device) * target.columns),
        findings=tuple(sorted(findings, key=lambda finding: -(finding.stake_ms or 0))),
        verdict=throughput.verdict,
        directions=throughput.directions,
        channels=channels,
        correlations=throughput.correlations,
        layers=layers,
        layer_channels=_layer_channels(use, mb_s),
        columns=columns,
        not_modelled=NOT_MODELLED,
        core_cycles=core_cycles(programs, target),
    )


def _channel(
    statistics: ChannelStatistics, use: ChannelUse, index: int, cycles: int, charged: Counter[Charge]
) -> ChannelProfile:
    running, starvation, backpressure = (
        int(states[:, index].sum()) for states in (use.running, use.starvation, use.backpressure)
    )
    return ChannelProfile(
        **msgspec.structs.asdict(statistics),
        bytes=int(use.size_bytes[:, index].sum()),
        running_cycles=running,
        starvation_cycles=starvation,
        backpressure_cycles=backpressure,
        idle_cycles=cycles - running - starvation - backpressure,
        critical_cycles=sum(own for charge, own in charged.items() if charge.channel == index),
    )


def _layer_channels(use: ChannelUse, mb_s: Reals) -> LayerChannels:
    layer, channel = np.nonzero(use.size_bytes)
    return LayerChannels(
        layer=counts(layer),
        channel=counts(channel),
        bytes=counts(use.size_bytes[layer, channel]),
        mb_s=tuple(mb_s[layer, channel].round(2).tolist()),
        running_cycles=counts(use.running[layer, channel]),
        starvation_cycles=counts(use.starvation[layer, channel]),
        backpressure_cycles=counts(use.backpressure[layer, channel]),
    )
