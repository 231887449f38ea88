"""The fewest subgraphs with no cycle between them."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Final

from mapper.frontend.model import Model, Node

Groups = list[list[Node]]
OPAQUE: Final = "no sequence, optional, or bfloat16, 8-bit float or 4-bit tensor may pass between two CPU subgraphs"


def group_nodes(model: Model, reasons: Mapping[str, str]) -> tuple[Groups, dict[str, str]]:
    """The subgraphs in order, and `reasons` for running on the CPU with those added that the order forces."""
    reasons = dict(reasons)
    while True:
        groups = _alternate(model.nodes, reasons)
        moved = _amid_opaque_values(groups, reasons)
        if not moved:
            return groups, reasons
        reasons |= moved


def _alternate(nodes: Sequence[Node], reasons: Mapping[str, str]) -> list[list[Node]]:
    """CPU and NPU levels alternate, and either may be first. Each node takes the earliest, which needs the fewest."""
    choices = [_levels(nodes, reasons, cpu_starts) for cpu_starts in (True, False)]
    return min(choices, key=lambda groups: (sum(group[0].name not in reasons for group in groups), len(groups)))


def _levels(nodes: Sequence[Node], reasons: Mapping[str, str], cpu_starts: bool) -> list[list[Node]]:
    made_in: dict[str, int] = {}
    level_of: dict[str, int] = {}
    for node in nodes:
        level = max((made_in.get(name, 0) for name in node.reads), default=0)
        if (level % 2 == 0) != ((node.name in reasons) == cpu_starts):
            level += 1
        level_of[node.name] = level
        made_in.update((output.name, level) for output in node.outputs)
    _delay_opaque_values(nodes, level_of)
    levels: dict[int, list[Node]] = defaultdict(list)
    for node in nodes:
        levels[level_of[node.name]].append(node)
    return [levels[level] for level in sorted(levels)]


def _delay_opaque_values(nodes: Sequence[Node], level_of: dict[str, int]) -> None:
    """They cannot leave their subgraph, so they are made in that of their first consumer."""
    first_read: dict[str, int] = {}
    for node in reversed(nodes):
        if not any(output.is_plain for output in node.outputs):
            consumers = [first_read[output.name] for output in node.outputs if output.name in first_read]
            level_of[node.name] = min(consumers, default=level_of[node.name])
        level = level_of[node.name]
        first_read.update((name, min(level, first_read.get(name, level))) for name in node.reads)


def _amid_opaque_values(groups: Sequence[Sequence[Node]], reasons: Mapping[str, str]) -> dict[str, str]:
    made_in = {each.name: index for index, group in enumerate(groups) for node in group for each in node.outputs}
    for index, group in enumerate(groups):
        for value in (each for node in group for each in node.variables if not each.is_plain):
            between = (node for each in groups[made_in.get(value.name, index) : index] for node in each)
            reason = f"{OPAQUE}: {value.name!r} would"
            if found := {node.name: reason for node in between if node.name not in reasons}:
                return found
    return {}
