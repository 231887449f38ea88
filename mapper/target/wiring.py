"""How a program shares out a column's streams and channels. It is the same for every column, Plan and strategy."""

import functools
from typing import Final, NamedTuple

from mapper.errors import MapperError
from mapper.target.dma import ddr_bytes_per_cycle
from snapshot_format.control import NEIGHBOUR_CHANNELS
from snapshot_format.target import Device, Target

LOWER, UPPER = 0, 1
LANE_REACH: Final = 6
"""Columns that a packet to one column can cross: its id has three bits for the address, less one code."""
MAX_LANES: Final = 4
LANE_DDR_CHANNELS: Final = 2
"""Of an interface tile's channels, those that the arbiters left over by the lanes can serve."""
_UPPER_LANES: Final = 2


class Stream(NamedTuple):
    channel: int
    port: int
    """Its number on every row boundary that it crosses. That of a lane is the lane's."""


class TileWiring(NamedTuple):
    """A memory tile's streams from and to the lanes, and to and from the cores."""

    inbound: tuple[Stream, ...]
    outbound: tuple[Stream, ...]
    feeds: tuple[Stream, ...]
    """Those whose ports the other tile is least likely to want come first."""
    results: tuple[Stream, ...]


class Wiring(NamedTuple):
    lanes: int
    tiles: tuple[TileWiring, ...]
    """From the lowest, which takes data in fastest. The last takes results fastest."""


@functools.lru_cache(maxsize=64)
def wiring_of(target: Target) -> Wiring:
    wiring = _wiring(target.device, sum(number < LANE_DDR_CHANNELS for _, number in target.ddr_channels))
    if not all(all(tile) for tile in wiring.tiles):
        raise MapperError(
            f"{target.ip} has too few streams or channels to link each memory tile to DDR and to the cores. "
            "Give the device at least 3 of streams.up and memory_dma.channels, and 2 of streams.down, "
            "streams.sideways and interface_dma.channels."
        )
    return wiring


@functools.lru_cache(maxsize=64)
def kernel_streams(device: Device) -> tuple[int, int, int]:
    """The most that a kernel reads from one tile, reads in all, and writes."""
    tiles = _wiring(device, MAX_LANES).tiles
    ports = {stream.port for tile in tiles for stream in tile.feeds}
    return max(len(tiles[-1].feeds), 1), max(len(ports), 1), max(len(tiles[-1].results), 1)


def _wiring(device: Device, ddr_channels: int) -> Wiring:
    streams, channels = device.streams, device.memory_dma.channels
    lanes = min(streams.sideways, streams.down, ddr_channels, MAX_LANES)
    if device.memory_rows > 1:
        return _two_rows(min(lanes, streams.up - 1, 2 * channels // 3), channels, streams.up, streams.down)
    lanes = min(lanes, streams.up, channels // 2)
    return Wiring(lanes, (_tile(channels, range(lanes), range(min(lanes, 2)), range(streams.up), range(streams.down)),))


def _two_rows(lanes: int, channels: int, up: int, down: int) -> Wiring:
    """The boundary between the rows carries the upper tile's lanes and the lower tile's kernel streams."""
    upper_lanes, even, odd = range(min(lanes, _UPPER_LANES)), range(0, lanes, 2), range(1, lanes, 2)
    free_up = range(len(upper_lanes), up)
    lower = _tile(channels, range(lanes), odd, free_up, [port for port in range(down) if port not in even])
    return Wiring(lanes, (lower, _tile(channels, upper_lanes, even, [*upper_lanes, *reversed(free_up)], range(down))))


def _tile(channels: int, inbound: range, outbound: range, up: range | list[int], down: range | list[int]) -> TileWiring:
    feeds = up[: max(min(channels - len(outbound), NEIGHBOUR_CHANNELS), 0)]
    results = down[: max(channels - len(inbound), 0)]
    return TileWiring(
        inbound=tuple(map(Stream._make, enumerate(inbound, len(results)))),
        outbound=tuple(map(Stream._make, enumerate(outbound, len(feeds)))),
        feeds=tuple(map(Stream._make, enumerate(feeds))),
        results=tuple(map(Stream._make, enumerate(results))),
    )


@functools.lru_cache(maxsize=1 << 10)
def is_broadcast(target: Target, receivers: int, used_columns: int) -> bool:
    """Whether a read for several columns goes once to all, which takes a whole lane, or once to each."""
    lanes_rate = wiring_of(target).lanes * target.device.streams.bytes_per_cycle
    return receivers > 1 and (receivers == used_columns or receivers * lanes_rate > min(ddr_bytes_per_cycle(target)))


@functools.lru_cache(maxsize=64)
def lane_ddr_channels(target: Target) -> tuple[tuple[tuple[int, int], ...], ...]:
    """For each lane, its DDR channels: the column, counted in the IP, and the number. A column gives it one at most."""
    usable = [
        (column - target.first_column, number) for column, number in target.ddr_channels if number < LANE_DDR_CHANNELS
    ]
    lanes = wiring_of(target).lanes
    return tuple(tuple(dict(reversed(usable[lane::lanes])).items())[::-1] for lane in range(lanes))


def direct_lanes(target: Target, column: int) -> int:
    """The lanes on which DDR is near enough to send to this column alone."""
    return sum(any(abs(at - column) <= LANE_REACH for at, _ in lane) for lane in lane_ddr_channels(target))


def moves_directly(distance: int, sharers: int, boxes: int) -> bool:
    """Whether a box of L2 goes straight to each of its `sharers`, when that many `boxes` move at once.

    If not, it is relayed through DDR, from where alone a broadcast can start. Moves run side by side on short
    stretches of a lane, and broadcasts in turn.
    """
    return distance <= LANE_REACH and sharers <= max(boxes, 2)
