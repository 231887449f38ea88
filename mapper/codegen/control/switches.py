"""The switch settings that lay a set of routes."""

from collections import defaultdict
from collections.abc import Iterable

from mapper.codegen.control.routes import Hop, Route
from snapshot_format.control import Circuit, PacketInput, PacketOutput, Port, Rule, Switch


def switches_of(routes: Iterable[Route]) -> tuple[Switch, ...]:
    tiles: dict[tuple[int, int], dict[Hop, None]] = defaultdict(dict)
    for route in routes:
        for hop in route.hops:
            tiles[hop.column, hop.row][hop] = None
    return tuple(_switch(column, row, hops) for (column, row), hops in sorted(tiles.items()))


def _switch(column: int, row: int, hops: Iterable[Hop]) -> Switch:
    circuits: list[Circuit] = []
    selects: dict[Port, dict[tuple[Port, ...], int]] = {}
    rules: dict[Port, list[Rule]] = defaultdict(list)
    outputs: dict[Port, PacketOutput] = {}
    for hop in hops:
        if hop.match is None or hop.arbiter is None:
            circuits += (Circuit(hop.source, target) for target in hop.targets)
            continue
        known = selects.setdefault(hop.arbiter, {})
        arbiter, select = list(selects).index(hop.arbiter), known.setdefault(hop.targets, len(known))
        rules[hop.source].append(Rule(*hop.match, arbiter, select))
        for target in hop.targets:
            enabled = {select, *(outputs[target].selects if target in outputs else ())}
            outputs[target] = PacketOutput(target, arbiter, tuple(sorted(enabled)), hop.drops_header)
    inputs = (
        PacketInput(port, tuple(sorted(each, key=lambda rule: -rule.mask.bit_count()))) for port, each in rules.items()
    )
    return Switch(column, row, tuple(circuits), tuple(inputs), tuple(outputs.values()))
