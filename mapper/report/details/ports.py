"""Each layer's DMA ports, with its accesses folded into repeating patterns."""

import math
import operator
from collections import Counter, defaultdict
from dataclasses import dataclass, field

import numpy as np

from mapper.report.details.lifetimes import reads_of, unit_ends
from mapper.report.details.tables import Vectors, table_of
from mapper.report.runs import READ, WRITE, ProgramRuns, sum_by
from snapshot_format.details.mapping import Patterns, Port, Route, Transfers
from snapshot_format.program import Access, Buffer, DdrBuffer, Kernel, L2Buffer, Program, Role, Transfer
from snapshot_format.target import Target

_Vector = tuple[int, ...]
_NO_STRIDE = (0, 0, 0, 0)


@dataclass(slots=True)
class _Pattern:
    dims: _Vector
    tile: _Vector
    offset: _Vector
    last: _Vector
    stride: _Vector = _NO_STRIDE
    repetition: int = 1

    def extend(self, dims: _Vector, access: Access) -> bool:
        if access.tile != self.tile or dims != self.dims:
            return False
        stride = tuple(map(operator.sub, access.start, self.last))
        if min(stride) < 0 or (self.repetition > 1 and stride != self.stride):
            return False
        self.stride, self.last = stride, access.start
        self.repetition += 1
        return True


@dataclass(slots=True)
class _End:
    channels: set[int] = field(default_factory=set)
    patterns: dict[_Vector, list[_Pattern]] = field(default_factory=dict)

    def add(self, columns: _Vector, buffer: Buffer, access: Access) -> None:
        patterns = self.patterns.setdefault(columns, [])
        if not patterns or not patterns[-1].extend(buffer.dims, access):
            patterns.append(_Pattern(buffer.dims, access.tile, access.start, access.start))

    def table(self, vectors: Vectors, *, in_ddr: bool) -> Patterns | None:
        """Columns that make the same access to their own L2 share a row. In DDR each access is its own."""
        if not self.patterns:
            return None
        sharers: dict[tuple[tuple[int, ...], int], list[int]] = defaultdict(list)
        for group, (columns, patterns) in enumerate(self.patterns.items()):
            seen: Counter[tuple[int, ...]] = Counter()
            for each in patterns:
                row = (vectors[each.dims], vectors[each.tile], vectors[each.offset], vectors[each.stride])
                row_and_count = (*row, each.repetition, group if in_ddr else 0)
                seen[row_and_count] += 1
                sharers[row_and_count, seen[row_and_count]] += columns
        rows = ((vectors[tuple(sorted(columns))], *row[:-1]) for (row, _), columns in sharers.items())
        return table_of(Patterns, rows)


@dataclass(slots=True, eq=False)
class _Port:
    index: int
    shared: bool = False
    size_bytes: int = 0
    batch_bytes: int | None = None
    source: _End = field(default_factory=_End)
    target: _End = field(default_factory=_End)


_LayerPorts = dict[tuple[Route, Role, int], _Port]


def layer_ports(runs: ProgramRuns, target: Target, vectors: Vectors) -> tuple[list[tuple[Port, ...]], Transfers]:
    """Each layer's ports, and the transfers that refer to them."""
    program = runs.program
    layers: list[_LayerPorts] = [{} for _ in program.layers]
    transfers, transfer_ports = [], {}
    for index, each in enumerate(program.instructions):
        if isinstance(each, Kernel):
            _add_kernel(program, each, layers[each.layer])
        else:
            transfer_ports[index] = port = _add_transfer(program, each, layers[each.layer])
            size_bytes = math.prod(each.source.tile)
            transfers.append((each.layer, port.index, each.source.buffer, each.target.buffer, size_bytes))
    _add_channels(runs, target, transfer_ports)
    _mark_shared(runs, transfer_ports)
    _add_batch_bytes(runs, transfer_ports)
    return [_records(ports, vectors) for ports in layers], table_of(Transfers, transfers)


def _add_channels(runs: ProgramRuns, target: Target, ports: dict[int, _Port]) -> None:
    transfers, ends, rows = runs.rounds[0].transfers, runs.rounds[0].ends, unit_ends(runs, 0)
    own = ends.transfer[rows]
    ddr_channel = transfers.channel[own] % len(target.ddr_channels)
    columns = (transfers.instruction[own], transfers.direction[own], ddr_channel, ends.sends[rows], ends.channel[rows])
    for instruction, direction, at_ddr, sends, channel in zip(*(each.tolist() for each in columns), strict=True):
        port = ports[instruction]
        (port.source if sends else port.target).channels.add(channel)
        if direction in (READ, WRITE):
            (port.target if sends else port.source).channels.add(at_ddr)


def _mark_shared(runs: ProgramRuns, ports: dict[int, _Port]) -> None:
    """Among several units, only a broadcast of weights runs just once a round."""
    first = runs.rounds[0]
    streams = np.bincount(first.transfers.instruction).tolist()
    unshared = {port for instruction, port in ports.items() if streams[instruction] > 1}
    for port in ports.values():
        port.shared = first.units > 1 and port not in unshared


def _add_batch_bytes(runs: ProgramRuns, ports: dict[int, _Port]) -> None:
    count = len(runs.program.instructions)
    sizes = [
        each.repeats * sum_by(each.transfers.instruction, each.transfers.size_bytes, count) for each in runs.rounds
    ]
    moved = np.sum(sizes, axis=0).tolist()
    for instruction, port in ports.items():
        port.batch_bytes = (port.batch_bytes or 0) + moved[instruction]


def _port(ports: _LayerPorts, route: Route, role: Role, tensor: int, access: Access) -> _Port:
    key = (route, role, tensor)
    if key not in ports:
        ports[key] = _Port(len(ports))
    ports[key].size_bytes += math.prod(access.tile)
    return ports[key]


def _add_kernel(program: Program, kernel: Kernel, ports: _LayerPorts) -> None:
    column = (kernel.column,)
    for access in reads_of(kernel):
        buffer = program.buffers[access.buffer]
        role: Role = "weights" if buffer.role == "weights" else "ifm"
        _port(ports, "l2_to_l1", role, buffer.tensor, access).source.add(column, buffer, access)
    access = kernel.output.access
    buffer = program.buffers[access.buffer]
    _port(ports, "l1_to_l2", "ofm", buffer.tensor, access).target.add(column, buffer, access)


def _add_transfer(program: Program, transfer: Transfer, ports: _LayerPorts) -> _Port:
    source, target = program.buffers[transfer.source.buffer], program.buffers[transfer.target.buffer]
    if isinstance(source, DdrBuffer):
        port = _port(ports, "ddr_to_l2", source.role, source.tensor, transfer.source)
    else:
        route: Route = "l2_to_ddr" if isinstance(target, DdrBuffer) else "l2_to_l2"
        port = _port(ports, route, target.role, target.tensor, transfer.source)
    port.source.add(_l2_columns(source) or _l2_columns(target), source, transfer.source)
    port.target.add(_l2_columns(target) or _l2_columns(source), target, transfer.target)
    return port


def _l2_columns(buffer: Buffer) -> _Vector:
    return buffer.columns if isinstance(buffer, L2Buffer) else ()


def _records(ports: _LayerPorts, vectors: Vectors) -> tuple[Port, ...]:
    return tuple(
        Port(
            route=route,
            role=role,
            tensor=tensor,
            shared=port.shared,
            size_bytes=port.size_bytes,
            source_channels=tuple(sorted(port.source.channels)),
            target_channels=tuple(sorted(port.target.channels)),
            source=port.source.table(vectors, in_ddr=route == "ddr_to_l2"),
            target=port.target.table(vectors, in_ddr=route == "l2_to_ddr"),
            batch_bytes=port.batch_bytes,
        )
        for (route, role, tensor), port in ports.items()
    )
