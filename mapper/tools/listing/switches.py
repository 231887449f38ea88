"""The lines that set a round's switches, and clear them."""

from collections.abc import Iterator
from typing import Final

from mapper.tools.listing.lines import ConnectLine, DisconnectLine, Line, SlotRule, SwitchPort, Tile
from snapshot_format.control import INTERFACE_ROW, Control, Port

_SOUTH_INPUTS: Final = (3, 7)
_SOUTH_OUTPUTS: Final = (2, 3)
"""Where an interface tile's multiplexer joins DMA channels 0 and 1 to its switch (RT)."""


def switch_lines(
    line: type[ConnectLine | DisconnectLine], control: Control, first_column: int, subgraph: int, round_index: int
) -> Iterator[Line]:
    writers = {column: index for index, each in enumerate(control.controllers) for column in each.columns}
    for switch in control.switches:
        row = switch.row
        head = (subgraph, round_index, writers[switch.column], Tile(first_column + switch.column, row))
        for circuit in switch.circuits:
            source, target = _port(circuit.source, row, _SOUTH_INPUTS), _port(circuit.target, row, _SOUTH_OUTPUTS)
            yield line(*head, "circuit", input=source, output=target)
        for entry in switch.inputs:
            rules = tuple(
                SlotRule(slot, rule.packet_id, rule.mask, rule.arbiter, rule.select)
                for slot, rule in enumerate(entry.rules)
            )
            yield line(*head, "packet_input", input=_port(entry.port, row, _SOUTH_INPUTS), rules=rules)
        for output in switch.outputs:
            yield line(
                *head,
                "packet_output",
                output=_port(output.port, row, _SOUTH_OUTPUTS),
                arbiter=output.arbiter,
                select_mask=sum(1 << select for select in set(output.selects)),
                drop_header=output.drops_header,
            )


def _port(port: Port, row: int, south_numbers: tuple[int, ...]) -> SwitchPort:
    # A device file may give an interface tile more channels than any silicon has south ports for.
    if row == INTERFACE_ROW and port.side == "dma" and port.number < len(south_numbers):
        return SwitchPort("south", south_numbers[port.number], "dma")
    return SwitchPort(port.side, port.number)
