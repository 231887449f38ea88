"""The copies of each tensor: fragments in L2, and arrays in DDR."""

import itertools
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from mapper.codegen.bands import Bands, bands_of
from mapper.codegen.draft import AllocationGroup, Array, Draft, RegionKey
from mapper.codegen.fragments import Fragment, Fragments
from mapper.codegen.transfers import copy
from mapper.codegen.weights import WeightsBuilder
from mapper.placement.cuts import whole_box
from mapper.placement.plan import Units
from mapper.placement.problem import Problem
from mapper.target.wiring import wiring_of
from snapshot_format.boxes import Box, overlap, shift, subtract
from snapshot_format.layout import NativeFormat
from snapshot_format.numbers import CHANNEL_GROUP
from snapshot_format.program import Role

_HALO_PARTS = 2


class Stores:
    def __init__(
        self, problem: Problem, units: Units, formats: Sequence[NativeFormat], draft: Draft, weights: WeightsBuilder
    ) -> None:
        self._problem, self._units, self._draft, self._weights = problem, units, draft, weights
        self._tensors, self._target = problem.graph.tensors, problem.target
        self._write_streams = len(wiring_of(problem.target).tiles[-1].outbound)
        self.in_l2: dict[str, Fragments] = defaultdict(Fragments)
        self.on_column: dict[tuple[str, int], Fragments] = defaultdict(Fragments)
        self._in_ddr: dict[str, Fragments] = {}
        self._spills: dict[str, list[Array]] = {}
        self._memories = itertools.cycle(range(problem.target.ddr_memories))
        self._outputs: dict[str, list[list[Array]]] = defaultdict(list)
        """For each layer's result, each sample's array of each output that takes all of it or a slice."""
        for port, name in enumerate(problem.graph.inputs):
            self._in_ddr[name] = Fragments()
            for array in self._port_arrays(name, RegionKey("input", 0, port), "ifm"):
                self._in_ddr[name].add(Fragment(array.box, array, None))
        for port, (name, native) in enumerate(zip(problem.graph.outputs, formats, strict=True)):
            arrays, (piece,) = self._port_arrays(name, RegionKey("output", 0, port), "ofm"), problem.graph.pieces(name)
            for array in arrays if native == "NC8HW8" else ():
                array.slice_channels = CHANNEL_GROUP
            self._outputs[piece.tensor].append([replace(each, box=shift(each.box, *piece.start)) for each in arrays])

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

    def spill(self, layer: int, step: int, sources: Sequence[Fragment], streams: int) -> None:
        name = sources[0].array.tensor
        if name not in self._spills:
            boxes = [source.box for source in sources]
            self._add_bands(name, step, self._bands(name, boxes, (), self._target.ddr_memories, are_all=False))
        for source in sources:
            self._spill(layer, step, source, source.box, streams)

    def relay(self, layer: int, step: int, name: str, boxes: Sequence[Box], streams: int) -> None:
        """Sees that boxes of a tensor in L2 are in DDR too, for columns that no route from L2 can serve."""
        if name not in self._spills:
            made = [fragment.box for fragment, _ in self.in_l2[name].within(self._whole(name))]
            are_all = sum(box.volume for box in made) == self._whole(name).volume
            self._add_bands(name, step, self._bands(name, made, boxes, wiring_of(self._target).lanes, are_all=are_all))
        wanted: dict[Fragment, list[Box]] = defaultdict(list)
        for box in boxes:
            for fragment, part in self.in_l2[name].within(box):
                wanted[fragment].append(part)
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
        for sample in range(source.box.n0, source.box.n1):
            for arrays in self._outputs[source.array.tensor]:
                if box := overlap(source.box, arrays[sample].box):
                    self._write(layer, source, arrays[sample], box, streams)

    def _spill(self, layer: int, step: int, source: Fragment, box: Box, streams: int) -> None:
        name = source.array.tensor
        for band in self._spills[name]:
            if part := overlap(band.box, box):
                assert band.group is not None
                band.group.last = step
                for index, written in self._write(layer, source, band, part, streams).items():
                    self._in_ddr[name].add(Fragment(written, band, index))

    def _write(self, layer: int, source: Fragment, target: Array, box: Box, streams: int) -> dict[int, Box]:
        assert source.writer is not None
        streams = min(streams, self._write_streams)
        return copy(self._draft, self._target.device, layer, (source.writer,), source.array, target, box, streams)

    def _whole(self, name: str) -> Box:
        return whole_box(self._tensors[name].shape, self._units.samples)

    def _port_arrays(self, name: str, region: RegionKey, role: Role) -> list[Array]:
        arrays = []
        # An application's buffers for one sample lie in one memory. The runner deals the states over all of them.
        first_memory = region.port if self._tensors[name].is_state and region.kind == "input" else 0
        for sample in range(self._units.samples):
            memory = (first_memory + sample) % self._target.ddr_memories
            box = self._whole(name)._replace(n0=sample, n1=sample + 1)
            arrays.append(self._draft.array(box, self._tensors[name].type.element_bytes, role, name))
            arrays[-1].region = region._replace(memory=memory, sample=sample)
        return arrays

    def _bands(self, name: str, made: Sequence[Box], read: Sequence[Box], most: int, *, are_all: bool) -> Bands:
        element_bytes, ddr = self._tensors[name].type.element_bytes, self._target.device.ddr
        return bands_of(self._whole(name), element_bytes, made, read, most, ddr, are_all=are_all)

    def _add_bands(self, name: str, step: int, bands: Bands) -> None:
        self._spills[name], self._in_ddr[name] = [], Fragments()
        for box in bands.boxes:
            memory = next(self._memories)
            band = self._draft.array(box, self._tensors[name].type.element_bytes, "spill", name)
            band.region, band.slice_channels = RegionKey("scratch", memory), bands.slice_channels
            band.group = AllocationGroup(self._problem.graph.producers[name].name, step, step, step, step, step)
            band.group.reserve((0,), band.size_bytes)
            self._draft.scratch_groups.setdefault(memory, []).append(band.group)
            self._spills[name].append(band)
