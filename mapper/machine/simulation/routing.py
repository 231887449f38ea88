"""What setting and clearing a program's switches costs its controllers."""

from collections import Counter
from collections.abc import Iterator, Sequence

from mapper.machine.timeline import Routing
from snapshot_format.control import Control, Switch
from snapshot_format.target import ControlCosts


def price_routing(controls: Sequence[Control], costs: ControlCosts) -> Routing:
    """A setting that both kinds of round need is written once."""
    switches = {switch for control in controls for switch in control.switches}
    ports = {(switch.column, switch.row, port) for switch in switches for port in _ports(switch)}
    rules = {
        (switch.column, switch.row, each.port, rule)
        for switch in switches
        for each in switch.inputs
        for rule in each.rules
    }
    column_ports, column_rules = Counter(port[0] for port in ports), Counter(rule[0] for rule in rules)

    def cycles(column_writes: Counter[int]) -> tuple[float, ...]:
        return tuple(
            costs.cycles(1) * sum(column_writes[column] for column in controller.columns)
            for controller in controls[0].controllers
        )

    return Routing(set_cycles=cycles(column_ports + column_rules), clear_cycles=cycles(column_ports))


def _ports(switch: Switch) -> Iterator[tuple[str, object]]:
    for circuit in switch.circuits:
        yield "input", circuit.source
        yield "output", circuit.target
    yield from (("input", each.port) for each in switch.inputs)
    yield from (("output", each.port) for each in switch.outputs)
