"""Brings each kernel its operands: in place where its column or a neighbour has them, else through a transfer."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from mapper.codegen.draft import AllocationGroup, Array, Draft, DraftTransfer
from mapper.codegen.fragments import Fragments
from mapper.codegen.stores import Stores
from mapper.codegen.transfers import chain_parts, copy
from mapper.codegen.weights import BlockKey, WeightsBuilder
from mapper.ir.graph import Piece
from mapper.placement.cost.rates import MAX_IN_PLACE_SHARERS, MAX_OPERAND_PARTS, weight_streams
from mapper.placement.problem import Problem, piece_offset, read_from, whole_words
from mapper.target.wiring import LOWER, moves_directly, wiring_of
from snapshot_format.boxes import Box, overlap, shift, subtract
from snapshot_format.constants import block_size_bytes
from snapshot_format.numbers import CHANNELS, padded_channels
from snapshot_format.program import Access, Part, Role

_STATE_PREFETCH_STEPS = 32
"""A cache is as large as its block's weights, and like them waits for no layer."""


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


class _Held(NamedTuple):
    """Part of an operand that a column can read where it lies."""

    column: int
    piece: Piece
    array: Array
    box: Box
    writer: int | None


class _Missing(NamedTuple):
    piece: Piece
    box: Box
    columns: tuple[int, ...]


class OperandLoader:
    def __init__(self, problem: Problem, units: int, draft: Draft, stores: Stores, weights: WeightsBuilder) -> None:
        self._problem, self._units, self._draft, self._stores, self._weights = problem, units, draft, stores, weights
        self._device, self._wiring = problem.target.device, wiring_of(problem.target)
        self._staging: dict[tuple[bool, bool], AllocationGroup] = {}

    def tensor(
        self, now: CurrentStep, name: str, needs: dict[int, Box | None], in_l2: frozenset[str]
    ) -> dict[int, ColumnOperand]:
        operands = {column: ColumnOperand(need) for column, need in needs.items()}
        self._staging = {}
        pieces, wanted = self._problem.graph.pieces(name), {column: need for column, need in needs.items() if need}
        held, missing = self._find(pieces, wanted, in_l2, in_place=True)
        parts = Counter(column for each in missing for column in each.columns)
        for each in held:
            parts[each.column] += len(chain_parts(self._device, each.box, each.array))
        # A kernel takes a descriptor for each part, so too many are gathered into one buffer.
        crowded = {column: wanted.pop(column) for column, count in parts.items() if count > MAX_OPERAND_PARTS}
        if crowded:
            held, missing = self._find(pieces, wanted, in_l2, in_place=True)
            self._gather(now, name, crowded, in_l2, operands)
        for column, piece, array, box, writer in held:
            self._add_part(operands[column], piece_offset(piece), array, box)
            operands[column].after += [writer] if writer is not None and array.columns != (column,) else []
        for piece, box, columns, from_l2 in self._route(now, missing, in_l2):
            just_made, padded = self._is_just_made(now, piece.tensor, in_l2), self._padded(piece.tensor, box)
            array = self._staged_array(now, piece.tensor, padded, columns, just_made)
            after = self._fill(now, piece.tensor, padded, array, from_l2)
            for column in columns:
                self._add_part(operands[column], piece_offset(piece), array, box)
                operands[column].after += after
        return operands

    def constants(
        self, now: CurrentStep, keys: dict[int, BlockKey]
    ) -> tuple[AllocationGroup, dict[int, tuple[Access, list[int]]]]:
        """Fetches each column's block; columns with the same channels share one transfer."""
        spec = self._problem.specs[now.layer]
        sharing: dict[BlockKey, list[int]] = defaultdict(list)
        for column, key in keys.items():
            sharing[key].append(column)
        group = self._draft.l2_group(now.layer, now.step, LOWER)
        streams = weight_streams(self._problem.target, len(sharing))
        fetches = []
        blocks: dict[int, tuple[Access, list[int]]] = {}
        for key, columns in sharing.items():
            size_bytes = block_size_bytes(spec, key.last_channel - key.first_channel)
            box = Box(0, 1, 0, 1, 0, 1, 0, size_bytes)
            array = self._draft.l2_array(group, tuple(columns), box, 1, "weights", now.layer)
            after: list[int] = []
            blocks |= dict.fromkeys(columns, (array.access(box), after))
            for turn, (stripe, source) in enumerate(self._weights.stripes(key, size_bytes, streams)):
                target = array.access(box._replace(c0=stripe.start, c1=stripe.end))
                fetches.append((turn, after, DraftTransfer(now.layer_index, (), source, target)))
        # Every column's first stripe goes before any second one, so that all DDR channels have work.
        for _, after, fetch in sorted(fetches, key=lambda each: each[0]):
            after.append(self._draft.add(fetch))
        return group, blocks

    def _find(
        self, pieces: tuple[Piece, ...], needs: dict[int, Box], in_l2: frozenset[str], *, in_place: bool
    ) -> tuple[list[_Held], list[_Missing]]:
        held: list[_Held] = []
        missing: list[_Missing] = []
        for piece in pieces:
            boxes = {column: box for column, need in needs.items() if (box := read_from(piece, need))}
            sharers = Counter(boxes.values())
            lacking: dict[Box, list[int]] = defaultdict(list)
            for column, box in boxes.items():
                near = self._near(piece, box, column) if in_place and piece.tensor in in_l2 else []
                rest = [] if sum(each.box.volume for each in near) == box.volume else [box]
                if rest and sharers[box] > MAX_IN_PLACE_SHARERS:
                    near = []  # Each would miss something else, which would spoil the broadcast.
                for each in near if rest else ():
                    rest = [left for part in rest for left in subtract(part, each.box)]
                held += near
                for part in rest:
                    lacking[part].append(column)
            missing += (_Missing(piece, box, tuple(columns)) for box, columns in lacking.items())
        return held, missing

    def _near(self, piece: Piece, box: Box, column: int) -> list[_Held]:
        return [
            _Held(column, piece, fragment.array, part, fragment.writer)
            for holder in (column - 1, column, column + 1)
            for fragment, part in self._stores.on_column[piece.tensor, holder].within(box)
        ]

    def _route(
        self, now: CurrentStep, missing: list[_Missing], in_l2: frozenset[str]
    ) -> list[tuple[Piece, Box, tuple[int, ...], bool]]:
        """Each box to stage, with whether it comes straight from L2. Relays the others that lie there through DDR."""
        routed: list[tuple[Piece, Box, tuple[int, ...], bool]] = []
        relayed: dict[str, list[Box]] = defaultdict(list)
        for piece, box, columns in missing:
            if piece.tensor in in_l2:
                holders = [fragment.array.columns[0] for fragment, _ in self._stores.in_l2[piece.tensor].within(box)]
                distance = max(max(holders) - columns[0], columns[-1] - min(holders))
                if moves_directly(distance, len(columns), len(missing) * self._units):
                    routed += [(piece, box, (column,), True) for column in columns]
                    continue
                relayed[piece.tensor].append(self._padded(piece.tensor, box))
            routed.append((piece, box, columns, False))
        for name, boxes in relayed.items():
            self._stores.relay(now.layer_index, now.step, name, boxes, now.ddr_streams)
        return routed

    def _gather(
        self,
        now: CurrentStep,
        name: str,
        needs: dict[int, Box],
        in_l2: frozenset[str],
        operands: dict[int, ColumnOperand],
    ) -> None:
        """Copies all that each column reads of a view's pieces into one buffer."""
        pieces, sharing = self._problem.graph.pieces(name), defaultdict(list)
        for column, need in needs.items():
            sharing[whole_words(need)].append(column)
        just_made = any(self._is_just_made(now, piece.tensor, in_l2) for piece in pieces)
        for need, sharers in sharing.items():
            # Only DDR can fill a buffer in several columns, and a few sharers would rather have a copy each.
            for columns in [tuple(sharers)] if len(sharers) > MAX_IN_PLACE_SHARERS else [(at,) for at in sharers]:
                array = self._staged_array(now, name, need, columns, just_made)
                _, missing = self._find(pieces, dict.fromkeys(columns, need), in_l2, in_place=False)
                after = []
                for piece, box, _ in missing:
                    from_l2 = len(columns) == 1 and self._route(now, [_Missing(piece, box, columns)], in_l2)[0][3]
                    if len(columns) > 1 and piece.tensor in in_l2:
                        self._stores.relay(now.layer_index, now.step, piece.tensor, [box], now.ddr_streams)
                    alias = replace(array, box=shift(need, *(-each for each in piece_offset(piece))))
                    after += self._fill(now, piece.tensor, box, alias, from_l2)
                for column in columns:
                    self._add_part(operands[column], (0, 0, 0), array, need)
                    operands[column].after += after

    def _add_part(self, operand: ColumnOperand, offset: tuple[int, int, int], array: Array, box: Box) -> None:
        down, across, deep = offset
        for part in chain_parts(self._device, box, array):
            operand.parts.append(Part(array.access(part), (part.n0, part.h0 + down, part.w0 + across, part.c0 + deep)))
        assert array.group is not None
        operand.groups.append(array.group)

    def _padded(self, name: str, box: Box) -> Box:
        """With the padding channels, whose absence would cut a transfer into a run for each pixel."""
        channels = self._problem.graph.tensors[name].shape[CHANNELS]
        return box._replace(c1=padded_channels(channels)) if box.c1 >= channels else box

    def _is_just_made(self, now: CurrentStep, name: str, in_l2: frozenset[str]) -> bool:
        return name in in_l2 and self._draft.step_layers[now.previous_step] == self._problem.graph.producers[name].name

    def _staged_array(self, now: CurrentStep, name: str, box: Box, columns: tuple[int, ...], just_made: bool) -> Array:
        # Only what exists before the previous kernel can arrive while that kernel runs.
        tensor = self._problem.graph.tensors[name]
        key = just_made, tensor.is_state and name in self._problem.graph.inputs
        if key not in self._staging:
            self._staging[key] = group = self._draft.l2_group(now.layer, now.step, LOWER)
            group.early = group.earliest = now.step if just_made else now.previous_step
            if key[1]:
                group.earliest = max(min(now.step - _STATE_PREFETCH_STEPS, group.early), 0)
        role: Role = "ifm" if tensor.data is None else "weights"
        return self._draft.l2_array(self._staging[key], columns, box, tensor.type.element_bytes, role, name)

    def _fill(self, now: CurrentStep, name: str, box: Box, array: Array, from_l2: bool) -> list[int]:
        """Adds the transfers that bring `box` into `array`."""
        sources = _sources(self._stores.in_l2[name] if from_l2 else self._stores.in_ddr(name), box)
        tile = self._wiring.tiles[LOWER]
        streams = len(tile.outbound) if from_l2 else min(len(tile.inbound), now.ddr_streams * len(array.columns))
        after: list[int] = []
        for source, writers in sources.items():
            part = overlap(source.box, box)
            assert part is not None
            if source.group:
                source.group.last = now.step
            share = max(round(streams * part.volume / box.volume), 1)
            after += copy(self._draft, self._device, now.layer_index, tuple(writers), source, array, part, share)
        return after


def _sources(fragments: Fragments, box: Box) -> dict[Array, list[int]]:
    """The arrays that hold `box`, each with the instructions that wrote it there."""
    sources: dict[Array, list[int]] = {}
    for fragment, _ in fragments.within(box):
        writers = sources.setdefault(fragment.array, [])
        if fragment.writer is not None:
            writers.append(fragment.writer)
    return sources
