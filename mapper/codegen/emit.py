"""Turns a draft and its addresses into a program: buffers, and the waits that reuse needs."""

import bisect
from collections import defaultdict
from collections.abc import Iterable

from mapper.codegen.addresses import Place
from mapper.codegen.draft import AllocationGroup, Array, Draft, DraftKernel, DraftTransfer, RegionKey
from mapper.codegen.reuse import AddressHistory, Users
from mapper.codegen.weights import WeightsLayout
from mapper.placement.plan import Units
from mapper.placement.problem import Problem
from snapshot_format.program import Buffer, DdrBuffer, Kernel, L2Buffer, Program, ProgramLayer, Region, Transfer


def emit(
    problem: Problem, units: Units, draft: Draft, places: dict[AllocationGroup, Place], weights: WeightsLayout
) -> Program:
    sizes = {RegionKey("weights", memory): size for memory, size in enumerate(weights.sizes_bytes) if size}
    offsets = [array.offset_bytes + (places[array.group].offset_bytes if array.group else 0) for array in draft.arrays]
    for array, offset in zip(draft.arrays, offsets, strict=True):
        if array.region:
            sizes[array.region] = max(sizes.get(array.region, 0), offset + array.size_bytes)
    regions = {key: index for index, key in enumerate(sizes)}
    tensors = {name: index for index, name in enumerate(dict.fromkeys(array.tensor for array in draft.arrays))}
    buffers: list[Buffer] = []
    for array, offset in zip(draft.arrays, offsets, strict=True):
        if array.region:
            buffers.append(DdrBuffer(regions[array.region], offset, array.dims, array.role, tensors[array.tensor]))
        elif array.group:
            tile = places[array.group].memory_tile
            buffers.append(L2Buffer(array.columns, tile, offset, array.dims, array.role, tensors[array.tensor]))
    linker = _Linker(draft, buffers, places)
    return Program(
        samples=problem.samples,
        units=units.count,
        unit_columns=units.columns,
        unit_samples=units.samples,
        layers=tuple(ProgramLayer(layer.name, problem.specs[layer.name]) for layer in problem.graph.layers),
        tensors=tuple(tensors),
        regions=tuple(Region(key.kind, size, key.memory, key.port, key.sample) for key, size in sizes.items()),
        buffers=tuple(buffers),
        instructions=tuple(linker.instruction(index, each) for index, each in enumerate(draft.instructions)),
        resident=tuple(
            index
            for index, each in enumerate(draft.instructions)
            if isinstance(each, DraftTransfer)
            and (group := draft.arrays[each.target.buffer].group)
            and group.is_resident
        ),
    )


class _Linker:
    def __init__(self, draft: Draft, buffers: list[Buffer], places: dict[AllocationGroup, Place]) -> None:
        self._draft, self._buffers, self._places = draft, buffers, places
        self._history = AddressHistory()
        self._users: dict[int, Users] = defaultdict(Users)
        self._waits: dict[int, tuple[int, ...]] = {}
        self._kernel_steps: dict[int, list[int]] = defaultdict(list)
        self._kernels: dict[int, list[int]] = defaultdict(list)
        self._spill_reads: dict[int, Users] = {}

    def instruction(self, index: int, draft: DraftTransfer | DraftKernel) -> Kernel | Transfer:
        return self._kernel(index, draft) if isinstance(draft, DraftKernel) else self._transfer(index, draft)

    def _kernel(self, index: int, draft: DraftKernel) -> Kernel:
        column, output = draft.column, draft.output.access.buffer
        after = draft.after
        if output not in self._waits:
            after += self._reuse_waits(self._draft.arrays[output], column)
        for parts in draft.inputs:
            for part in parts:
                self._users[part.access.buffer].kernels[column] = index
        if draft.constants:
            self._users[draft.constants.buffer].kernels[column] = index
        self._users[output].kernels[column] = index
        # A spill has many consumers. The few kernels that follow them make a shorter list to wait for.
        for transfer in draft.after:
            if users := self._spill_reads.get(transfer):
                users.kernels[column] = index
        self._kernel_steps[column].append(draft.step)
        self._kernels[column].append(index)
        return Kernel(draft.layer, after, column, draft.inputs, draft.constants, draft.output, draft.tiling)

    def _transfer(self, index: int, draft: DraftTransfer) -> Transfer:
        source, target = self._draft.arrays[draft.source.buffer], self._draft.arrays[draft.target.buffer]
        if source.columns:
            self._users[source.index].transfers.add(index)
        elif source.group:
            users = self._spill_reads[index] = self._users[source.index]
            users.transfers.difference_update(draft.after)
        if target.region and target.group:
            self._users[target.index].transfers.add(index)
        after = draft.after + self._reuse_waits(target, None) if target.group else draft.after
        return Transfer(draft.layer, after, draft.source, draft.target, draft.slices)

    def _reuse_waits(self, array: Array, kernel_column: int | None) -> tuple[int, ...]:
        if array.index in self._waits:
            return self._waits[array.index]
        buffer = self._buffers[array.index]
        start, end = buffer.offset_bytes, buffer.offset_bytes + array.size_bytes
        kernels: dict[int, int] = {}
        transfers: set[int] = set()
        if isinstance(buffer, L2Buffer):
            for column in array.columns:
                for evicted in self._history.take((column, buffer.memory_tile), start, end, array.index):
                    users = self._users[evicted]
                    is_copied = len(self._draft.arrays[evicted].columns) > 1
                    for reader in (column,) if is_copied else users.kernels:
                        kernels[reader] = max(kernels.get(reader, 0), users.kernels[reader])
                    transfers |= users.transfers
        else:
            for evicted in self._history.take(buffer.region, start, end, array.index):
                users = self._users[evicted]
                kernels |= {column: max(kernels.get(column, 0), last) for column, last in users.kernels.items()}
                transfers |= users.transfers
        if array.role == "weights":
            first_step = self._first_fetch_step(array, kernels.values())
            for column, gate in self._fetch_gates(array, first_step).items():
                kernels[column] = max(kernels.get(column, 0), gate)
        waits = [last for column, last in kernels.items() if column != kernel_column]
        self._waits[array.index] = tuple(sorted((*waits, *transfers)))
        return self._waits[array.index]

    def _first_fetch_step(self, array: Array, last_users: Iterable[int]) -> int:
        """A block that may come far ahead does so as soon as its addresses are free, even before its live range."""
        group = array.group
        assert group is not None
        allocated = self._places[group].first_step
        if group.earliest >= group.early:
            return allocated
        users = (self._draft.instructions[index] for index in last_users)
        free = max((user.step + 1 for user in users if isinstance(user, DraftKernel)), default=0)
        return min(allocated, max(free, group.earliest))

    def _fetch_gates(self, array: Array, first_step: int) -> dict[int, int]:
        """Weights come no earlier than the Plan says, even if their addresses are free before."""
        counts = {column: bisect.bisect_left(self._kernel_steps[column], first_step) for column in array.columns}
        return {column: self._kernels[column][count - 1] for column, count in counts.items() if count}
