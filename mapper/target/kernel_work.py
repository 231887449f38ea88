"""A kernel call reduced to the few numbers that set its time."""

import functools
import math
from typing import Literal, NamedTuple, assert_never

from snapshot_format import operators as ops
from snapshot_format.boxes import Box
from snapshot_format.constants import block_size_bytes
from snapshot_format.expression import Step
from snapshot_format.footprint import footprints
from snapshot_format.layer import PREVIOUS, LayerSpec, Prologue
from snapshot_format.numbers import (
    CHANNEL_GROUP,
    CHANNELS,
    ROWS,
    WIDTH,
    WORD_BYTES,
    ceil_div,
    padded_channels,
    round_up,
)
from snapshot_format.target import Core

TABLE_COPIES = 4
"""Parallel lookups need a copy of the table each."""
_SHUFFLE_PASSES = 4
"""Vector passes to move elements within words, which no DMA can."""
_TRANSCENDENTAL_PASSES = 4
"""An interpolated table over floats: index, two lookups and a multiply-add."""
_ONE_PASS_FUNCTIONS = frozenset({"add", "sub", "mul", "max", "min", "neg", "abs", "if_negative"})
_SOFTMAX_PASSES = 4 + _TRANSCENDENTAL_PASSES
_NORMALIZE_PASSES = 5
_CELL_PASSES = {"lstm": 12, "gru": 9, "rnn": 2}
"""A cell's additions and multiplications for each unit, besides its products and activations."""
_POINT = ops.Window()


class Work(NamedTuple):
    """`groups` problems of `pixels` x `channels` outputs, each made of `terms` input elements.

    In a matrix kernel the channels of a group share their input; in depthwise and vector ones each has its own.
    A recurrent kernel is a matrix kernel whose groups are steps, which share their weights and run one after another.
    """

    kind: Literal["matrix", "depthwise", "vector", "recurrent"]
    integer: bool
    groups: int
    pixels: int
    width: int
    channels: int
    terms: int
    window: ops.Window
    pixel_bytes: float
    """Input bytes at one position: of a group in a matrix kernel, else of a channel."""
    term_cycles: float
    """Vector cycles for a term of an output; for a matrix or depthwise step, see `steps`."""
    steps: int
    """Native steps that one block of outputs takes."""
    weight_bytes: float
    """Of one channel: constants, or the second operand of a MatMul."""
    has_weights: bool
    """Whether those are constants."""
    output_bytes: int
    side_bytes: float
    """Bytes that later stages read for each output."""
    finish_cycles: float
    """Vector cycles for each output after its sum: rescaling and later stages."""
    table_bytes: int
    border_bytes: int
    """Padding that the cores must fill themselves, because the DMA pads only with zeros."""
    macs: int
    exchanges: int = 0
    """How often, in a step of a recurrent kernel, every core needs what all the others have just made."""
    unpack_cycles: float = 0.0
    """Vector cycles that turn one packed weight into BF16, each time that a core loads it."""
    prologue_cycles: float = 0.0
    """Vector cycles that prepare the first operand at one position, each time that a core loads it."""


@functools.lru_cache(maxsize=1 << 16)
def kernel_work(layer: LayerSpec, output: Box, core: Core) -> Work:
    reads = footprints(layer, output)
    work = _stages_work(layer, output, reads, core)
    for prologue in layer.prologues:
        work = _with_prologue(work, layer, prologue, core)
    return work


def _with_prologue(work: Work, layer: LayerSpec, prologue: Prologue, core: Core) -> Work:
    """Its other inputs come up with the operand, for every element, even if they are the same for many."""
    own = layer.prologue_layer(prologue)
    passes = {ops.Softmax: _SOFTMAX_PASSES, ops.Normalize: _NORMALIZE_PASSES}.get(type(own.operator), 0)
    cycles = passes / core.bf16_lanes + _finish_cycles(own, core)
    extra_bytes = sum(layer.inputs[index].type.element_bytes for index in prologue.inputs if index != prologue.prepared)
    if prologue.prepared in layer.stages[0].operands:
        elements = round_up(work.terms, core.bf16_lanes)
        return work._replace(pixel_bytes=work.pixel_bytes + work.terms * extra_bytes, prologue_cycles=elements * cycles)
    return work._replace(side_bytes=work.side_bytes + extra_bytes, finish_cycles=work.finish_cycles + cycles)


def _stages_work(layer: LayerSpec, output: Box, reads: list[Box | None], core: Core) -> Work:
    samples, rows, width, _ = output.extent
    real_channels = min(output.c1, layer.shape[CHANNELS]) - output.c0
    pixels = samples * rows * width
    outputs = pixels * real_channels
    side_inputs = (operand for stage in layer.stages[1:] for operand in stage.operands if operand != PREVIOUS)
    integer = layer.stages[0].arithmetic == "integer"
    lanes = core.lanes(integer)
    head_bytes = sum(_read_bytes(layer, operand, reads) for operand in layer.stages[0].operands)
    work = Work(
        kind="vector",
        integer=integer,
        groups=1,
        pixels=pixels,
        width=width,
        channels=output.c1 - output.c0,
        terms=1,
        window=_POINT,
        pixel_bytes=head_bytes / (pixels * (output.c1 - output.c0)),
        term_cycles=0.0,
        steps=0,
        weight_bytes=0.0,
        has_weights=isinstance(layer.operator, ops.Conv),
        output_bytes=layer.result.element_bytes,
        side_bytes=sum(_read_bytes(layer, operand, reads) for operand in side_inputs) / outputs,
        finish_cycles=_finish_cycles(layer, core),
        table_bytes=block_size_bytes(layer, 0),
        border_bytes=0,
        macs=0,
    )
    first = reads[layer.stages[0].operands[0]]
    reduced = ceil_div(first.volume if first else 1, outputs)
    match layer.operator:
        case ops.Conv() as conv:
            work = work._replace(border_bytes=_border_bytes(layer, conv, output, first))
            return _conv_work(work, layer, conv, output, core)
        case ops.MatMul() as matmul:
            return _matmul_work(work, layer, matmul, output, core)
        case ops.Pool(_, window) as pool:
            return work._replace(
                terms=math.prod(window.size),
                window=window,
                pixel_bytes=layer.operand_type(0, 0).element_bytes,
                term_cycles=1 / lanes,
                border_bytes=_border_bytes(layer, pool, output, first),
            )
        case ops.Reduce():
            return work._replace(terms=reduced, term_cycles=1 / lanes)
        case ops.Softmax():
            return work._replace(terms=reduced, term_cycles=_SOFTMAX_PASSES / lanes)
        case ops.Normalize():
            return work._replace(terms=reduced, term_cycles=_NORMALIZE_PASSES / lanes)
        case ops.Recurrent() as recurrent:
            return _recurrent_work(work, layer, recurrent, output, core)
        case ops.Move() as move:
            if _moves_words(layer, move):
                return work._replace(pixel_bytes=layer.operand_type(0, 0).element_bytes, term_cycles=1 / lanes)
            # The DMA picks whole words out of the footprint; of a word, the cores may need one byte.
            return work._replace(pixel_bytes=WORD_BYTES, term_cycles=_SHUFFLE_PASSES / lanes)
        case ops.Resize(source_rows, source_width):
            linear = sum(any(at % 1 for at in positions) for positions in (source_rows, source_width))
            return work._replace(term_cycles=(1 + 2 * linear) / lanes)
        case ops.Concat():
            return work._replace(term_cycles=1 / lanes)
        case ops.Elementwise() | ops.Lookup():
            return work  # `finish_cycles` covers pointwise stages.
        case _:
            assert_never(layer.operator)


def layer_macs(layer: LayerSpec) -> int:
    """Multiply-accumulates of one sample, before any padding."""
    shape = layer.inputs[layer.stages[0].operands[0]].shape
    match layer.operator:
        case ops.Conv(window, groups):
            return math.prod(layer.shape) * math.prod(window.size) * (shape[CHANNELS] // groups)
        case ops.MatMul(heads, _, packed):
            return math.prod(layer.shape) * (shape[CHANNELS] // heads if packed[0] else shape[CHANNELS])
        case ops.Recurrent():
            return math.prod(shape) * layer.shape[CHANNELS]
        case ops.Pool() | ops.Reduce() | ops.Softmax() | ops.Normalize() | ops.Resize():
            return 0
        case ops.Elementwise() | ops.Lookup() | ops.Move() | ops.Concat():
            return 0
        case _:
            assert_never(layer.operator)


def _read_bytes(layer: LayerSpec, operand: int, reads: list[Box | None]) -> int:
    box = reads[operand]
    if box is None:
        return 0
    samples, rows, width, channels = box.extent
    return samples * rows * width * round_up(channels * layer.inputs[operand].type.element_bytes, WORD_BYTES)


def _conv_work(work: Work, layer: LayerSpec, conv: ops.Conv, output: Box, core: Core) -> Work:
    source = layer.inputs[layer.stages[0].operands[0]]
    inputs, per_group = source.shape[CHANNELS] // conv.groups, layer.shape[CHANNELS] // conv.groups
    last_channel = min(output.c1, layer.shape[CHANNELS])
    window_rows, window_width = conv.window.size
    terms = window_rows * window_width * inputs
    work = work._replace(
        terms=terms,
        window=conv.window,
        weight_bytes=block_size_bytes(layer, 1) - work.table_bytes,
        macs=work.pixels * (last_channel - output.c0) * terms,
        unpack_cycles=_unpack_cycles(conv.blocks, core) if conv.blocks else 0.0,
    )
    is_wide = source.type.dtype == "int32"
    if inputs == 1 and (conv.groups > 1 or is_wide):
        work = work._replace(pixel_bytes=source.type.element_bytes / per_group)
        if is_wide:  # A vector holds fewer such terms.
            return work._replace(term_cycles=source.type.element_bytes / core.lanes(work.integer))
        if not work.integer or terms == 1:
            return work._replace(term_cycles=1 / core.lanes(work.integer))
        # A step makes neighbouring outputs from neighbouring taps, so strides and gaps waste steps.
        taps = window_width if conv.window.dilation[WIDTH] > 1 else ceil_div(window_width, core.depthwise_shape[1])
        return work._replace(kind="depthwise", steps=window_rows * taps * conv.window.stride[WIDTH])
    step_terms = core.matrix(work.integer)[1]
    stored = padded_channels(inputs) if conv.groups == 1 else inputs
    if conv.groups == 1 and conv.window.dilation[WIDTH] == 1:
        steps = window_rows * ceil_div(window_width * stored, step_terms)  # A window's row is contiguous.
    else:
        steps = window_rows * window_width * ceil_div(stored, step_terms)
    groups = ceil_div(last_channel, per_group) - output.c0 // per_group
    return work._replace(
        kind="matrix",
        groups=groups,
        channels=min(work.channels, per_group),
        pixel_bytes=stored * source.type.element_bytes,
        steps=steps,
    )


def _unpack_cycles(blocks: ops.WeightBlocks, core: Core) -> float:
    """Widen the code to a byte, subtract the zero point, convert it, and multiply by the scale."""
    return ((blocks.bits < 8) + 1) / core.int8_lanes + 2 / core.bf16_lanes


def _matmul_work(work: Work, layer: LayerSpec, matmul: ops.MatMul, output: Box, core: Core) -> Work:
    samples, rows, heads, _ = output.extent
    first_head = output.w0
    channels = min(output.c1, layer.shape[CHANNELS]) - output.c0
    terms = layer_macs(layer) // math.prod(layer.shape)
    macs = work.pixels * channels * terms
    if matmul.packed[2]:
        per_head = layer.shape[CHANNELS] // matmul.heads
        first_head = output.c0 // per_head
        heads = ceil_div(output.c0 + channels, per_head) - first_head
        channels = min(channels, per_head)
    # Heads that share their second operand are more rows of one product.
    stacked = math.gcd(matmul.group, first_head, heads)
    return work._replace(
        kind="matrix",
        groups=samples * heads // stacked,
        pixels=rows * stacked,
        width=1,
        channels=channels,
        terms=terms,
        pixel_bytes=round_up(terms * layer.operand_type(0, 0).element_bytes, WORD_BYTES),
        steps=ceil_div(terms, core.matrix(work.integer)[1]),
        weight_bytes=terms * layer.operand_type(0, 1).element_bytes,
        macs=macs,
    )


def _recurrent_work(work: Work, layer: LayerSpec, recurrent: ops.Recurrent, output: Box, core: Core) -> Work:
    """Whatever rows and channels are asked for, all are computed."""
    samples, _, width, _ = output.extent
    steps, _, sums = layer.inputs[layer.stages[0].operands[0]].shape
    units, pixels = layer.shape[CHANNELS], samples * width
    gates, *others = map(_function_passes, recurrent.activations)
    passes = max(recurrent.gates - 1, 1) * gates + sum(others) + _CELL_PASSES[recurrent.cell]
    return work._replace(
        kind="recurrent",
        groups=steps,
        pixels=pixels,
        width=1,
        channels=padded_channels(units),
        terms=units,
        pixel_bytes=padded_channels(sums) * layer.operand_type(0, 0).element_bytes,
        steps=recurrent.gates * ceil_div(units, core.matrix(False)[1]),
        weight_bytes=recurrent.gates * (units + 1) * layer.operand_type(0, 1).element_bytes,
        finish_cycles=work.finish_cycles + passes / core.bf16_lanes,
        macs=steps * pixels * sums * units,
        exchanges=2 if recurrent.cell == "gru" and not recurrent.resets_product else 1,
    )


def _function_passes(steps: tuple[Step, ...]) -> int:
    """However long a function over floats is, one interpolated table can stand for it."""
    names = [step.function for step in steps if step.function != "constant"]
    passes = sum(1 if name in _ONE_PASS_FUNCTIONS else _TRANSCENDENTAL_PASSES for name in names)
    return min(passes, 2 * _TRANSCENDENTAL_PASSES)


def _moves_words(layer: LayerSpec, move: ops.Move) -> bool:
    digits = [digit for digit in move.digits[CHANNELS] if digit[0] > 1]
    if not digits or digits[-1][1] != 1:
        return False
    whole_pixels = len(digits) == 1 and digits[0][0] == layer.inputs[layer.stages[0].operands[0]].shape[CHANNELS]
    return whole_pixels or (digits[-1][0] % WORD_BYTES == 0 and move.first % WORD_BYTES == 0)


def _border_bytes(layer: LayerSpec, operator: ops.Conv | ops.Pool, output: Box, read: Box | None) -> int:
    source = layer.operand_type(0, 0)
    if isinstance(operator, ops.Pool) and operator.function == "max":
        pads_with_zeros = source.dtype == "uint8"
    else:
        pads_with_zeros = source.zero_point == 0
    if pads_with_zeros or read is None:
        return 0
    samples, rows, width, channels = read.extent
    spanned = window_span(operator.window, ROWS, output.h1 - output.h0)
    spanned *= window_span(operator.window, WIDTH, output.w1 - output.w0)
    return samples * max(spanned - rows * width, 0) * round_up(channels, CHANNEL_GROUP) * source.element_bytes


def window_span(window: ops.Window, axis: int, outputs: int) -> int:
    """Input positions from the first to the last that `outputs` neighbouring windows cover."""
    return (outputs - 1) * window.stride[axis] + (window.size[axis] - 1) * window.dilation[axis] + 1


@functools.lru_cache(maxsize=1 << 12)
def _finish_cycles(layer: LayerSpec, core: Core) -> float:
    cycles = layer.result.element_bytes / core.store_bytes
    for index, stage in enumerate(layer.stages):
        integer = stage.arithmetic == "integer"
        lanes = core.lanes(integer)
        conversions = sum(layer.operand_type(index, at).is_integer != integer for at in range(len(stage.operands)))
        cycles += (conversions + (stage.result.is_integer != integer)) / core.bf16_lanes
        match stage.operator:
            case ops.Elementwise(function):
                cycles += (_TRANSCENDENTAL_PASSES if function == "div" else 1 + integer) / lanes
            case ops.Lookup(steps) if steps and integer:
                wide = layer.operand_type(index, 0).dtype == "int16"
                cycles += 2 / core.interpolation_lanes if wide else 1 / core.lookups
            case ops.Lookup(steps):
                cycles += _function_passes(steps) / lanes
            case ops.Conv() | ops.MatMul():
                cycles += integer / lanes  # A scale that is no power of two takes a multiply before the shift.
            case ops.Pool() | ops.Reduce() | ops.Softmax() | ops.Normalize() | ops.Recurrent():
                pass  # `kernel_work` counts these, and the next.
            case ops.Resize() | ops.Move() | ops.Concat():
                pass
            case _:
                assert_never(stage.operator)
    return cycles
