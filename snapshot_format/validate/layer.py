"""Whether a layer's operators agree with its shapes and types."""

import math
from collections.abc import Iterator
from typing import Final, assert_never

from snapshot_format import operators as ops
from snapshot_format.constants import weights_per_channel
from snapshot_format.expression import FUNCTIONS, Step
from snapshot_format.layer import PREVIOUS, LayerSpec, Prologue, StageSpec
from snapshot_format.limits import MAX_VALUE_ELEMENTS
from snapshot_format.numbers import (
    CHANNELS,
    FLOAT32,
    INTEGER_RANGES,
    PIXELS,
    ROWS,
    WIDTH,
    WORD_BYTES,
    NumberType,
    Shape,
)

MAX_STAGES: Final = 1024
MAX_STEPS: Final = 1024
MAX_DIGITS: Final = 64
MAX_WINDOW: Final = 1 << 24
"""Of a window's size, stride, dilation and padding, and of the weights of one channel."""
MAX_SCALE: Final = 1e90
"""Three scales, or their inverses, multiply to a finite number."""


def layer_fault(layer: LayerSpec, max_window: float = MAX_WINDOW) -> str | None:
    """The first thing wrong with a layer. Each check may rely on those before it."""
    return next(_faults(layer, max_window), None)


def _faults(layer: LayerSpec, max_window: float) -> Iterator[str]:
    if not 1 <= len(layer.stages) <= MAX_STAGES:
        yield f"it has {len(layer.stages)} stages, not 1 to {MAX_STAGES}"
    for shape in (layer.shape, *(tensor.shape for tensor in layer.inputs)):
        if min(shape) < 1 or math.prod(shape) > MAX_VALUE_ELEMENTS:
            yield f"the shape {shape} does not hold 1 to {MAX_VALUE_ELEMENTS} elements"
    for number_type in (*(tensor.type for tensor in layer.inputs), *(stage.result for stage in layer.stages)):
        yield from _type_faults(number_type)
    read = [operand for stage in layer.stages for operand in stage.operands if operand != PREVIOUS]
    serving = (index for prologue in layer.prologues for index in prologue.inputs if index != prologue.prepared)
    if sorted((*read, *serving)) != list(range(len(layer.inputs))):
        yield "its inputs are not each an operand exactly once"
    for index, stage in enumerate(layer.stages):
        if (PREVIOUS in stage.operands) != (index > 0):
            yield "every stage but the first must read the one before it"
        if index and not isinstance(stage.operator, ops.Elementwise | ops.Lookup):
            yield f"a {ops.kind_of(stage.operator)} cannot follow another stage"
        for fault in _stage_faults(layer, index, max_window):
            yield f"its {ops.kind_of(stage.operator)} {fault}"
    prepared = {prologue.prepared for prologue in layer.prologues}
    if len(prepared) < len(layer.prologues) or not prepared.issubset(read):
        yield "its prologues do not each prepare another operand"
    for prologue in layer.prologues:
        yield from (f"in a prologue, {fault}" for fault in _prologue_faults(layer, prologue, max_window))


def _prologue_faults(layer: LayerSpec, prologue: Prologue, max_window: float) -> Iterator[str]:
    if prologue.inputs.count(prologue.prepared) != 1:
        yield "the operand that it prepares is not one of its inputs"
    own, operand = layer.prologue_layer(prologue), layer.inputs[prologue.prepared]
    yield from _faults(own, max_window)
    if own.result != operand.type or operand.constant or any(stage.arithmetic != "float" for stage in own.stages):
        yield "the result must have the type of an operand that is no constant, and come from float arithmetic"
    is_pointwise = isinstance(own.operator, ops.Elementwise | ops.Lookup)
    if prologue.prepared not in layer.stages[0].operands:
        if not is_pointwise or operand.shape != layer.shape:
            yield "a later stage's operand must have the layer's shape, and only pointwise stages"
    elif prologue.prepared != layer.stages[0].operands[0] or not _sums_whole_pixels(layer):
        yield "only a dense Conv's or an unpacked MatMul's first operand can be prepared"
    elif not is_pointwise:
        over_channels = isinstance(own.operator, ops.Normalize | ops.Softmax) and own.operator.axes == (CHANNELS,)
        if not over_channels or prologue.inputs[own.stages[0].operands[0]] != prologue.prepared:
            yield "the first stage must be pointwise, or a normalization or softmax of the operand's channels"


def _sums_whole_pixels(layer: LayerSpec) -> bool:
    operator = layer.operator
    if isinstance(operator, ops.MatMul):
        return not operator.packed[0] or operator.heads == 1
    return isinstance(operator, ops.Conv) and operator.groups == 1 and operator.window == ops.Window()


def _type_faults(number_type: NumberType) -> Iterator[str]:
    least, most = INTEGER_RANGES.get(number_type.dtype, (0, 0))
    if not least <= number_type.zero_point <= most:
        yield f"{number_type.dtype} cannot have the zero point {number_type.zero_point}"
    largest = MAX_SCALE if number_type.is_integer else 1.0
    if not 1 / largest <= number_type.scale <= largest:
        yield f"{number_type.dtype} cannot have the scale {number_type.scale}"


def _stage_faults(layer: LayerSpec, index: int, max_window: float) -> Iterator[str]:
    stage = layer.stages[index]
    operator, count = stage.operator, len(stage.operands)
    if not _takes(operator, count):
        yield f"has {count} operands"
    if any(limit is not None and math.isnan(limit) for limit in (stage.minimum, stage.maximum)):
        yield "is clamped to NaN"
    if stage.arithmetic == "integer":
        types = [layer.operand_type(index, position) for position in range(count)]
        yield from _integer_faults(stage, types, layer.shape[CHANNELS])
    shapes = [layer.shape if operand == PREVIOUS else layer.inputs[operand].shape for operand in stage.operands]
    if not _shapes_agree(operator, shapes, layer.shape):
        yield f"cannot make {layer.shape} from {', '.join(map(str, shapes))}"
    if isinstance(operator, ops.Conv) and operator.border:
        is_pixel = len(operator.border) == shapes[0][CHANNELS] <= WORD_BYTES and operator.groups == 1
        reads_pixels = layer.operand_type(index, 0) in (PIXELS, FLOAT32)  # The latter before quantization.
        if not (is_pixel and reads_pixels) or max(operator.border) > INTEGER_RANGES["uint8"][1]:
            yield "has a border that is not a pixel of its input"
    match operator:
        case ops.Conv(window) | ops.Pool(_, window):
            sides = (*window.size, *window.stride, *window.dilation, *window.pad_before)
            if max(*sides, math.prod(window.size), weights_per_channel(layer)) > max_window:
                yield f"has a window past the limit of {max_window}"
        case ops.Lookup(steps):
            yield from _step_faults(steps)
        case ops.Recurrent(_, activations):
            if len(activations) != max(operator.gates - 1, 1):
                yield f"has {len(activations)} activations"
            yield from (fault for steps in activations for fault in _step_faults(steps))
        case ops.MatMul(factor=factor) if not abs(factor) <= MAX_SCALE:
            yield f"has the factor {factor}"


def _takes(operator: ops.Operator, operands: int) -> bool:
    if isinstance(operator, ops.Recurrent):
        return operands in (3, 4)
    if isinstance(operator, ops.Concat):
        return operands > 0
    return operands == (2 if isinstance(operator, ops.MatMul | ops.Elementwise) else 1)


def _integer_faults(stage: StageSpec, types: list[NumberType], channels: int) -> Iterator[str]:
    if not all(each.is_integer for each in types):
        yield "has a float operand in integer arithmetic"
    wide = [each.dtype == "int32" for each in types]
    match stage.operator:
        case ops.Softmax() | ops.Normalize() | ops.Recurrent() | ops.Elementwise("div"):
            yield "needs float arithmetic"
        case ops.Conv(blocks=ops.WeightBlocks()):
            yield "needs float arithmetic"
        case ops.Conv(groups=groups) if groups == channels:
            pass  # It adds up a split sum's parts.
        case ops.Conv() | ops.MatMul() | ops.Resize() | ops.Lookup(steps=[_, *_]) if any(wide):
            yield "takes no int32 operand in integer arithmetic"
        case ops.Elementwise("mul" | "prelu") if all(wide):
            yield "cannot multiply two int32 operands in integer arithmetic"


def _step_faults(steps: tuple[Step, ...]) -> Iterator[str]:
    if len(steps) > MAX_STEPS:
        yield f"has {len(steps)} steps, past the limit of {MAX_STEPS}"
    for index, step in enumerate(steps):
        count = 0 if step.function == "constant" else FUNCTIONS[step.function][0]
        if len(step.operands) != count or not all(0 <= operand <= index for operand in step.operands):
            yield f"has a step, {step.function}, that does not take {count} earlier values"


def _shapes_agree(operator: ops.Operator, shapes: list[Shape], result: Shape) -> bool:
    source = shapes[0]
    match operator:
        case ops.Conv(_, groups):
            return source[CHANNELS] % groups == 0 == result[CHANNELS] % groups
        case ops.Pool():
            return source[CHANNELS] == result[CHANNELS]
        case ops.Elementwise() | ops.Lookup():
            return all(side in (1, full) for shape in shapes for side, full in zip(shape, result, strict=True))
        case ops.Reduce(_, axes):
            return result == tuple(1 if axis in axes else side for axis, side in enumerate(source))
        case ops.Softmax() | ops.Normalize():
            return result == source
        case ops.Recurrent():
            steps, sequences, units = result[ROWS] + 1 - operator.states, result[WIDTH], result[CHANNELS]
            sums = operator.gates * units
            wanted = [(steps, sequences, sums), (units + 1, 1, sums), (operator.states, sequences, units)]
            return shapes in (wanted, [*wanted, (steps, sequences, 1)])
        case ops.Resize(rows, width):
            inside = all(0 <= at <= source[axis] - 1 for axis, ats in ((ROWS, rows), (WIDTH, width)) for at in ats)
            return inside and result == (len(rows), len(width), source[CHANNELS])
        case ops.MatMul():
            return _matmul_agrees(operator, (*shapes, result))
        case ops.Move():
            return _move_agrees(operator, source, result)
        case ops.Concat(axis):
            across = all(shape[other] == result[other] for shape in shapes for other in range(3) if other != axis)
            return across and sum(shape[axis] for shape in shapes) == result[axis]
        case _:
            assert_never(operator)


def _matmul_agrees(operator: ops.MatMul, shapes: tuple[Shape, ...]) -> bool:
    if operator.heads % operator.group:
        return False
    matrices = []
    for position, ((rows, width, channels), packed) in enumerate(zip(shapes, operator.packed, strict=True)):
        count = operator.matrices(position)
        if packed and (width != 1 or channels % count):
            return False
        if not packed and width != count and (width != 1 or position == 2):
            return False
        matrices.append((rows, channels // count if packed else channels))
    (rows, depth), second, result = matrices
    second_depth, columns = second[::-1] if operator.transpose_second else second
    return depth == second_depth and result == (rows, columns)


def _move_agrees(operator: ops.Move, source: Shape, result: Shape) -> bool:
    for digits, side in zip(operator.digits, result, strict=True):
        if len(digits) > MAX_DIGITS or math.prod(extent for extent, _ in digits) != side:
            return False
    reaches = [(extent - 1) * step for digits in operator.digits for extent, step in digits]
    least = operator.first + sum(reach for reach in reaches if reach < 0)
    most = operator.first + sum(reach for reach in reaches if reach > 0)
    return least >= 0 and most < math.prod(source)
