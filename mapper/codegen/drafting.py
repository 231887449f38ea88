"""Walks a Plan's steps, and drafts each one's transfers and kernels."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from mapper.codegen.draft import AllocationGroup, Draft, DraftKernel
from mapper.codegen.fragments import Fragment
from mapper.codegen.operands import ColumnOperand, CurrentStep, OperandLoader
from mapper.codegen.stores import Stores
from mapper.codegen.weights import BlockKey, WeightsBuilder, WeightsLayout, block_key, constants_owners
from mapper.errors import PlacementError
from mapper.placement.cost.l1_tiling import best_tiling
from mapper.placement.plan import Plan
from mapper.placement.problem import Problem
from mapper.placement.steps import ColumnCall, KernelStep, unroll
from mapper.target.kernel_work import kernel_work
from mapper.target.wiring import wiring_of
from snapshot_format.boxes import Box
from snapshot_format.constants import block_size_bytes
from snapshot_format.footprint import footprints
from snapshot_format.layout import NativeFormat
from snapshot_format.numbers import ceil_div
from snapshot_format.program import Access, L1Tiling, Part

_Blocks = dict[int, tuple[Access, list[int]]]
"""By column: its block of constants, and the transfers that its next kernel must still wait for."""


class _Fetched(NamedTuple):
    """The constants that a layer's columns hold."""

    group: AllocationGroup
    keys: dict[int, BlockKey]
    blocks: _Blocks


def draft_program(problem: Problem, plan: Plan, formats: Sequence[NativeFormat]) -> tuple[Draft, WeightsLayout]:
    drafter = _Drafter(problem, plan, formats)
    for step in unroll(problem, plan):
        drafter.add(step)
    return drafter.finish()


class _Drafter:
    def __init__(self, problem: Problem, plan: Plan, formats: Sequence[NativeFormat]) -> None:
        self._problem, self._draft = problem, Draft()
        self._wiring = wiring_of(problem.target)
        self._weights = WeightsBuilder(self._draft, problem.target.ddr_memories, problem.graph.stored_weights)
        self._stores = Stores(problem, plan.units, formats, self._draft, self._weights)
        self._loader = OperandLoader(problem, plan.units.count, self._draft, self._stores, self._weights)
        self._ddr_channels = ceil_div(len(problem.target.ddr_channels), plan.units.count)
        self._indexes = {layer.name: index for index, layer in enumerate(problem.graph.layers)}
        self._chains = {layer.layer: index for index, chain in enumerate(plan.chains) for layer in chain.layers}
        self._in_l3 = frozenset(layer.layer for layer in plan.layers if layer.home == "l3")
        self._last_steps: dict[int, int] = {}
        self._made_on: dict[int, AllocationGroup] = {}
        self._column_operands: dict[tuple[str, int], dict[int, ColumnOperand]] = {}
        self._owners = constants_owners(problem.graph, problem.specs)
        self._blocks: dict[str, list[_Fetched]] = defaultdict(list)
        self._fetches: list[tuple[AllocationGroup, int, int]] = []
        self._open_outputs: dict[tuple[str, Box], Fragment] = {}

    def add(self, step: KernelStep) -> None:
        name, index = step.layer.layer, len(self._draft.step_layers)
        self._draft.step_layers.append(name)
        columns = [call.column for call in step.calls]
        previous = max((self._last_steps[column] for column in columns if column in self._last_steps), default=index)
        streams = min(max(self._ddr_channels // len(columns), 1), self._wiring.lanes)
        now = CurrentStep(index, previous, name, self._indexes[name], streams)
        for column in columns:
            self._last_steps[column] = index
            if group := self._made_on.pop(column, None):
                group.late = max(group.late, index)  # So that sending it on does not hold up this kernel.
        inputs = self._inputs(now, step)
        blocks = self._constants(now, step)
        written = self._kernels(now, step, inputs, blocks)
        leaves_chain = any(self._chains[consumer] != step.chain for consumer in self._problem.readers[name])
        for fragment in written:
            if name in self._problem.output_layers:
                self._stores.write_output(now.layer_index, fragment, streams)
        if name in self._in_l3 and leaves_chain:
            self._stores.spill(now.layer_index, index, written, streams)

    def finish(self) -> tuple[Draft, WeightsLayout]:
        """Works out how early each block of weights may be fetched, now that all have lifetimes."""
        before: dict[int, list[AllocationGroup]] = defaultdict(list)
        for group, column, prefetch in self._fetches:
            group.early = _fetch_step(group, before[column], min(prefetch, 1))
            group.earliest = min(_fetch_step(group, before[column], prefetch), group.early)
            for used in group.filled_bytes:
                before[used].append(group)
        for group in self._draft.l2_groups:
            if group.is_resident:
                group.first = group.early = group.earliest = 0
                group.last = group.late = len(self._draft.step_layers) - 1
        return self._draft, self._weights.layout()

    def _inputs(self, now: CurrentStep, step: KernelStep) -> list[dict[int, ColumnOperand]]:
        layer, spec = self._problem.layers[now.layer], self._problem.specs[now.layer]
        reads = [footprints(spec, call.output) for call in step.calls]
        in_l2 = frozenset(
            self._problem.layers[producer].output
            for producer in self._problem.feeders[now.layer]
            if producer not in self._in_l3 or self._chains[producer] == step.chain
        )
        inputs = []
        for position, name in enumerate(layer.inputs):
            needs = {call.column: boxes[position] for call, boxes in zip(step.calls, reads, strict=True)}
            kept = self._column_operands.get((now.layer, position), {})
            if not all(column in kept and kept[column].need == need for column, need in needs.items()):
                kept = self._column_operands[now.layer, position] = self._loader.tensor(now, name, needs, in_l2)
            for column in needs:
                for group in kept[column].groups:
                    group.last = now.step
            inputs.append(kept)
        return inputs

    def _constants(self, now: CurrentStep, step: KernelStep) -> _Blocks:
        spec = self._problem.specs[now.layer]
        if not block_size_bytes(spec, 1):
            return {}
        wanted = {call.column: block_key(self._owners[now.layer], spec, call.output) for call in step.calls}
        held = self._blocks[now.layer]
        fetched = next((each for each in held if wanted.items() <= each.keys.items()), None)
        if fetched is None:
            group, blocks = self._loader.constants(now, wanted)
            if not (step.layer.stationary or step.layer.resident):
                held.clear()
            held.append(fetched := _Fetched(group, wanted, blocks))
            group.is_resident = step.layer.resident
            if not group.is_resident:
                self._fetches.append((group, step.calls[0].column, step.layer.prefetch))
        fetched.group.last = now.step
        return fetched.blocks

    def _kernels(
        self, now: CurrentStep, step: KernelStep, inputs: list[dict[int, ColumnOperand]], blocks: _Blocks
    ) -> list[Fragment]:
        tensor = self._problem.graph.tensors[self._problem.layers[now.layer].output]
        group = None
        written = []
        for call in step.calls:
            kept = self._open_outputs.get((now.layer, call.buffer))
            if kept is None:
                group = group or self._draft.l2_group(now.layer, now.step, len(self._wiring.tiles) - 1)
                array = self._draft.l2_array(
                    group, (call.column,), call.buffer, tensor.type.element_bytes, "ofm", tensor.name
                )
                kept = self._open_outputs[now.layer, call.buffer] = Fragment(call.buffer, array, None)
                self._stores.keep(tensor.name, kept)
            assert kept.array.group is not None
            kept.array.group.last = now.step
            self._made_on[call.column] = kept.array.group
            constants, fetches = blocks.get(call.column, (None, []))
            operands = [each[call.column] for each in inputs]
            after = (*fetches, *(index for operand in operands for index in operand.after))
            # Later kernels on the column follow this one, so they need not wait for the same again.
            for operand in operands:
                operand.after = []
            if fetches and constants:
                blocks[call.column] = (constants, [])
            kernel = DraftKernel(
                now.layer_index, now.step, after, call.column, tuple(tuple(operand.parts) for operand in operands),
                constants, Part(kept.array.access(call.output), call.output.origin), self._tiling(now.layer, call),
            )  # fmt: skip
            kept.writer = self._draft.add(kernel)
            written.append(Fragment(call.output, kept.array, kept.writer))
        return written

    def _tiling(self, layer: str, call: ColumnCall) -> L1Tiling:
        device = self._problem.target.device
        best = best_tiling(kernel_work(self._problem.specs[layer], call.output, device.core), device)
        if best is None:
            raise PlacementError(
                {layer: f"its smallest kernel tile does not fit in {device.core.l1_bytes} bytes of L1"}
            )
        return best[0]


def _fetch_step(group: AllocationGroup, before: list[AllocationGroup], blocks_ahead: int) -> int:
    """The step from which a block may come, if `blocks_ahead` earlier ones are still to be used."""
    if not blocks_ahead:
        return group.first
    if len(before) <= blocks_ahead:
        return 0
    freed = before[-blocks_ahead - 1].last + 1
    return freed if freed < group.first else before[-blocks_ahead].first
