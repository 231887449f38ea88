"""The timeline in Chrome's trace event format, which Perfetto opens."""

from collections.abc import Iterator
from typing import Final

import msgspec

from snapshot_format.details import Details
from snapshot_format.details.mapping import Lane, Mapping, RoundTimeline
from snapshot_format.details.partition import NpuPartition

MOST_EVENTS: Final = 100_000
"""A round's repeats past this many events are drawn as one slice."""
_PROCESSES: Final = {
    "round": "Rounds",
    "kernel": "Cores",
    "read": "DDR reads",
    "write": "DDR writes",
    "move": "L2 to L2",
}

_Event = dict[str, object]
_Track = tuple[str, int, int, int]
_ROUNDS: Final = ("round", 0, 0, 0)


def trace_json(details: Details) -> bytes:
    mappings = {index: each.mapping for index, each in enumerate(details.partitions) if isinstance(each, NpuPartition)}
    names: dict[_Track, str] = {_ROUNDS: "rounds"}
    for lane in (lane for mapping in mappings.values() for each in mapping.timeline for lane in each.lanes):
        names[_track(lane)] = _track_name(lane)
    processes = {kind: index + 1 for index, kind in enumerate(_PROCESSES)}
    places = {
        track: {"pid": processes[track[0]], "tid": len(processes) + 1 + index}
        for index, track in enumerate(sorted(names))
    }
    events = [
        _label("process_name", {"pid": pid}, f"{_PROCESSES[kind]} (simulated)") for kind, pid in processes.items()
    ]
    events += [_label("thread_name", place, names[track]) for track, place in places.items()]
    ns_per_cycle = 1e3 / details.target.device.clock_mhz
    for partition, mapping in mappings.items():
        for track, name, start, end, arguments in _slices(partition, mapping, MOST_EVENTS // len(mappings)):
            # Perfetto counts whole nanoseconds, and drops a slice that rounding makes overlap the next.
            start_ns, end_ns = round(start * ns_per_cycle), round(end * ns_per_cycle)
            times = {"ts": start_ns / 1e3, "dur": max(end_ns - start_ns - 1, 0) / 1e3}
            events.append({"ph": "X", "name": name, "cat": track[0], **times, **places[track], "args": arguments})
    about = {"network": details.summary.network, "ip": details.summary.ip, "times": "simulated"}
    return msgspec.json.encode({"traceEvents": events, "displayTimeUnit": "ns", "otherData": about})


def _label(what: str, place: dict[str, int], name: str) -> _Event:
    return {"ph": "M", "name": what, **place, "args": {"name": name}}


def _track(lane: Lane) -> _Track:
    return lane.kind, lane.column, lane.memory_tile or 0, lane.channel or 0


def _track_name(lane: Lane) -> str:
    if lane.kind == "kernel":
        return f"column {lane.column:02}"
    tile = "" if lane.memory_tile is None else f" of tile {lane.memory_tile}"
    return f"{lane.kind} {lane.column:02}:{lane.channel}{tile}"


def _slices(partition: int, mapping: Mapping, most_events: int) -> Iterator[tuple[_Track, str, int, int, _Event]]:
    now = mapping.start_cycles
    for each in mapping.timeline:
        spans = list(_round_slices(mapping, each))
        drawn = min(each.repeats, max(most_events // (len(spans) + 1), 1))
        for begin in range(drawn):
            base = now + begin * each.cycles
            yield _ROUNDS, f"partition {partition}", base, base + each.cycles, {"units": each.units}
            for track, name, start, end, arguments in spans:
                yield track, name, base + start, base + end, arguments
        if drawn < each.repeats:
            name = f"{each.repeats - drawn} more rounds like the last"
            yield _ROUNDS, name, now + drawn * each.cycles, now + each.repeats * each.cycles, {"units": each.units}
        now += each.repeats * each.cycles


def _round_slices(mapping: Mapping, timeline: RoundTimeline) -> Iterator[tuple[_Track, str, int, int, _Event]]:
    kernels, transfers = mapping.kernels, mapping.transfers
    for lane in timeline.lanes:
        for start, cycles, item, count in zip(*msgspec.structs.astuple(lane.spans), strict=True):
            arguments: _Event = {"cycles": cycles}
            if lane.kind == "kernel":
                layer = mapping.layers[kernels.layer[item]]
                arguments |= {
                    "kernel": layer.kernel,
                    "setup_cycles": kernels.setup_cycles[item],
                    "vector_cycles": kernels.vector_cycles[item],
                }
            else:
                layer = mapping.layers[transfers.layer[item]]
                port = layer.ports[transfers.port[item]]
                arguments |= {
                    "role": port.role,
                    "tensor": mapping.tensors[port.tensor],
                    "bytes": transfers.size_bytes[item],
                }
            if count > 1:
                arguments = {"cycles": cycles, "merged": count}
            yield _track(lane), layer.name, start, start + cycles, arguments
