"""The sums that are worth splitting."""

from mapper.placement.cost.costed_plan import CostedPlan
from mapper.placement.cost.costs import Costs
from mapper.placement.plan import SplitSum
from mapper.placement.split_sums import partial_name, possible_parts
from snapshot_format.numbers import padded_channels

_LEAST_OVERHEADS = 2.5
"""A layer that takes fewer starts' time cannot pay for a second one."""
_LEAST_SHRINKING = 4
"""The parts' sums must be so many times smaller than the input, since they move in its stead."""
_SUM_BYTES = 4


def promising_sums(costs: Costs, costed: CostedPlan) -> tuple[SplitSum, ...]:
    graph, sums = costs.problem.graph, []
    for name, cycles in _layer_cycles(costed).items():
        layer, spec = costs.problem.layers[name], costs.problem.specs[name]
        if cycles < _LEAST_OVERHEADS * costs.overhead_cycles or partial_name(name) in costs.problem.layers:
            continue
        part_bytes = spec.shape[0] * spec.shape[1] * padded_channels(spec.shape[2]) * _SUM_BYTES
        most = graph.tensors[layer.inputs[layer.stages[0].operands[0]]].size_bytes // (_LEAST_SHRINKING * part_bytes)
        if counts := [parts for parts in possible_parts(graph, layer) if parts <= most]:
            columns = costs.units.columns
            sums.append(SplitSum(name, min(counts, key=lambda parts: (-(-parts // columns) / parts, parts))))
    return tuple(sums)


def gainful_sums(whole: CostedPlan, split: CostedPlan) -> tuple[SplitSum, ...]:
    before, after = _layer_cycles(whole), _layer_cycles(split)
    sums = split.costs.problem.split_sums
    return tuple(each for each in sums if after[each.layer] + after[partial_name(each.layer)] < before[each.layer])


def _layer_cycles(costed: CostedPlan) -> dict[str, float]:
    """Of layers that run in turn, each with its wait."""
    ends = [0.0, *(each.slot.end for each in costed.chains)]
    return {each.names[0]: ends[index + 1] - ends[index] for index, each in enumerate(costed.chains)}
