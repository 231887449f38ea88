"""The static routes: packet lanes along the interface row, and each column's streams above it.

A lane is one stream east and one west, with one arbiter in every interface switch. So it carries one packet a column
at a time, and several side by side. A packet's id says where it leaves:

| Bit 4 | Bit 3 | Bits 2 to 0 | Goes to |
|---|---|---|---|
| The memory tile | West of the sender | Its column, modulo 7 | One column |
| The memory tile | 0 | 7 | Every member column, from the lane's first DDR channel |
| 0 | 1 | 7 | The nearest DDR channel on the lane |

That takes at most four rules an input and four selects an arbiter, whatever a program sends.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Final, NamedTuple

from mapper.target.wiring import LANE_REACH, LOWER, UPPER, Stream, lane_ddr_channels, wiring_of
from snapshot_format.control import INTERFACE_ROW, Port, Side
from snapshot_format.target import Target

_TILE_BIT: Final = 16
_WEST_BIT: Final = 8
_ADDRESS_BITS: Final = 7
_ADDRESSES: Final = LANE_REACH + 1
_TO_ALL: Final = _ADDRESS_BITS
_TO_DDR: Final = _WEST_BIT | _ADDRESS_BITS


class Match(NamedTuple):
    """A rule's condition. Those with more bits in their mask are tried first."""

    packet_id: int
    mask: int


_ANY: Final = Match(0, 0)


class Hop(NamedTuple):
    """A route's way through one switch: a circuit, or with `match` a packet route."""

    column: int
    row: int
    source: Port
    targets: tuple[Port, ...]
    match: Match | None = None
    arbiter: Port | None = None
    """Named after a port that it serves."""
    drops_header: bool = False


class Channel(NamedTuple):
    column: int
    row: int
    number: int


@dataclass(frozen=True, eq=False)
class Route:
    sender: Channel
    receivers: tuple[Channel, ...]
    packet_id: int | None
    hops: tuple[Hop, ...]
    lane: int = 0

    @cached_property
    def arbiters(self) -> tuple[tuple[tuple[int, int, Port], int], ...]:
        """Each one that it takes, with the index of a receiver beyond it."""
        index = {receiver.column: at for at, receiver in enumerate(self.receivers)}
        last = len(self.receivers) - 1
        return tuple(
            ((hop.column, hop.row, hop.arbiter), index.get(hop.column, last if hop.column > self.sender.column else 0))
            for hop in self.hops
            if hop.arbiter
        )

    @cached_property
    def columns(self) -> range:
        return range(min(hop.column for hop in self.hops), max(hop.column for hop in self.hops) + 1)


class Router:
    def __init__(self, target: Target) -> None:
        self._wiring, self._rows = wiring_of(target), target.device.memory_rows
        self._ddr = [
            [Channel(column, INTERFACE_ROW, number) for column, number in lane] for lane in lane_ddr_channels(target)
        ]

    def reads(self, column: int, tile: int) -> list[Route]:
        """From DDR. There are none if no DDR column is within reach."""
        return [
            self._to_column(sender, Port("dma", sender.number), (), column, tile, inbound)
            for inbound in self._wiring.tiles[tile].inbound
            for sender in self._ddr_either_side(inbound.port, column)
            if abs(sender.column - column) <= LANE_REACH
        ]

    def moves(self, source: int, source_tile: int, column: int, tile: int) -> list[Route]:
        inbound = {stream.port: stream for stream in self._wiring.tiles[tile].inbound}
        return [
            self._to_column(
                Channel(source, source_tile + 1, channel), Port("north", lane),
                self._down(source, source_tile, Stream(channel, lane)), column, tile, inbound[lane],
            )
            for channel, lane in self._wiring.tiles[source_tile].outbound
            if lane in inbound
        ]  # fmt: skip

    def writes(self, source: int, tile: int) -> list[Route]:
        routes = []
        for channel, lane in self._wiring.tiles[tile].outbound:
            receiver, match = self._nearest_ddr(lane, source), Match(_TO_DDR, _TO_DDR)
            *way, (column, entry) = _way(source, Port("north", lane), receiver.column, lane)
            hops = list(self._down(source, tile, Stream(channel, lane)))
            for at, port in way:
                onward = Port("east" if column > at else "west", lane)
                hops.append(_lane_hop(at, port, (onward,), match if at == source else _ANY, lane))
            out = Port("dma", receiver.number)
            hops.append(Hop(column, INTERFACE_ROW, entry, (out,), match, out, drops_header=True))
            routes.append(Route(Channel(source, tile + 1, channel), (receiver,), _TO_DDR, tuple(hops), lane))
        return routes

    def broadcasts(self, members: tuple[int, ...], tile: int) -> list[Route]:
        """Every broadcast of a program has the same members, in order."""
        routes = []
        for channel, lane in self._wiring.tiles[tile].inbound:
            sender, hops = self._ddr[lane][0], []
            root = sender.column
            for at in range(min(members[0], root), max(members[-1], root) + 1):
                entry = Port("dma", sender.number) if at == root else Port("west" if at > root else "east", lane)
                ways: dict[Side, bool] = {
                    "north": at in members, "east": root <= at < members[-1], "west": members[0] < at <= root,
                }  # fmt: skip
                onward = tuple(Port(side, lane) for side, taken in ways.items() if taken)
                hops.append(_lane_hop(at, entry, onward, Match(_TO_ALL, _TO_DDR), lane))
                hops += self._up(at, tile, Stream(channel, lane)) if at in members else ()
            receivers = tuple(Channel(column, tile + 1, channel) for column in members)
            routes.append(Route(sender, receivers, tile * _TILE_BIT | _TO_ALL, tuple(hops), lane))
        return routes

    def feed(self, column: int, tile: int, stream: Stream) -> Route:
        """To the cores. Where both tiles can use the port, packets merge in the upper one."""
        north, entry, hops = Port("north", stream.port), Port("dma", stream.channel), []
        is_shared = self._is_shared((each.feeds for each in self._wiring.tiles), stream)
        for row in range(tile + 1, self._rows + 1):
            merges = is_shared and row == UPPER + 1
            hops.append(Hop(column, row, entry, (north,), *((_ANY, north, True) if merges else ())))
            entry = Port("south", stream.port)
        return Route(Channel(column, tile + 1, stream.channel), (), 0 if is_shared else None, tuple(hops))

    def result(self, column: int, tile: int, stream: Stream) -> Route:
        """From the cores. Where both tiles can use the port, the packet's id names one."""
        north, hops = Port("north", stream.port), []
        is_shared = self._is_shared((each.results for each in self._wiring.tiles), stream)
        for row in range(self._rows, tile, -1):
            onward = Port("dma", stream.channel) if row == tile + 1 else Port("south", stream.port)
            forks = is_shared and row == UPPER + 1
            fork = (Match(tile, 1), Port("south", stream.port), True) if forks else ()
            hops.append(Hop(column, row, north, (onward,), *fork))
        cores, receiver = Channel(column, self._rows + 1, stream.port), Channel(column, tile + 1, stream.channel)
        return Route(cores, (receiver,), tile if is_shared else None, tuple(hops))

    def _is_shared(self, tiles: Iterable[tuple[Stream, ...]], stream: Stream) -> bool:
        return sum(each.port == stream.port for streams in tiles for each in streams) > 1

    def _nearest_ddr(self, lane: int, column: int) -> Channel:
        return min(self._ddr[lane], key=lambda channel: abs(channel.column - column))

    def _ddr_either_side(self, lane: int, column: int) -> list[Channel]:
        west = [channel for channel in self._ddr[lane] if channel.column <= column][-1:]
        return list(dict.fromkeys(west + [channel for channel in self._ddr[lane] if channel.column >= column][:1]))

    def _to_column(
        self, sender: Channel, entry: Port, down: tuple[Hop, ...], column: int, tile: int, inbound: Stream
    ) -> Route:
        lane, address = inbound.port, column % _ADDRESSES
        west = _WEST_BIT if column < sender.column else 0
        hops = list(down)
        for at, port in _way(sender.column, entry, column, lane):
            if at == column:
                match = Match(address, _TO_DDR if at == sender.column else _ADDRESS_BITS)
                hops.append(_lane_hop(at, port, (Port("north", lane),), match, lane))
            else:
                match = Match(west, _WEST_BIT) if at == sender.column else _ANY
                hops.append(_lane_hop(at, port, (Port("west" if west else "east", lane),), match, lane))
        hops += self._up(column, tile, inbound)
        receiver = Channel(column, tile + 1, inbound.channel)
        return Route(sender, (receiver,), tile * _TILE_BIT | west | address, tuple(hops), lane)

    def _up(self, column: int, tile: int, inbound: Stream) -> tuple[Hop, ...]:
        """The lower tile reads the tile's bit, and drops the header."""
        south, dma = Port("south", inbound.port), Port("dma", inbound.channel)
        onward = dma if tile == LOWER else Port("north", inbound.port)
        lower = Hop(column, LOWER + 1, south, (onward,), Match(tile * _TILE_BIT, _TILE_BIT), south, drops_header=True)
        return (lower,) if tile == LOWER else (lower, Hop(column, UPPER + 1, south, (dma,)))

    def _down(self, column: int, tile: int, outbound: Stream) -> tuple[Hop, ...]:
        south = (Port("south", outbound.port),)
        through = (Hop(column, row, Port("north", outbound.port), south) for row in range(tile, INTERFACE_ROW, -1))
        return (Hop(column, tile + 1, Port("dma", outbound.channel), south), *through)


def _way(source: int, entry: Port, column: int, lane: int) -> Iterator[tuple[int, Port]]:
    """Each interface switch from `source` to `column`, with the port by which the packet comes in."""
    yield source, entry
    step = 1 if column > source else -1
    for at in range(source + step, column + step, step):
        yield at, Port("west" if step > 0 else "east", lane)


def _lane_hop(column: int, entry: Port, targets: tuple[Port, ...], match: Match, lane: int) -> Hop:
    return Hop(column, INTERFACE_ROW, entry, targets, match, Port("north", lane))
