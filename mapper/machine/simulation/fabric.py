"""The array's channels and streams, as counters packed into one integer.

Each counter is a byte that starts so high that exceeding its capacity sets its top bit. A
transfer's claim is an integer with a 1 in each counter that it holds, so one addition and one mask
test a broadcast to the whole array.
"""

from snapshot_format.target import Device

COUNTER_BITS = 8
_TOP_BIT = 1 << COUNTER_BITS - 1
_INTERFACE_EAST, _INTERFACE_WEST, _COMPUTE_EAST, _COMPUTE_WEST = range(4)
_LOWER_UP, _LOWER_DOWN, _UPPER_UP, _UPPER_DOWN = range(4, 8)
"""The links below the memory tiles, and those above them that kernels use."""
_FIRST_TILE_COUNTER = 8

End = tuple[int | None, int]
"""A memory tile, or None for the interface tile, and a channel of it."""


class Fabric:
    def __init__(self, device: Device) -> None:
        streams, rows = device.streams, device.memory_rows
        self._device = device
        self._first_channel = _FIRST_TILE_COUNTER + 2 * rows
        self._channels = max(device.memory_dma.channels, device.interface_dma.channels)
        capacities = [streams.sideways] * 2 + [streams.sideways * device.compute_rows] * 2
        capacities += [streams.up, streams.down] * 2 + [device.memory_dma.channels] * (2 * rows)
        capacities += [1] * (2 * (rows + 1) * self._channels)
        self._floors = bytes(_TOP_BIT - 1 - min(capacity, _TOP_BIT - 1) for capacity in capacities)
        self.column_bits = COUNTER_BITS * len(capacities)
        self.idle = int.from_bytes(self._floors * device.columns, "little")
        self.overflow = int.from_bytes(bytes([_TOP_BIT]) * (len(capacities) * device.columns), "little")
        self._claims: dict[tuple[int, End, tuple[int, ...], End], tuple[int, ...]] = {}
        self._ends: dict[tuple[tuple[int, ...], End, int], int] = {}
        self._spreads: dict[tuple[int, ...], int] = {}
        self._routes: dict[tuple[int, bool, tuple[int, ...], bool], tuple[int, ...]] = {}

    def claims(self, source: int, source_end: End, targets: tuple[int, ...], target_end: End) -> tuple[int, ...]:
        """What a transfer holds on each of its routes: along the interface row, or a compute row."""
        key = (source, source_end, targets, target_end)
        if key not in self._claims:
            channels = self._channels_on((source,), source_end, 0) + self._channels_on(targets, target_end, 1)
            routes = self._links(source, source_end[0] is None, targets, target_end[0] is None)
            self._claims[key] = tuple(channels + route for route in routes)
        return self._claims[key]

    def kernel_counters(self, used: int, column: int) -> int:
        """The counters of a column that bear on its kernel's speed."""
        return (used >> (column * self.column_bits + COUNTER_BITS * _UPPER_UP)) & (
            (1 << COUNTER_BITS * (self._first_channel - _UPPER_UP)) - 1
        )

    def kernel_streams(self, counters: int, input_tiles: tuple[int, ...], output_tile: int) -> tuple[int, int]:
        """The streams up and down that transfers leave to a kernel."""
        free = [_TOP_BIT - 1 - count for count in counters.to_bytes(self._first_channel - _UPPER_UP, "little")]
        tiles = free[_FIRST_TILE_COUNTER - _UPPER_UP :]
        up = min(free[0], sum(tiles[2 * tile] for tile in input_tiles)) if input_tiles else free[0]
        return up, min(free[1], tiles[2 * output_tile + 1])

    def _spread(self, columns: tuple[int, ...]) -> int:
        if columns not in self._spreads:
            self._spreads[columns] = sum(1 << column * self.column_bits for column in columns)
        return self._spreads[columns]

    def _channels_on(self, columns: tuple[int, ...], end: End, inbound: int) -> int:
        key = (columns, end, inbound)
        if key not in self._ends:
            self._ends[key] = self._spread(columns) * self._channel(end, inbound)
        return self._ends[key]

    def _channel(self, end: End, inbound: int) -> int:
        tile, channel = end
        row = self._device.memory_rows if tile is None else tile
        claim = 1 << COUNTER_BITS * (self._first_channel + (2 * row + inbound) * self._channels + channel)
        return claim if tile is None else claim + (1 << COUNTER_BITS * (_FIRST_TILE_COUNTER + 2 * tile + inbound))

    def _links(self, source: int, from_ddr: bool, targets: tuple[int, ...], to_ddr: bool) -> tuple[int, ...]:
        key = (source, from_ddr, targets, to_ddr)
        if key not in self._routes:
            self._routes[key] = self._find_links(source, from_ddr, targets, to_ddr)
        return self._routes[key]

    def _find_links(self, source: int, from_ddr: bool, targets: tuple[int, ...], to_ddr: bool) -> tuple[int, ...]:
        here = self._spread((source,))
        others = self._spread(tuple(column for column in targets if column != source))
        if not others:
            return (
                here << COUNTER_BITS * _LOWER_UP if from_ddr else here << COUNTER_BITS * _LOWER_DOWN if to_ddr else 0,
            )
        east = self._spread(tuple(range(source, max(targets))))
        west = self._spread(tuple(range(min(targets), source)))
        below = (east << COUNTER_BITS * _INTERFACE_EAST) + (west << COUNTER_BITS * _INTERFACE_WEST)
        above = (east << COUNTER_BITS * _COMPUTE_EAST) + (west << COUNTER_BITS * _COMPUTE_WEST)
        above += (here << COUNTER_BITS * _UPPER_UP) + (others << COUNTER_BITS * _UPPER_DOWN)
        if from_ddr:
            return below + (self._spread(targets) << COUNTER_BITS * _LOWER_UP), above + (
                here << COUNTER_BITS * _LOWER_UP
            )
        below += here << COUNTER_BITS * _LOWER_DOWN
        if to_ddr:
            return below, above + (others << COUNTER_BITS * _LOWER_DOWN)
        return below + (others << COUNTER_BITS * _LOWER_UP), above
