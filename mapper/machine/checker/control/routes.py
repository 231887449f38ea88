"""Follows a stream through the switches, by their settings alone."""

from collections import deque
from typing import Final, NamedTuple

from mapper.machine.checker.control.switches import port_name
from mapper.machine.checker.faults import FaultKind
from snapshot_format.control import ARBITERS, Control, Port, Side, Switch
from snapshot_format.target import Target

_ACROSS: Final[dict[Side, tuple[int, int, Side]]] = {
    "north": (0, 1, "south"), "south": (0, -1, "north"), "east": (1, 0, "west"), "west": (-1, 0, "east"),
}  # fmt: skip

End = tuple[int, int, int]
"""A column, a row and a channel. The cores count as the row above the memory tiles, and their port as the channel."""


class Route(NamedTuple):
    sender: End
    ends: tuple[End, ...]
    arbiters: dict[int, list[int]]
    """Each one that it takes, with the indexes of the ends beyond it, nearest first."""


class RouteError(Exception):
    def __init__(self, kind: FaultKind, what: str) -> None:
        super().__init__(what)
        self.kind = kind


class Tracer:
    def __init__(self, control: Control, target: Target) -> None:
        self.cores_row = target.device.memory_rows + 1
        self._ports_down = target.device.streams.down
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
        arbiters: dict[int, list[int]] = {}
        # An output has one circuit or one arbiter, so a stream that loops or meets itself takes an arbiter twice.
        fronts: deque[tuple[int, int, Port, int | None, tuple[int, ...]]] = deque([(column, *start, packet_id, ())])
        while fronts:
            column, row, entry, header, taken = fronts.popleft()
            where = f"input {port_name(entry)} of column {column}, row {row}"
            arbiter, outputs = _outputs(self._switches.get((column, row)), entry, header, where)
            if arbiter is not None:
                arbiter += self._numbers[column, row] * ARBITERS
                if arbiter in arbiters:
                    raise RouteError("packet", f"sends a packet through one arbiter twice, at {where}")
                arbiters[arbiter], taken = [], (*taken, arbiter)
            for port, kept in outputs:
                east, north, side = _ACROSS.get(port.side, (0, 0, "dma"))
                if side != "dma" and row + north != self.cores_row:
                    fronts.append((column + east, row + north, Port(side, port.number), kept, taken))
                    continue
                if kept is not None:
                    raise RouteError("packet", f"sends a packet that is delivered with its header, from {where}")
                for each in taken:
                    arbiters[each].append(len(ends))
                ends.append((column, row + north, port.number))
        return Route(sender, tuple(ends), arbiters)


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
