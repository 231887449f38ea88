"""Whether each switch has the ports that it is set to use, and may join them so."""

from collections import Counter
from collections.abc import Iterator

from mapper.machine.checker.faults import Fault, FaultKind
from snapshot_format.control import ARBITERS, INTERFACE_ROW, PACKET_IDS, RULES, SELECTS, Control, Port, Switch
from snapshot_format.target import Target

_Found = Iterator[tuple[FaultKind, str]]


def port_name(port: Port) -> str:
    return f"{port.side} {port.number}"


def ddr_columns(target: Target) -> set[int]:
    return {column - target.first_column for column, _ in target.ddr_channels}


def switch_faults(control: Control, target: Target) -> Iterator[Fault]:
    seen, with_ddr = set(), ddr_columns(target)
    for switch in control.switches:
        name = f"the switch in column {switch.column}, row {switch.row}"
        if switch.column >= target.columns or switch.row > target.device.memory_rows:
            yield Fault("port", f"{name} is not one of the IP's interface or memory tiles")
        elif (switch.column, switch.row) in seen:
            yield Fault("port", f"{name} is set twice")
        else:
            seen.add((switch.column, switch.row))
            for found in (_ports(switch, target, switch.column in with_ddr), _packets(switch), _joins(switch)):
                yield from (Fault(kind, f"{name} {what}") for kind, what in found)


def _ports(switch: Switch, target: Target, reaches_ddr: bool) -> _Found:
    device, streams = target.device, target.device.streams
    if switch.row == INTERFACE_ROW:
        both = {
            "east": streams.sideways * (switch.column < target.columns - 1),
            "west": streams.sideways * (switch.column > 0),
            "dma": device.interface_dma.channels * reaches_ddr,
        }
        inputs, outputs = both | {"north": streams.down}, both | {"north": streams.up}
    else:
        both = {"dma": device.memory_dma.channels}
        inputs = both | {"north": streams.down, "south": streams.up}
        outputs = both | {"north": streams.up, "south": streams.down}
    sources = list(dict.fromkeys(circuit.source for circuit in switch.circuits))
    for noun, counts, circuits, packets in (
        ("input", inputs, sources, [entry.port for entry in switch.inputs]),
        ("output", outputs, [circuit.target for circuit in switch.circuits], [each.port for each in switch.outputs]),
    ):
        for port, uses in Counter((*circuits, *packets)).items():
            if port.number >= counts.get(port.side, 0):
                yield "port", f"has no {noun} {port_name(port)}"
            elif uses > 1 and port in circuits and port in packets:
                yield "port", f"uses {noun} {port_name(port)} both for a circuit and for packets"
            elif uses > 1 and port in circuits:
                yield "port", f"gives output {port_name(port)} more than one input"
            elif uses > 1:
                yield "port", f"sets {noun} {port_name(port)} for packets twice"


def _packets(switch: Switch) -> _Found:
    for entry in switch.inputs:
        if len(entry.rules) > RULES:
            yield "packet", f"has {len(entry.rules)} rules on input {port_name(entry.port)}, and room for {RULES}"
        if any(max(rule.packet_id, rule.mask) >= PACKET_IDS for rule in entry.rules):
            yield "packet", f"has a rule on input {port_name(entry.port)} whose id or mask is past {PACKET_IDS - 1}"
    uses = [(rule.arbiter, rule.select) for entry in switch.inputs for rule in entry.rules]
    uses += [(output.arbiter, max(output.selects, default=0)) for output in switch.outputs]
    for arbiter, select in dict.fromkeys(uses):
        if arbiter >= ARBITERS or select >= SELECTS:
            yield (
                "packet",
                f"uses select {select} of arbiter {arbiter}, and has {ARBITERS} arbiters of {SELECTS} selects",
            )


def _joins(switch: Switch) -> _Found:
    joins = [(circuit.source, circuit.target) for circuit in switch.circuits]
    joins += [
        (entry.port, output.port)
        for entry in switch.inputs
        for rule in entry.rules[:RULES]
        for output in switch.outputs
        if output.arbiter == rule.arbiter and rule.select in output.selects
    ]
    for source, target in dict.fromkeys(joins):
        passes_through = switch.row != INTERFACE_ROW and "dma" not in (source.side, target.side)
        if source.number != target.number and (source.side == target.side or passes_through):
            yield "port", f"joins {port_name(source)} to {port_name(target)}, where a stream must keep its number"
