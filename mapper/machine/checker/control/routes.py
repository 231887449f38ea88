"""Follows a stream through the switches, by their settings alone."""

from collections import deque
from typing import Final, NamedTuple

from mapper.machine.checker.control.switches import port_name
from mapper.machine.checker.faults import FaultKind
from snapshot_format.control import ARBITERS, Control, Port, Side, Switch
from snapshot_format.numbers import WORD_BYTES, ceil_div
from snapshot_format.target import Target

_ACROSS: Final[dict[Side, tuple[int, int, Side]]] = {
    "north": (0, 1, "south"), "south": (0, -1, "north"), "east": (1, 0, "west"), "west": (-1, 0, "east"),
}  # fmt: skip
_SWITCH_ENTRIES: Final = 8
"""The most that one switch buffers of a stream. An entry is what the stream carries in a cycle (AM020, AM027)."""

End = tuple[int, int, int]
"""A column, a row and a channel. The cores count as the row above the memory tiles, and their port as the channel."""


class Passage(NamedTuple):
    """How a route takes an arbiter."""

    approach: int
    """Numbers the ports that lead to it from the sender. Packets with one approach cannot overtake each other."""
    beyond: list[int]
    """The indexes of the ends that it leads to, nearest first."""


class Route(NamedTuple):
    sender: End
    ends: tuple[End, ...]
    arbiters: dict[int, Passage]
    buffered_words: int
    """What the switches can hold on the way to the furthest end, while its receiver has not begun."""


class _Front(NamedTuple):
    """A branch of a stream, as it enters a switch."""

    column: int
    row: int
    entry: Port
    header: int | None
    taken: tuple[int, ...] = ()
    approach: int = -1
    switches: int = 1


class RouteError(Exception):
    def __init__(self, kind: FaultKind, what: str) -> None:
        super().__init__(what)
        self.kind = kind


class Tracer:
    def __init__(self, control: Control, target: Target) -> None:
        self.cores_row = target.device.memory_rows + 1
        self._ports_down = target.device.streams.down
        self._switch_words = ceil_div(_SWITCH_ENTRIES * target.device.streams.bytes_per_cycle, WORD_BYTES)
        self._approaches: dict[tuple[int, int, int, Port], int] = {}
        self._switches = {(switch.column, switch.row): switch for switch in control.switches}
        self._numbers = {tile: number for number, tile in enumerate(self._switches)}
        self._routes: dict[tuple[End, int | None], Route] = {}
        self._results: dict[tuple[End, int | None], Route] = {}

    def route_from(self, sender: End, packet_id: int | None) -> Route:
        if (route := self._routes.get((sender, packet_id))) is None:
            route = self._routes[sender, packet_id] = self._trace(sender, packet_id)
        return route

    def route_from_cores(self, receiver: End, packet_id: int | None) -> Route:
        """By the first port on which the column's cores reach this channel and no other."""
        if route := self._results.get((receiver, packet_id)):
            return route
        for port in range(self._ports_down):
            try:
                route = self.route_from((receiver[0], self.cores_row, port), packet_id)
            except RouteError:
                continue  # That port may well be for another id.
            if route.ends == (receiver,):
                self._results[receiver, packet_id] = route
                return route
        header = "no header" if packet_id is None else f"packet id {packet_id}"
        raise RouteError("route", f"has no route from the cores to channel {receiver[2]} alone, with {header}")

    def _trace(self, sender: End, packet_id: int | None) -> Route:
        column, row, number = sender
        start = (row - 1, Port("north", number)) if row == self.cores_row else (row, Port("dma", number))
        ends: list[End] = []
        arbiters: dict[int, Passage] = {}
        # An output has one circuit or one arbiter, so a stream that loops or meets itself takes an arbiter twice.
        fronts, switches = deque([_Front(column, *start, packet_id)]), 0
        while fronts:
            column, row, entry, header, taken, approach, switches = fronts.popleft()
            approach = self._approaches.setdefault((approach, column, row, entry), len(self._approaches))
            where = f"input {port_name(entry)} of column {column}, row {row}"
            arbiter, outputs = _outputs(self._switches.get((column, row)), entry, header, where)
            if arbiter is not None:
                arbiter += self._numbers[column, row] * ARBITERS
                if arbiter in arbiters:
                    raise RouteError("packet", f"sends a packet through one arbiter twice, at {where}")
                arbiters[arbiter], taken = Passage(approach, []), (*taken, arbiter)
            for port, kept in outputs:
                east, north, side = _ACROSS.get(port.side, (0, 0, "dma"))
                if side != "dma" and row + north != self.cores_row:
                    facing = Port(side, port.number)
                    fronts.append(_Front(column + east, row + north, facing, kept, taken, approach, switches + 1))
                    continue
                if kept is not None:
                    raise RouteError("packet", f"sends a packet that is delivered with its header, from {where}")
                for each in taken:
                    arbiters[each].beyond.append(len(ends))
                ends.append((column, row + north, port.number))
        return Route(sender, tuple(ends), arbiters, switches * self._switch_words)


def _outputs(
    switch: Switch | None, entry: Port, header: int | None, where: str
) -> tuple[int | None, list[tuple[Port, int | None]]]:
    """The arbiter that a stream takes in one switch, and each output with the header that leaves by it."""
    if switch and (circuits := [(circuit.target, header) for circuit in switch.circuits if circuit.source == entry]):
        return None, circuits
    rules = next((each.rules for each in switch.inputs if each.port == entry), None) if switch else None
    if switch is None or rules is None:
        raise RouteError("route", f"sends to {where}, which is not connected")
    if header is None:
        raise RouteError("packet", f"sends words with no header to {where}, which takes packets")
    rule = next((rule for rule in rules if not (rule.packet_id ^ header) & rule.mask), None)
    if rule is None:
        raise RouteError("packet", f"sends packet id {header} to {where}, where it matches no rule")
    outputs = [each for each in switch.outputs if each.arbiter == rule.arbiter and rule.select in each.selects]
    if not outputs:
        raise RouteError("route", f"sends packet id {header} to {where}, and no output takes it")
    return rule.arbiter, [(each.port, None if each.drops_header else header) for each in outputs]
