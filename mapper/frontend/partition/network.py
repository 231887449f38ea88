"""From a model to a network of lowered NPU subgraphs and CPU subgraphs."""

from collections.abc import Mapping, Sequence
from types import MappingProxyType

from mapper.frontend.lowering import cpu_reason, lower_subgraph, overlong_cells
from mapper.frontend.model import Model, Node, Operand
from mapper.frontend.partition.cpu import cpu_subgraph, host_value
from mapper.frontend.partition.end_to_end import EndToEnd, with_quicker_on_cpu
from mapper.frontend.partition.exactness import inexact_nodes
from mapper.frontend.partition.grouping import group_nodes
from mapper.frontend.partition.macs import count_macs, node_macs
from mapper.ir.names import UniqueNames
from mapper.ir.network import CpuFallback, CpuSubgraph, Network, NpuSubgraph, SourceNode

_NONE: Mapping[str, str] = MappingProxyType({})


def build_network(
    model: Model,
    *,
    failsafe: Mapping[str, str] = _NONE,
    imprecise: Mapping[str, str] = _NONE,
    choice: EndToEnd | None = None,
) -> Network:
    """One float32 stage a layer.

    Two kinds of node are sent to the CPU, each with its reason: `failsafe` ones could not be placed, and for
    `imprecise` ones BF16 is too coarse. With a `choice`, so are those that are quicker there.
    """
    groups, reasons = group_nodes(model, cpu_reasons(model, {**imprecise, **failsafe}, choice))
    on_cpu = [group[0].name in reasons for group in groups]
    outputs = _outputs(model, groups)
    if constants := list({each.name: each for each in model.outputs if each.is_constant}.values()):
        if not any(on_cpu):
            groups, on_cpu, outputs = [*groups, []], [*on_cpu, True], [*outputs, []]
        outputs[on_cpu.index(True)] += constants
    tensor_names = UniqueNames(each.name for node in model.nodes for each in (*node.reads.values(), *node.outputs))
    layer_names = UniqueNames()
    steps: list[NpuSubgraph | CpuSubgraph] = []
    for group, results, is_cpu in zip(groups, outputs, on_cpu, strict=True):
        if is_cpu:
            fallbacks = [
                CpuFallback(node.name, node.op_type, reasons[node.name], node.name in failsafe) for node in group
            ]
            steps.append(cpu_subgraph(model, group, results, fallbacks))
        else:
            steps.append(lower_subgraph(group, results, tensor_names, layer_names, model.states))
    nodes = _source_nodes(model, groups)
    return Network(
        model.name,
        tuple(map(host_value, model.inputs)),
        tuple(map(host_value, model.outputs)),
        tuple(steps),
        nodes,
        macs_total=sum(node.macs for node in nodes),
        macs_npu=sum(node.macs for node in nodes if node.name not in reasons),
        model_batch=model.model_batch,
        samples_per_execution=model.samples_per_execution,
        states=model.states,
        state_outputs=model.state_outputs,
        decoder=model.decoder,
    )


def cpu_reasons(model: Model, sent: Mapping[str, str], choice: EndToEnd | None) -> dict[str, str]:
    """Each node that runs on the CPU, with the reason. Those of `sent` are given."""
    unsupported = {node.name: why for node in model.nodes if (why := sent.get(node.name) or cpu_reason(node))}
    unsupported |= overlong_cells(node for node in model.nodes if node.name not in unsupported)
    reasons = unsupported | inexact_nodes(model, unsupported)
    return with_quicker_on_cpu(model, reasons, choice) if choice else reasons


def _outputs(model: Model, groups: Sequence[Sequence[Node]]) -> list[list[Operand]]:
    """For each group, what it makes that a later group or the user needs."""
    last_use = {name: index for index, group in enumerate(groups) for node in group for name in node.reads}
    last_use |= {output.name: len(groups) for output in model.outputs}
    return [
        [output for node in group for output in node.outputs if last_use.get(output.name, index) > index]
        for index, group in enumerate(groups)
    ]


def _source_nodes(model: Model, groups: Sequence[Sequence[Node]]) -> tuple[SourceNode, ...]:
    step = {node.name: index for index, group in enumerate(groups) for node in group}
    running = (
        SourceNode(
            node.name,
            node.op_type,
            tuple(operand.name for operand in node.variables),
            tuple(output.name for output in node.outputs),
            tuple(output.known_shape for output in node.outputs),
            node_macs(node) // model.samples_per_execution,
            step[node.name],
            count_macs(node).doubt,
        )
        for node in model.nodes
    )
    return (*running, *(SourceNode(name, op_type, (), (), (), 0, None) for name, op_type in model.folded))
