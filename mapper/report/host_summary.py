"""The host's estimated time for a compiled model."""

from mapper.report.compiled import Compiled
from mapper.target.host import step_times
from snapshot_format.manifest import EXCHANGES, Exchange
from snapshot_format.summary import HostSummary, HostTime


def host_step_times(compiled: Compiled, exchange: Exchange) -> tuple[HostTime, ...]:
    """One for each subgraph, NPU or CPU, in order."""
    network = compiled.quantized.network
    executions = compiled.batch // network.samples_per_execution
    outputs = {value.name for value in network.outputs}
    return step_times(compiled.target.device.host, compiled.steps, outputs, exchange, executions)


def host_summary(compiled: Compiled) -> HostSummary:
    host = compiled.target.device.host
    return HostSummary(
        name=host.name,
        cores=host.cores,
        extrapolated=host.is_extrapolated,
        unsized_nodes=sum(step.work.unsized_nodes for step in compiled.quantized.network.cpu_subgraphs),
        times={exchange: sum(host_step_times(compiled, exchange), HostTime()) for exchange in EXCHANGES},
    )
