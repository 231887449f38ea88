"""Brings each kernel its operands: in place where its column has them, else through a transfer."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field

from mapper.codegen.draft import AllocationGroup, Array, Draft, DraftTransfer
from mapper.codegen.fragments import Fragments
from mapper.codegen.stores import Stores
from mapper.codegen.transfers import copy, walkable
from mapper.codegen.weights import BlockKey, WeightsBuilder
from mapper.ir.graph import Piece
from mapper.placement.cost.rates import MAP_STREAMS, MAX_IN_PLACE_SHARERS, weight_streams
from mapper.placement.problem import Problem, piece_offset, read_from
from snapshot_format.boxes import Box, overlap, subtract
from snapshot_format.constants import block_size_bytes
from snapshot_format.program import Access, Part, Role


@dataclass(slots=True)
class ColumnOperand:
    """One operand on one column."""

    need: Box | None
    parts: list[Part] = field(default_factory=list)
    after: list[int] = field(default_factory=list)
    groups: list[AllocationGroup] = field(default_factory=list)


@dataclass(frozen=True)
class CurrentStep:
    """The step being drafted."""

    step: int
    previous_step: int
    """The last one on any of its columns; the step itself if there was none."""
    layer: str
    layer_index: int
    ddr_streams: int
    """DDR channels that the unit has for each of the step's columns."""


class OperandLoader:
    def __init__(self, problem: Problem, draft: Draft, stores: Stores, weights: WeightsBuilder) -> None:
        self._problem, self._draft, self._stores, self._weights = problem, draft, stores, weights
        self._device = problem.target.device
        self._staging: dict[bool, AllocationGroup] = {}

    def tensor(
        self, now: CurrentStep, name: str, needs: dict[int, Box | None], in_l2: frozenset[str]
    ) -> dict[int, ColumnOperand]:
        operands = {column: ColumnOperand(need) for column, need in needs.items()}
        self._staging = {}
        for piece in self._problem.graph.pieces(name):
            boxes = {column: box for column, need in needs.items() if need and (box := read_from(piece, need))}
            sharers = Counter(boxes.values())
            missing: dict[Box, list[int]] = defaultdict(list)
            for column, box in boxes.items():
                rest = [box]
                if piece.tensor in in_l2:
                    rest = self._use_in_place(piece, box, column, operands[column], sharers[box])
                for part in rest:
                    missing[part].append(column)
            for box, columns in missing.items():
                array, after = self._stage(now, piece.tensor, box, tuple(columns), piece.tensor in in_l2)
                for column in columns:
                    self._add_part(operands[column], piece, array, box)
                    operands[column].after += after
        return operands

    def constants(
        self, now: CurrentStep, keys: dict[int, BlockKey]
    ) -> tuple[AllocationGroup, dict[int, tuple[Access, list[int]]]]:
        """Fetches each column's block; columns with the same channels share one broadcast."""
        spec = self._problem.specs[now.layer]
        sharing: dict[BlockKey, list[int]] = defaultdict(list)
        for column, key in keys.items():
            sharing[key].append(column)
        group = self._draft.l2_group(now.layer, now.step)
        group.streams = weight_streams(self._problem.target, len(sharing))
        fetches = []
        blocks: dict[int, tuple[Access, list[int]]] = {}
        for key, columns in sharing.items():
            size_bytes = block_size_bytes(spec, key.last_channel - key.first_channel)
            box = Box(0, 1, 0, 1, 0, 1, 0, size_bytes)
            array = self._draft.l2_array(group, tuple(columns), box, 1, "weights", now.layer)
            after: list[int] = []
            blocks |= dict.fromkeys(columns, (array.access(box), after))
            for turn, (stripe, source) in enumerate(self._weights.stripes(key, size_bytes, group.streams)):
                target = array.access(box._replace(c0=stripe.start, c1=stripe.end))
                fetches.append((turn, after, DraftTransfer(now.layer_index, (), source, target)))
        # Every column's first stripe goes before any second one, so that all DDR channels have work.
        for _, after, fetch in sorted(fetches, key=lambda each: each[0]):
            after.append(self._draft.add(fetch))
        return group, blocks

    def _use_in_place(self, piece: Piece, box: Box, column: int, operand: ColumnOperand, sharers: int) -> list[Box]:
        """Returns what is still missing."""
        found = self._stores.on_column[piece.tensor, column].within(box)
        local = [(fragment, part) for fragment, part in found if (part.c0, part.c1) == (box.c0, box.c1)]
        complete = sum(part.volume for _, part in local) == box.volume
        if not complete and sharers > MAX_IN_PLACE_SHARERS:
            return [box]  # Each would miss something else, which would spoil the broadcast.
        rest = [] if complete else [box]
        for fragment, part in local:
            self._add_part(operand, piece, fragment.array, part)
            rest = [left for each in rest for left in subtract(each, part)]
        return rest

    def _add_part(self, operand: ColumnOperand, piece: Piece, array: Array, box: Box) -> None:
        down, across, deep = piece_offset(piece)
        for part in walkable(self._device, box, array):
            operand.parts.append(Part(array.access(part), (part.n0, part.h0 + down, part.w0 + across, part.c0 + deep)))
        assert array.group is not None
        operand.groups.append(array.group)

    def _stage(
        self, now: CurrentStep, name: str, box: Box, columns: tuple[int, ...], in_l2: bool
    ) -> tuple[Array, list[int]]:
        tensor = self._problem.graph.tensors[name]
        sources = _sources(self._stores.in_l2[name] if in_l2 else self._stores.in_ddr(name), box)
        # Only what exists before the previous kernel can arrive while that kernel runs.
        just_made = in_l2 and self._draft.step_layers[now.previous_step] == self._problem.graph.producers[name].name
        if just_made not in self._staging:
            self._staging[just_made] = group = self._draft.l2_group(now.layer, now.step)
            group.early = group.earliest = now.step if just_made else now.previous_step
        role: Role = "ifm" if tensor.data is None else "weights"
        array = self._draft.l2_array(self._staging[just_made], columns, box, tensor.type.element_bytes, role, name)
        streams = MAP_STREAMS if in_l2 else min(MAP_STREAMS, now.ddr_streams * len(columns))
        after = []
        for source, writers in sources.items():
            part = overlap(source.box, box)
            assert part is not None
            if source.group:
                source.group.last = now.step
            share = max(round(streams * part.volume / box.volume), 1)
            after += copy(self._draft, self._device, now.layer_index, tuple(writers), source, array, part, share)
        return array, after


def _sources(fragments: Fragments, box: Box) -> dict[Array, list[int]]:
    """The arrays that hold `box`, each with the instructions that wrote it there."""
    sources: dict[Array, list[int]] = {}
    for fragment, _ in fragments.within(box):
        writers = sources.setdefault(fragment.array, [])
        if fragment.writer is not None:
            writers.append(fragment.writer)
    return sources
