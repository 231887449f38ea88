"""Runs the float network over the user's data, or over synthetic data."""

from collections.abc import Mapping
from dataclasses import replace

from mapper.io.data import Executions, synthetic_data
from mapper.ir.graph import Graph
from mapper.ir.network import CpuSubgraph, Network, NpuSubgraph
from mapper.progress import Progress
from mapper.quantize.calibration.statistics import GraphStatistics, Statistics, gather_statistics, stand_in
from mapper.quantize.evaluation import CpuStepError, Evaluator
from mapper.quantize.structure import graphs_of, multiplies, stage_inputs

SYNTHETIC_VALUES = 1 << 14
MOST_SYNTHETIC_EXECUTIONS = 16


def calibrate(network: Network, data: Executions, progress: Progress) -> dict[int, GraphStatistics]:
    return _gather(network, data, progress, with_patches=True)


def unbounded_layer(network: Network, statistics: Mapping[int, GraphStatistics]) -> str | None:
    """The first Conv or MatMul whose input has no 8-bit range, because it holds NaN, infinity or huge values."""
    for step, graph in graphs_of(network):
        for layer in graph.layers:
            names = stage_inputs(layer, layer.stages[0]) if multiplies(layer.stages[0]) else []
            if any(not statistics[step][name].is_finite for name in names if name in statistics[step]):
                return layer.name
    return None


def calibrate_synthetic(network: Network, progress: Progress) -> dict[int, GraphStatistics]:
    statistics = _gather_synthetic(network, progress)
    return {step: _without_blow_ups(graph, statistics[step]) for step, graph in graphs_of(network)}


def _without_blow_ups(graph: Graph, statistics: GraphStatistics) -> GraphStatistics:
    """Random data can drive a network to NaN or infinity. That must not turn its Convs to BF16, and change its time."""
    replaced: dict[str, Statistics] = {}
    for layer in graph.layers:
        first = layer.stages[0]
        if multiplies(first) or any(name in replaced for name in layer.inputs):
            operands = stage_inputs(layer, first) if multiplies(first) else []
            for name in (*operands, *(stage.name for stage in layer.stages)):
                if name in statistics and not statistics[name].is_finite:
                    replaced[name] = stand_in(len(statistics[name].powers))
    return {**statistics, **replaced}


def _gather_synthetic(network: Network, progress: Progress) -> dict[int, GraphStatistics]:
    try:
        return _gather(network, synthetic_for(network), progress)
    except CpuStepError:
        # Some CPU operator refuses random values, so each NPU subgraph gets random values of its own.
        found = {}
        for step, subgraph in enumerate(network.steps):
            if isinstance(subgraph, NpuSubgraph):
                inputs = tuple(dict.fromkeys(port.value for port in subgraph.inputs))
                alone = replace(network, inputs=inputs, outputs=(), steps=(subgraph,))
                found[step] = _gather(alone, synthetic_for(alone), progress)[0]
        return found


def synthetic_for(network: Network) -> Executions:
    """One execution of a large model says enough; a small one needs several."""
    size = sum(graph.tensors[name].size_bytes // 4 for _, graph in graphs_of(network) for name in graph.inputs)
    return synthetic_data(network.inputs, min(MOST_SYNTHETIC_EXECUTIONS, -(-SYNTHETIC_VALUES // max(size, 1))), seed=0)


def _gather(
    network: Network, data: Executions, progress: Progress, *, with_patches: bool = False
) -> dict[int, GraphStatistics]:
    steps = list(network.steps)
    while isinstance(steps[-1], CpuSubgraph):  # These have no bearing on any range.
        steps.pop()
    schedule = Evaluator().schedule(replace(network, steps=tuple(steps), outputs=()))
    return gather_statistics(network, schedule, data, progress, with_patches=with_patches)
