"""Findings on the host's work, which the simulator does not time and the latency leaves out."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Final

from mapper.ir.network import Network, Port
from mapper.report.profile.wording import share_text, time_text
from snapshot_format.details.profile import Finding

_CONVERSION_MS_PER_VALUE: Final = 17 / (19 * 3 * 224 * 224)
"""AMD's Vitis AI tutorials: a VEK280 takes about 17 ms to convert and copy 19 float images for ResNet-50."""


def host_findings(network: Network, batch: int, latency_ms: float) -> Iterator[Finding]:
    executions = batch // network.samples_per_execution
    outer = {value.name for value in (*network.inputs, *network.outputs)}
    ports = [port for step in network.npu_subgraphs for port in (*step.inputs, *step.outputs)]
    if values := executions * _converted_values(port for port in ports if port.value.name in outer):
        stake_ms = values * _CONVERSION_MS_PER_VALUE
        yield _finding(
            "host_conversion",
            None,
            stake_ms,
            f"The host converts {values:,} input and output values a batch. At the rate that AMD reports for a "
            f"VEK280 that is about {time_text(stake_ms)}, on top of the NPU's simulated {time_text(latency_ms)}.",
            "Try native tensors in DDR buffers (`mapper run --zero-copy`), which the host neither converts nor copies.",
        )
    if network.cpu_subgraphs:
        crossing = executions * _converted_values(port for port in ports if port.value.name not in outer)
        yield _cpu_finding(network, crossing * _CONVERSION_MS_PER_VALUE, latency_ms)


def _converted_values(ports: Iterable[Port]) -> int:
    return sum(math.prod(port.layout.dims) for port in ports if port.layout.reorders or not port.holds_codes)


def _cpu_finding(network: Network, crossing_ms: float, latency_ms: float) -> Finding:
    nodes = [node for step in network.cpu_subgraphs for node in step.nodes]
    macs = {node.name: node.macs for node in network.nodes}
    worst = max(nodes, key=lambda node: macs.get(node.name, 0), default=None)
    kinds = Counter(node.op_type for node in nodes).most_common(4)
    cpu_macs = network.macs_total - network.macs_npu
    # A host is no faster at MACs than the NPU.
    stake_ms = crossing_ms + (latency_ms * cpu_macs / network.macs_npu if network.macs_npu else 0.0)
    message = (
        f"The CPU runs {len(nodes)} of the model's nodes ({', '.join(f'{count} {kind}' for kind, count in kinds)})"
    )
    message += f", with {share_text(cpu_macs, network.macs_total)} of the MACs. Its time is not simulated"
    message += f": expect about {time_text(stake_ms)} or more on top of the NPU's." if stake_ms else "."
    if worst:
        message += f" For {worst.name} the reason is: {worst.reason.rstrip('.')}."
    advice = (
        "Try `mapper check`, which gives each node's reason, and replace those nodes or move them to the model's ends."
    )
    return _finding("cpu_subgraphs", worst.name if worst else None, stake_ms or None, message, advice)


def _finding(kind: str, node: str | None, stake_ms: float | None, message: str, advice: str) -> Finding:
    return Finding(
        kind=kind, limit="host", layer=node, layers=(), channel=None, stake_ms=stake_ms, message=message, advice=advice
    )
