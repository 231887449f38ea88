"""The copies of each tensor: fragments in L2, and arrays in DDR."""

import itertools
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from mapper.codegen.draft import AllocationGroup, Array, Draft, DraftTransfer, RegionKey
from mapper.codegen.fragments import Fragment, Fragments
from mapper.codegen.transfers import copy, walkable
from mapper.codegen.weights import WeightsBuilder
from mapper.placement.cost.rates import MIN_PIECE_BYTES
from mapper.placement.cuts import cut_span, whole_box
from mapper.placement.plan import Units
from mapper.placement.problem import Problem
from mapper.target.wiring import wiring_of
from snapshot_format.boxes import Box, overlap, subtract
from snapshot_format.layout import NativeFormat
from snapshot_format.numbers import CHANNEL_GROUP, ceil_div
from snapshot_format.program import Role

_TOP, _FRONT = Box._fields.index("h0"), Box._fields.index("c0")
_HALO_PARTS = 2


class Stores:
    def __init__(
        self, problem: Problem, units: Units, formats: Sequence[NativeFormat], draft: Draft, weights: WeightsBuilder
    ) -> None:
        self._problem, self._units, self._draft, self._weights = problem, units, draft, weights
        self._tensors = problem.graph.tensors
        self.in_l2: dict[str, Fragments] = defaultdict(Fragments)
        self.on_column: dict[tuple[str, int], Fragments] = defaultdict(Fragments)
        self._in_ddr: dict[str, Fragments] = {}
        self._spills: dict[str, list[Array]] = {}
        self._memories = itertools.cycle(range(problem.target.ddr_memories))
        self._outputs: dict[str, list[Array]] = {}
        self._grouped_outputs: set[str] = set()
        for port, name in enumerate(problem.graph.inputs):
            self._in_ddr[name] = Fragments()
            for array in self._port_arrays(name, RegionKey("input", 0, port), "ifm"):
                self._in_ddr[name].add(Fragment(array.box, array, None))
        for port, (name, native) in enumerate(zip(problem.graph.outputs, formats, strict=True)):
            self._outputs[name] = self._port_arrays(name, RegionKey("output", 0, port), "ofm")
            if native == "NC8HW8":
                self._grouped_outputs.add(name)
                for array in self._outputs[name]:
                    array.box = array.box._replace(n0=0, n1=array.box.c1 // CHANNEL_GROUP, c1=CHANNEL_GROUP)

    def in_ddr(self, name: str) -> Fragments:
        if name not in self._in_ddr:
            array = self._weights.constant(self._tensors[name])
            self._in_ddr[name] = Fragments()
            for sample in range(self._units.samples):  # Every sample reads the one copy.
                alias = replace(array, box=array.box._replace(n0=sample, n1=sample + 1))
                self._in_ddr[name].add(Fragment(alias.box, alias, None))
        return self._in_ddr[name]

    def keep(self, name: str, fragment: Fragment) -> None:
        self.in_l2[name].add(fragment)
        self.on_column[name, fragment.array.columns[0]].add(fragment)

    def spill(self, layer: int, step: int, source: Fragment, streams: int) -> None:
        name = source.array.tensor
        if name not in self._spills:
            whole = self._whole(name)
            spans = cut_span(0, whole.h1, self._problem.target.ddr_memories)
            self._add_bands(name, step, [whole._replace(h0=top, h1=bottom) for top, bottom in spans if top < bottom])
        self._spill(layer, step, source, source.box, streams)

    def relay(self, layer: int, step: int, name: str, boxes: Sequence[Box], streams: int) -> None:
        """Sees that boxes of a tensor in L2 are in DDR too, for columns that no route from L2 can serve."""
        wanted: dict[Fragment, list[Box]] = defaultdict(list)
        for box in boxes:
            for fragment, part in self.in_l2[name].within(box):
                wanted[fragment].append(part)
        if name not in self._spills:
            self._add_bands(name, step, self._relay_bands(name, list(wanted)))
        for fragment, parts in wanted.items():
            is_halo = len(parts) <= _HALO_PARTS and 2 * sum(part.volume for part in parts) < fragment.box.volume
            for part in parts if is_halo else [fragment.box]:
                rest = [part]
                for _, written in self._in_ddr[name].within(part):
                    rest = [left for each in rest for left in subtract(each, written)]
                for box in rest:
                    assert fragment.array.group is not None
                    fragment.array.group.last = step
                    self._spill(layer, step, fragment, box, streams)

    def write_output(self, layer: int, source: Fragment, streams: int) -> None:
        name = source.array.tensor
        for sample in range(source.box.n0, source.box.n1):
            box, target = source.box._replace(n0=sample, n1=sample + 1), self._outputs[name][sample]
            if name in self._grouped_outputs:
                self._write_groups(layer, source, target, box)
            else:
                self._write(layer, source, target, box, streams)

    def _spill(self, layer: int, step: int, source: Fragment, box: Box, streams: int) -> None:
        name = source.array.tensor
        for band in self._spills[name]:
            if part := overlap(band.box, box):
                assert band.group is not None
                band.group.last = step
                for index in self._write(layer, source, band, part, streams):
                    self._in_ddr[name].add(Fragment(self._written_box(index), band, index))

    def _write(self, layer: int, source: Fragment, target: Array, box: Box, streams: int) -> list[int]:
        assert source.writer is not None
        device = self._problem.target.device
        streams = min(streams, len(wiring_of(self._problem.target).tiles[-1].outbound))
        return copy(self._draft, device, layer, (source.writer,), source.array, target, box, streams)

    def _write_groups(self, layer: int, source: Fragment, target: Array, box: Box) -> None:
        """NC8HW8 has groups of channels outermost, so each group is a transfer of its own."""
        assert source.writer is not None
        device = self._problem.target.device
        for first in range(box.c0, box.c1, CHANNEL_GROUP):
            group = first // CHANNEL_GROUP
            for piece in walkable(device, box._replace(c0=first, c1=first + CHANNEL_GROUP), source.array):
                for to in walkable(device, piece._replace(n0=group, n1=group + 1, c0=0, c1=CHANNEL_GROUP), target):
                    origin = to._replace(n0=box.n0, n1=box.n1, c0=first + to.c0, c1=first + to.c1)
                    self._draft.add(
                        DraftTransfer(layer, (source.writer,), source.array.access(origin), target.access(to))
                    )

    def _written_box(self, index: int) -> Box:
        transfer = self._draft.instructions[index]
        assert isinstance(transfer, DraftTransfer)
        return self._draft.arrays[transfer.target.buffer].box_of(transfer.target)

    def _whole(self, name: str) -> Box:
        return whole_box(self._tensors[name].shape, self._units.samples)

    def _port_arrays(self, name: str, region: RegionKey, role: Role) -> list[Array]:
        arrays = []
        for sample in range(self._units.samples):
            box = self._whole(name)._replace(n0=sample, n1=sample + 1)
            arrays.append(self._draft.array(box, self._tensors[name].type.element_bytes, role, name))
            arrays[-1].region = region._replace(memory=sample % self._problem.target.ddr_memories, sample=sample)
        return arrays

    def _relay_bands(self, name: str, fragments: list[Fragment]) -> list[Box]:
        """One for each lane, cut between fragments, so that each of those is written in one piece."""
        whole, lanes = self._whole(name), wiring_of(self._problem.target).lanes
        count = min(lanes, ceil_div(self._tensors[name].size_bytes * self._units.samples, MIN_PIECE_BYTES))
        tops, fronts = (sorted({0, *(each.box[axis] for each in fragments)}) for axis in (_TOP, _FRONT))
        axis, edges = (_FRONT, fronts) if len(fronts) > len(tops) and len(tops) < count else (_TOP, tops)
        starts = sorted({edges[len(edges) * band // count] for band in range(count)})
        spans = zip(starts, (*starts[1:], whole[axis + 1]), strict=True)
        return [Box._make((*whole[:axis], *span, *whole[axis + 2 :])) for span in spans]

    def _add_bands(self, name: str, step: int, boxes: list[Box]) -> None:
        """A tensor's place in scratch, dealt over the DDR memories."""
        self._spills[name], self._in_ddr[name] = [], Fragments()
        for box in boxes:
            memory = next(self._memories)
            band = self._draft.array(box, self._tensors[name].type.element_bytes, "spill", name)
            band.region = RegionKey("scratch", memory)
            band.group = AllocationGroup(self._problem.graph.producers[name].name, step, step, step, step, step)
            band.group.reserve((0,), band.size_bytes)
            self._draft.scratch_groups.setdefault(memory, []).append(band.group)
            self._spills[name].append(band)
