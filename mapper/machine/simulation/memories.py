"""The DDR memories and the columns' links to them, which all that flows at one time shares."""

from collections import defaultdict
from dataclasses import dataclass
from functools import partial
from operator import attrgetter
from typing import Final, NamedTuple

from mapper.machine.simulation.clock import Callback, Clock
from mapper.target.dma import bytes_per_cycle, memory_bytes_per_cycle
from snapshot_format.target import Device

_EPSILON_BYTES: Final = 1e-3

Link = tuple[int, bool]
"""A column of the device, and whether it reads."""


class Demand(NamedTuple):
    memory: int
    link: Link | None
    """None for a controller's own fetch."""
    size_bytes: int
    charged_bytes: float
    """What it costs the memory, which is more if its runs are short."""
    stream_cycles: float
    """What it takes if neither the memory nor the link holds it back."""


@dataclass(slots=True, eq=False)
class _Flow:
    """Bytes and rates are charged ones."""

    demand: Demand
    on_end: Callback
    bytes_left: float
    most_rate: float
    rate: float = 0.0


class Memories:
    def __init__(self, device: Device, clock: Clock) -> None:
        self._clock = clock
        self._memory_rate = memory_bytes_per_cycle(device)
        self._link_rate = bytes_per_cycle(device, device.ddr.column_gb_s)
        self._links_bind = self._link_rate < device.streams.bytes_per_cycle * device.interface_dma.channels
        self._flows: dict[int, list[_Flow]] = defaultdict(list)
        self._link_flows: dict[Link, list[_Flow]] = defaultdict(list)
        self._since: dict[int, float] = defaultdict(float)
        self._sharings: dict[int, int] = defaultdict(int)

    def request(self, cycle: float, demand: Demand, on_end: Callback) -> None:
        """The data starts to flow at `cycle`."""
        flow = _Flow(demand, on_end, demand.charged_bytes, demand.charged_bytes / demand.stream_cycles)
        self._clock.at(cycle, partial(self._begin, flow))

    def _begin(self, flow: _Flow, now: float) -> None:
        memory, link = flow.demand[:2]
        self._flows[memory].append(flow)
        if self._links_bind and link:
            self._link_flows[link].append(flow)
            self._share_link(link, now)
        self._share(memory, now)

    def _end(self, first: _Flow, sharing: int, now: float) -> None:
        memory = first.demand.memory
        if sharing != self._sharings[memory]:
            return
        flows, elapsed = self._flows[memory], now - self._since[memory]
        ended = [flow for flow in flows if flow is first or flow.bytes_left - flow.rate * elapsed < _EPSILON_BYTES]
        for flow in ended:
            flows.remove(flow)
            if self._links_bind and (link := flow.demand.link):
                self._link_flows[link].remove(flow)
                self._share_link(link, now)
        self._share(memory, now)
        for flow in ended:
            flow.on_end(now)

    def _share_link(self, link: Link, now: float) -> None:
        flows = self._link_flows[link]
        for flow in flows:
            _, _, size_bytes, charged_bytes, stream_cycles = flow.demand
            flow.most_rate = charged_bytes / max(stream_cycles, size_bytes * len(flows) / self._link_rate)
        for memory in dict.fromkeys(flow.demand.memory for flow in flows):
            self._share(memory, now)

    def _share(self, memory: int, now: float) -> None:
        """Flows get equal shares of the memory, and what one cannot use goes to the others."""
        flows, elapsed = self._flows[memory], now - self._since[memory]
        self._since[memory] = now
        self._sharings[memory] = sharing = self._sharings[memory] + 1
        if not flows:
            return
        flows.sort(key=attrgetter("most_rate"))
        spare_rate, unserved = self._memory_rate, len(flows)
        first, least_cycles = flows[0], float("inf")
        for flow in flows:
            flow.bytes_left = bytes_left = flow.bytes_left - flow.rate * elapsed
            rate = spare_rate / unserved
            if flow.most_rate < rate:
                rate = flow.most_rate
            flow.rate = rate
            spare_rate -= rate
            unserved -= 1
            if bytes_left < least_cycles * rate:
                first, least_cycles = flow, bytes_left / rate
        self._clock.at(now + max(least_cycles, 0.0), partial(self._end, first, sharing))
