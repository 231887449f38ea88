"""Findings on the host's work, which is estimated, and comes on top of the latency."""

from collections import Counter
from collections.abc import Iterator

from mapper.ir.network import Network
from mapper.report.compiled import Compiled
from mapper.report.host_summary import host_summary
from mapper.report.profile.wording import share_text, time_text
from mapper.target.exchange_savings import exchange_savings
from snapshot_format.details.profile import Finding
from snapshot_format.summary import HostTime


def host_findings(compiled: Compiled, latency_ms: float) -> Iterator[Finding]:
    network, times = compiled.quantized.network, host_summary(compiled).times
    # What is left with zero copy crosses between subgraphs, and no exchange spares it.
    own, inner = times[compiled.exchange], times["zero-copy"]
    input_ms, output_ms = own.input_ms - inner.input_ms, own.output_ms - inner.output_ms
    if stake_ms := input_ms + output_ms:
        savings = exchange_savings({name: latency_ms + it.total_ms for name, it in times.items()}, compiled.exchange)
        advice = "Try native tensors in DDR buffers (`mapper run --zero-copy`), which the host leaves alone."
        yield _finding(
            "host_conversion",
            None,
            stake_ms,
            f"With {compiled.exchange} tensors the host spends about {time_text(input_ms)} a batch on the inputs and "
            f"{time_text(output_ms)} on the outputs, on top of the NPU's simulated {time_text(latency_ms)}.",
            f"{advice} End to end, {savings}." if savings else advice,
        )
    if network.cpu_subgraphs:
        yield _cpu_finding(network, inner)


def _cpu_finding(network: Network, time: HostTime) -> Finding:
    nodes = [node for step in network.cpu_subgraphs for node in step.nodes]
    macs = {node.name: node.macs for node in network.nodes}
    worst = max(nodes, key=lambda node: macs.get(node.name, 0), default=None)
    kinds = Counter(node.op_type for node in nodes).most_common(4)
    crossing_ms = time.input_ms + time.output_ms
    is_open = any(step.work.unsized_nodes for step in network.cpu_subgraphs)
    message = (
        f"The CPU runs {len(nodes)} of the model's nodes ({', '.join(f'{count} {kind}' for kind, count in kinds)}), "
        f"with {_cpu_share(network)} of the MACs. They take "
        f"{'at least' if is_open else 'about'} {time_text(time.cpu_subgraphs_ms)}"
    )
    message += f", and their tensors {time_text(crossing_ms)} to leave and enter the NPU." if crossing_ms else "."
    if worst:
        message += f" For {worst.name} the reason is: {worst.reason.rstrip('.')}."
    advice = (
        "Try `mapper check`, which gives each node's reason, and replace those nodes or move them to the model's ends."
    )
    stake_ms = time.cpu_subgraphs_ms + crossing_ms
    return _finding("cpu_subgraphs", worst.name if worst else None, stake_ms or None, message, advice)


def _cpu_share(network: Network) -> str:
    if any(node.uncounted_reason for node in network.nodes):
        return "an unknown share"
    return share_text(network.macs_total - network.macs_npu, network.macs_total)


def _finding(kind: str, node: str | None, stake_ms: float | None, message: str, advice: str) -> Finding:
    return Finding(
        kind=kind, limit="host", layer=node, layers=(), channel=None, stake_ms=stake_ms, message=message, advice=advice
    )
