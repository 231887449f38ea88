"""Seeded layers of every primitive and type, with data and constants to run them on."""

import math
from dataclasses import dataclass

import numpy as np

from mapper.machine.kernels import KernelOperand, compute
from mapper.target.arithmetic import encode, storage_dtype
from snapshot_format import operators as ops
from snapshot_format.boxes import box_at
from snapshot_format.constants import TABLE_ENTRY, channel_record, table_entries, weights_per_channel
from snapshot_format.expression import Step, evaluate
from snapshot_format.layer import PREVIOUS, LayerSpec, StageSpec, TensorSpec
from snapshot_format.numbers import BF16, FLOAT32, INTEGER_RANGES, NumberType

SAMPLES = 3
SILU = (Step("sigmoid", (0,)), Step("mul", (0, 1)))


def random_type(rng, names, reach):
    name = rng.choice(names)
    if name not in INTEGER_RANGES:
        return BF16 if name == "bf16" else FLOAT32
    least, most = INTEGER_RANGES[name]
    zero_point = 0 if name == "int32" else (least + most + 1) // 2 + rng.choice([0, rng.randint(-40, 40)])
    return NumberType(name, reach * rng.uniform(0.5, 2) / min(most - least, 1 << 21), zero_point)


def random_shape(rng):
    return rng.randint(1, 6), rng.randint(1, 7), rng.randint(1, 13)


def random_axes(rng):
    return tuple(sorted(rng.sample(range(3), rng.randint(1, 3))))


def _window(rng, most_pad):
    size, stride, dilation = ((rng.randint(1, most), rng.randint(1, most)) for most in (3, 3, 2))
    reach = [(taps - 1) * gap + 1 for taps, gap in zip(size, dilation, strict=True)]
    before, after = (tuple(rng.randint(0, most_pad(each)) for each in reach) for _ in range(2))
    source = [each + rng.randint(0, 6) for each in reach]
    result = [(source[axis] + before[axis] + after[axis] - reach[axis]) // stride[axis] + 1 for axis in (0, 1)]
    return ops.Window(size, stride, dilation, before), source, result, before + after


def conv(rng):
    window, source, result, _ = _window(rng, lambda reach: reach)
    groups, inputs, outputs = rng.choice([(1, 5, 11), (1, 130, 6), (3, 2, 5), (9, 1, 1), (4, 1, 3), (1, 1, 4)])
    return ops.Conv(window, groups), [(*source, groups * inputs)], (*result, groups * outputs)


def pool(rng):
    window, source, result, pads = _window(rng, lambda reach: reach // 2)
    operator = ops.Pool(rng.choice(["max", "average"]), window, rng.choice([pads, (0, 0, 0, 0)]))
    return operator, [(*source, 5)], (*result, 5)


def matmul(rng):
    heads, rows, depth, columns = (rng.randint(1, 5) for _ in range(4))
    transpose, packed = rng.random() < 0.5, tuple(rng.random() < 0.5 for _ in range(3))
    matrices = [(rows, depth), (columns, depth) if transpose else (depth, columns), (rows, columns)]
    group = rng.choice([1, 1, 2, 3])
    counts = [heads * group, heads, heads * group]
    widths = [*(rng.choice([1, count, count]) for count in counts[:2]), counts[2]]
    shapes = [
        (down, 1, count * along) if is_packed else (down, width, along)
        for (down, along), count, width, is_packed in zip(matrices, counts, widths, packed, strict=True)
    ]
    return ops.MatMul(counts[0], transpose, packed, rng.choice([1.0, 0.3, -0.7]), group), shapes[:2], shapes[2]


def _broadcast_shape(rng, shape):
    return tuple(rng.choice([1, side, side]) for side in shape)


def elementwise(rng):
    shape = random_shape(rng)
    function = rng.choice(["add", "sub", "mul", "div", "max", "min", "prelu"])
    return ops.Elementwise(function), [_broadcast_shape(rng, shape), _broadcast_shape(rng, shape)], shape


def lookup(rng):
    shape = random_shape(rng)
    return ops.Lookup(rng.choice([(), SILU, SILU])), [shape], shape


def reduce(rng):
    shape, axes = random_shape(rng), random_axes(rng)
    result = tuple(1 if axis in axes else side for axis, side in enumerate(shape))
    return ops.Reduce(rng.choice(["mean", "sum", "max", "min"]), axes), [shape], result


def softmax(rng):
    shape = random_shape(rng)
    return ops.Softmax(random_axes(rng)), [shape], shape


def normalize(rng):
    shape = random_shape(rng)
    return ops.Normalize(random_axes(rng), 1e-3, rng.random() < 0.7), [shape], shape


def recurrent(rng):
    steps, width, units = rng.randint(1, 4), rng.randint(1, 3), rng.randint(1, 5)
    cell, count = rng.choice([("lstm", 3), ("gru", 2), ("rnn", 1)])
    functions = ((Step("tanh", (0,)),), (Step("sigmoid", (0,)),))
    operator = ops.Recurrent(cell, tuple(rng.choices(functions, k=count)), rng.random() < 0.5, rng.random() < 0.5)
    sums = operator.gates * units
    shapes = [(steps, width, sums), (units + 1, 1, sums), (operator.states, width, units), (steps, width, 1)]
    return operator, shapes[: rng.randint(3, 4)], (steps + operator.states - 1, width, units)


def resize(rng):
    shape, parts = random_shape(rng), rng.choice([1, 4, 7])
    rows, width = (
        tuple(rng.randint(0, (side - 1) * parts) / parts for _ in range(rng.randint(1, 9))) for side in shape[:2]
    )
    return ops.Resize(rows, width), [shape], (len(rows), len(width), shape[2])


def move(rng):
    """A transpose of six digits, some of them reversed or broadcast."""
    extents = [rng.randint(1, 4) for _ in range(6)]
    first, digits = 0, []
    for place, extent in enumerate(extents):
        step = math.prod(extents[place + 1 :]) * rng.choice([1, 1, 1, -1, 0])
        first += max(0, -step * (extent - 1))
        digits.append((extent, step))
    rng.shuffle(digits)
    by_axis = (tuple(digits[:2]), tuple(digits[2:4]), tuple(digits[4:]))
    source = (extents[0], math.prod(extents[1:4]), math.prod(extents[4:]))
    return ops.Move(first, by_axis), [source], tuple(one[0] * other[0] for one, other in by_axis)


def concat(rng):
    shape, axis = random_shape(rng), rng.randrange(3)
    lengths = [rng.randint(1, 5) for _ in range(rng.randint(1, 3))]
    *sources, result = ((*shape[:axis], length, *shape[axis + 1 :]) for length in (*lengths, sum(lengths)))
    return ops.Concat(axis), sources, result


PRIMITIVES = [conv, pool, matmul, elementwise, lookup, reduce, softmax, normalize, recurrent, resize, move, concat]


def _stage(rng, operator, operands, types):
    needs_float = isinstance(operator, ops.Softmax | ops.Normalize | ops.Recurrent) or operator == ops.Elementwise(
        "div"
    )
    too_wide = any(each.dtype == "int32" for each in types) and operator == ops.Lookup(SILU)
    integer = all(each.is_integer for each in types) and not needs_float and not too_wide and rng.random() < 0.8
    result = random_type(rng, ["int8", "int8", "uint8", "int16", "int32", "bf16", "float32"], 12)
    minimum, maximum = rng.choice([(None, None), (None, None), (0.0, None), (-0.7, 1.9)])
    return StageSpec(operator, operands, result, "integer" if integer else "float", minimum, maximum)


def random_layer(rng, primitive, fused_stages=0):
    def tensor(shape):
        return TensorSpec(shape, random_type(rng, ["int8", "uint8", "int16", "bf16"], 8), rng.random() < 0.15)

    operator, shapes, shape = primitive(rng)
    inputs = [tensor(each) for each in shapes]
    stages = [_stage(rng, operator, tuple(range(len(inputs))), [each.type for each in inputs])]
    for _ in range(fused_stages):
        if rng.random() < 0.4:
            stages.append(_stage(rng, ops.Lookup(SILU), (PREVIOUS,), [stages[-1].result]))
            continue
        inputs.append(tensor(_broadcast_shape(rng, shape)))
        operator = ops.Elementwise(rng.choice(["add", "sub", "mul", "max", "prelu"]))
        operands = rng.choice([(PREVIOUS, len(inputs) - 1), (len(inputs) - 1, PREVIOUS)])
        stages.append(_stage(rng, operator, operands, [stages[-1].result, inputs[-1].type]))
    return LayerSpec(tuple(stages), tuple(inputs), shape)


@dataclass
class Case:
    layer: LayerSpec
    inputs: list
    records: np.ndarray
    tables: list

    def constants(self, box):
        data = self.records[box.c0 : box.c1].tobytes() + b"".join(table.tobytes() for table in self.tables)
        return np.frombuffer(data, np.uint8)

    def run(self, box=None, pieces=None):
        box = box or box_at((0, 0, 0, 0), (SAMPLES, *self.layer.shape))
        pieces = pieces or [[(box_at((0, 0, 0, 0), codes.shape), codes)] for codes in self.inputs]
        operands = [KernelOperand(*each) for each in zip(self.layer.inputs, pieces, strict=True)]
        with np.errstate(all="ignore"):
            return compute(self.layer, box, operands, self.constants(box))


def _records(generator, layer):
    if not isinstance(layer.operator, ops.Conv):
        return np.empty(0)
    channels, depth = layer.shape[2], weights_per_channel(layer)
    records = np.zeros(channels, channel_record(layer))
    if layer.stages[0].arithmetic == "float":
        records["weights"][:, :depth] = encode(generator.normal(0, depth**-0.5, (channels, depth)), BF16).view("u2")
        records["bias"] = generator.normal(size=channels)
        return records
    records["weights"][:, :depth] = generator.integers(-128, 128, (channels, depth))
    records["weight_zero_point"] = generator.integers(-128, 128, channels) * generator.integers(2)
    records["bias"] = generator.integers(-5000, 5000, channels)
    ratio = layer.inputs[0].type.scale / layer.stages[0].result.scale / (100 * depth**0.5)
    fractions, exponents = np.frexp(ratio * generator.uniform(0.5, 2, channels))
    records["multiplier"], records["shift"] = fractions * 2**31, 31 - exponents
    return records


def _table(layer, index):
    source, entries = layer.operand_type(index, 0), table_entries(layer, index)
    if not entries:
        return np.empty(0, TABLE_ENTRY)
    codes = INTEGER_RANGES[source.dtype][0] + np.arange(entries) * (1 if entries == 256 else 128)
    values = evaluate(SILU, (codes - source.zero_point) * source.scale) / layer.stages[index].result.scale
    return np.clip(np.rint(values * 256), *INTEGER_RANGES["int32"]).astype(TABLE_ENTRY)


def random_case(rng, layer):
    generator = np.random.default_rng(rng.randrange(1 << 30))
    inputs = []
    for tensor in layer.inputs:
        reals = generator.normal(0, 1.5, (1 if tensor.constant else SAMPLES, *tensor.shape))
        inputs.append(encode(reals, tensor.type))
        assert inputs[-1].dtype == storage_dtype(tensor.type)
    return Case(layer, inputs, _records(generator, layer), [_table(layer, at) for at in range(len(layer.stages))])
