"""What each instruction asks of the DMAs, and what must hold it back. This is the same in every unit."""

import functools
import math
from collections import Counter, defaultdict
from typing import NamedTuple

from mapper.codegen.control.kernel_streams import Chain, Span, call_streams
from mapper.codegen.control.walks import iterated_pattern, levels_pattern, offset_words
from mapper.errors import L2OverflowError
from mapper.target.dma import access_levels
from mapper.target.kernel_cycles import kernel_cost
from mapper.target.kernel_work import kernel_work
from mapper.target.wiring import Stream, wiring_of
from snapshot_format.boxes import box_at
from snapshot_format.control import MAX_REPEATS, MEMORY_POOLS, Walk
from snapshot_format.program import Access, Kernel, L2Buffer, Program, Transfer
from snapshot_format.target import Target

_kernel_cost = functools.lru_cache(maxsize=1 << 12)(kernel_cost)


class Link(NamedTuple):
    """A descriptor that has no slot and no locks yet."""

    walk: Walk
    buffer: int | None
    """The L2 buffer whose lock it may use."""
    call_offset_words: int = 0


class KernelTask(NamedTuple):
    stream: Stream
    repeats: int
    links: tuple[Link, ...]


class KernelStep(NamedTuple):
    feeds: dict[int, tuple[KernelTask, ...]]
    """By memory tile."""
    result_tile: int
    results: tuple[KernelTask, ...]
    cycles: float


class TransferStep(NamedTuple):
    source: Link
    target: Link


class Read(NamedTuple):
    buffer: int
    writers: tuple[int, ...]
    is_complete: bool
    """Whether it follows all that ever write the buffer, as it must to wait on the buffer's lock."""


class Step(NamedTuple):
    work: KernelStep | TransferStep
    reads: tuple[Read, ...]
    others: tuple[int, ...]
    """What it waits for besides the writers of the L2 that it reads."""


def steps_of(program: Program, target: Target, left_out: frozenset[int]) -> dict[int, Step]:
    """By instruction. Those `left_out` have ended before the round."""
    written = [_written(instruction).buffer for instruction in program.instructions]
    writes = Counter(written)
    writers: dict[int, tuple[int, ...]] = defaultdict(tuple)
    steps: dict[int, Step] = {}
    for index, instruction in enumerate(program.instructions):
        if index in left_out:
            continue
        work: KernelStep | TransferStep
        if isinstance(instruction, Kernel):
            work, accesses = _kernel_step(program, target, instruction)
        else:
            ends = (instruction.source, instruction.target)
            work = TransferStep(*(_link(program, target, end, instruction.slices) for end in ends))
            accesses = [] if work.source.buffer is None else [instruction.source]
        buffers = dict.fromkeys(access.buffer for access in accesses)
        reads = [
            Read(buffer, writers[buffer], len(writers[buffer]) == writes[buffer])
            for buffer in buffers
            if writers[buffer]
        ]
        # A call may begin to write before it has come to the lock of each operand.
        others = (
            earlier
            for earlier in dict.fromkeys(instruction.after)
            if earlier in steps
            and (
                written[earlier] not in buffers
                or (isinstance(instruction, Kernel) and _overwrites(program, written[index], steps[earlier].reads))
            )
        )
        steps[index] = Step(work, tuple(reads), tuple(others))
        if isinstance(program.buffers[written[index]], L2Buffer):
            writers[written[index]] += (index,)
    return steps


@functools.lru_cache(maxsize=64)
def kernel_descriptors(target: Target) -> int:
    """Of one pool, those that a kernel call may take while every lane of its tile has a transfer."""
    pools = Counter(
        (at, stream.channel % MEMORY_POOLS)
        for at, tile in enumerate(wiring_of(target).tiles)
        for stream in (*tile.inbound, *tile.outbound)
    )
    return target.device.memory_dma.descriptors - max(pools.values())


def _overwrites(program: Program, output: int, reads: tuple[Read, ...]) -> bool:
    new = program.buffers[output]
    assert isinstance(new, L2Buffer)
    for read in reads:
        old = program.buffers[read.buffer]
        if isinstance(old, L2Buffer) and old.memory_tile == new.memory_tile and new.columns[0] in old.columns:
            low, high = sorted((old, new), key=lambda buffer: buffer.offset_bytes)
            if high.offset_bytes < low.offset_bytes + math.prod(low.dims):
                return True
    return False


def _written(instruction: Kernel | Transfer) -> Access:
    return instruction.output.access if isinstance(instruction, Kernel) else instruction.target


def _link(program: Program, target: Target, access: Access, slices: int) -> Link:
    buffer = program.buffers[access.buffer]
    if isinstance(buffer, L2Buffer):
        pattern = iterated_pattern(access_levels(buffer.dims, access.tile, slices), target.device.memory_dma)
        place, locked = 0, access.buffer
    else:
        pattern = iterated_pattern(access_levels(buffer.dims, access.tile), target.device.interface_dma)
        place, locked = buffer.region, None
    assert pattern is not None, "drafting cuts transfers to one descriptor an end"
    return Link(Walk(place, offset_words(buffer, access), *pattern), locked)


def _kernel_step(program: Program, target: Target, kernel: Kernel) -> tuple[KernelStep, list[Access]]:
    device, layer, output = target.device, program.layers[kernel.layer], kernel.output.access
    *pixels, output_bytes = output.tile
    box = box_at(kernel.output.origin, (*pixels, output_bytes // layer.spec.result.element_bytes))
    cost = _kernel_cost(kernel_work(layer.spec, box, device.core), kernel.tiling, device)
    passes = dict(zip(layer.spec.stages[0].operands, (cost.input_passes, cost.weight_passes), strict=False))
    passes |= {at: passes.get(each.prepared, 1) for each in layer.spec.prologues for at in each.inputs}
    reads = [(part.access, passes.get(at, 1)) for at, parts in enumerate(kernel.inputs) for part in parts]
    reads += [(kernel.constants, cost.weight_passes)] if kernel.constants else []
    spans, places = [], []
    for access, repeats in (*reads, (output, 1)):
        buffer = program.buffers[access.buffer]
        assert isinstance(buffer, L2Buffer)
        spans.append(Span(buffer.memory_tile, min(repeats, MAX_REPEATS), access_levels(buffer.dims, access.tile)))
        reach = 0 if kernel.column in buffer.columns else buffer.columns[0] - kernel.column
        places.append((reach, offset_words(buffer, access), access.buffer))
    if levels_pattern(spans[-1].levels, device.memory_dma) is None:
        raise L2OverflowError((layer.name,), math.prod(output.tile))
    streams = call_streams(tuple(spans[:-1]), spans[-1], cost, target)
    chains = (*streams.feeds, *streams.results)
    if sum(len(chain.slices) for chain in chains) > kernel_descriptors(target):
        _require_descriptors(chains, target, layer.name)
    feeds: dict[int, tuple[KernelTask, ...]] = defaultdict(tuple)
    for chain in streams.feeds:
        feeds[chain.tile] += (_task(chain, places),)
    results = tuple(_task(chain, places[-1:]) for chain in streams.results)
    return KernelStep(feeds, spans[-1].tile, results, streams.cycles), [access for access, _ in reads]


def _require_descriptors(chains: tuple[Chain, ...], target: Target, layer: str) -> None:
    pools: Counter[tuple[int, int]] = Counter()
    for chain in chains:
        pools[chain.tile, chain.stream.channel % MEMORY_POOLS] += len(chain.slices)
    if max(pools.values()) > kernel_descriptors(target):
        raise L2OverflowError((layer,), target.device.memory_tile_bytes // MEMORY_POOLS)


def _task(chain: Chain, places: list[tuple[int, int, int]]) -> KernelTask:
    links = []
    for span, offset, pattern, call_offset in chain.slices:
        reach, base_words, buffer = places[span]
        links.append(Link(Walk(reach, base_words + offset, *pattern), buffer, call_offset))
    return KernelTask(chain.stream, chain.repeats, tuple(links))
