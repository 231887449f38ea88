"""How much measuring a network can afford. Work is counted, not timed, so that results repeat."""

import math

from mapper.ir.network import Network

ELEMENT_MACS = 32
NODE_MACS = 2_000_000
"""An element that is rounded, and a call of onnxruntime, each take about as long as this many MACs."""
QUICK_MACS = 4 * 10**9
"""About a tenth of a second on one core."""
PLACING_MACS = 16 * NODE_MACS
"""For each node: a small share of the time that placing it takes."""
NOISE_CHECK_MACS = 2 * QUICK_MACS
LIGHT_MACS = 10**8
SEARCH_MACS = 50 * QUICK_MACS


def affordable_runs(network: Network, budget_macs: int) -> int:
    """How many executions fit the budget. It does not depend on the partition."""
    nodes = [node for node in network.nodes if node.step is not None]
    elements = sum(math.prod(shape) for node in nodes for shape in node.output_shapes if shape is not None)
    macs = network.macs_total * network.samples_per_execution + ELEMENT_MACS * elements + NODE_MACS * len(nodes)
    return budget_macs // max(macs, 1)


def is_light(network: Network) -> bool:
    """Any host could run all of it, so it may go to the CPU to get each borderline decision right."""
    return network.macs_total <= LIGHT_MACS
