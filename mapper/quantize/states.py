"""A state's values come from the model itself, so the calibration data alone does not show their range."""

from collections.abc import Iterator
from typing import Final

import networkx as nx
import numpy as np

from mapper.io.data import Execution, Executions
from mapper.ir.graph import Stage
from mapper.ir.network import CpuSubgraph, Network
from mapper.quantize.evaluation import HOST, Evaluator, Key
from mapper.quantize.structure import graphs_of, selects, stage_inputs
from snapshot_format import operators as ops
from snapshot_format.expression import Step, evaluate
from snapshot_format.layer import PREVIOUS
from snapshot_format.state.updates import next_value

_NEAR: Final = np.outer((-1.0, 1.0), np.geomspace(1e-3, 1e3, 64)).ravel()
_FAR: Final = np.array((-1e12, 1e12))


def with_carried_states(data: Executions, network: Network) -> Executions:
    """The model streams over the data, and every second execution takes the states that it has reached.

    A decoder's data stays as it is, since its mask says which of the cache is filled.
    """
    states = [state for state in network.states if state.update]
    if not states or network.decoder:
        return data
    schedule, places = Evaluator().schedule(network), {each.name: at for at, each in enumerate(network.inputs)}
    carried = {
        places[state.input]: np.zeros_like(first[places[state.input]]) for first in data.spread(1) for state in states
    }
    reached = {}
    for index, execution in enumerate(data):
        if index % 2:
            reached[index] = carried
        inputs = [carried.get(at, array) for at, array in enumerate(execution)]
        values = dict(zip((*schedule.inputs, *schedule.outputs), (*inputs, *schedule.run(inputs)), strict=True))
        carried = {
            places[state.input]: next_value(
                state,
                values[HOST, state.input],
                values[HOST, state.update or ""],
                values.get((HOST, state.positions or "")),
            )
            for state in states
        }

    def read() -> Iterator[Execution]:
        for index, execution in enumerate(data):
            yield tuple(reached.get(index, {}).get(at, array) for at, array in enumerate(execution))

    return Executions(len(data), read)


def unbounded_readers(network: Network) -> list[str]:
    """The layers whose operands may grow from call to call, as a running sum does, past any range that data shows.

    Those follow from a state that feeds its own next value through arithmetic, with nothing on the way to bound them.
    """
    if not network.states:
        return []
    flow = nx.DiGraph()
    for source, result, computes in _unbounded_steps(network):
        flow.add_edge(source, result, computes=computes)
    flow.add_edges_from(
        (((HOST, each.update), (HOST, each.input)) for each in network.states if each.update), computes=False
    )
    cycles = (flow.subgraph(each) for each in nx.strongly_connected_components(flow) if len(each) > 1)
    sources = [
        key for cycle in cycles if any(computes for *_, computes in cycle.edges(data="computes")) for key in cycle
    ]
    growing = {key for layer in nx.bfs_layers(flow, sources) for key in layer}
    return [
        layer.name
        for step, graph in graphs_of(network)
        for layer in graph.layers
        if any((step, name) in growing for name in layer.inputs)
    ]


def _unbounded_steps(network: Network) -> Iterator[tuple[Key, Key, bool]]:
    """Each operand with a result that can grow with it, and whether that is more than a copy of its values."""
    for step, subgraph in enumerate(network.steps):
        if isinstance(subgraph, CpuSubgraph):
            floats = (each for each in subgraph.outputs if np.dtype(each.dtype).kind == "f")
            yield from (
                ((HOST, source.name), (HOST, result.name), True) for result in floats for source in subgraph.inputs
            )
            continue
        yield from (((HOST, port.value.name), (step, port.tensor), False) for port in subgraph.inputs)
        yield from (((step, port.tensor), (HOST, port.value.name), False) for port in subgraph.outputs)
        for layer in subgraph.graph.layers:
            for index, stage in enumerate(layer.stages):
                before = [layer.stages[index - 1].name] if PREVIOUS in stage.operands else []
                for name in () if _is_bounded(stage) else (*before, *stage_inputs(layer, stage)):
                    yield (step, name), (step, stage.name), not selects(stage)


def _is_bounded(stage: Stage) -> bool:
    if stage.given_type or (stage.minimum is not None and stage.maximum is not None):
        return True
    match stage.operator:
        case ops.Lookup(steps):
            return _levels_off(steps)
        case ops.Recurrent(_, activations):  # An LSTM's cell can grow, but it is in BF16 and serves only the kernel.
            return all(map(_levels_off, activations))
    return isinstance(stage.operator, ops.Softmax | ops.Normalize)


def _levels_off(steps: tuple[Step, ...]) -> bool:
    with np.errstate(all="ignore"):
        return bool(np.abs(evaluate(steps, _FAR)).max() <= 2 * np.abs(evaluate(steps, _NEAR)).max())
