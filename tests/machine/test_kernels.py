import itertools
import random
from fractions import Fraction

import ml_dtypes
import msgspec
import numpy as np
import pytest

from mapper.target.arithmetic import encode
from snapshot_format import operators as ops
from snapshot_format.boxes import Box, box_at
from snapshot_format.constants import channel_record
from snapshot_format.errors import SnapshotError
from snapshot_format.footprint import footprints
from snapshot_format.layer import PREVIOUS, LayerSpec, StageSpec, TensorSpec
from snapshot_format.numbers import BF16, INTEGER_RANGES, NumberType
from snapshot_format.validate.layer import layer_fault
from tests import reference
from tests.machine.random_layers import PRIMITIVES, SAMPLES, Case, conv, random_case, random_layer

INT8 = NumberType("int8")
each_primitive = pytest.mark.parametrize("primitive", PRIMITIVES, ids=lambda primitive: primitive.__name__)


def slices(box):
    return tuple(slice(box[axis], box[axis + 1]) for axis in range(0, 8, 2))


def random_cut(rng, box):
    spans = []
    for low, high in zip(box[::2], box[1::2], strict=True):
        edges = sorted({low, high, rng.randint(low, high), rng.choice([low, rng.randint(low, high)])})
        spans.append(list(itertools.pairwise(edges)))
    return [Box(*itertools.chain(*each)) for each in itertools.product(*spans)]


def approximation(stage):
    """What integer arithmetic may add to the one rounding, in real units."""
    if stage.arithmetic == "integer" and isinstance(stage.operator, ops.Lookup) and stage.operator.steps:
        return 3e-4 + stage.result.scale / 512
    return 3e-3 if stage.arithmetic == "integer" and isinstance(stage.operator, ops.Resize) else 1e-6


def real_weights(case):
    records, stage = case.records, case.layer.stages[0]
    if stage.arithmetic == "float":
        values, bias = records["weights"].view(ml_dtypes.bfloat16).astype(np.float64), records["bias"]
    else:
        scales = records["multiplier"] / 2.0 ** records["shift"] * stage.result.scale
        steps = records["weights"].astype(np.float64) - records["weight_zero_point"][:, None]
        values, bias = steps * scales[:, None] / case.layer.inputs[0].type.scale, records["bias"] * scales
    shape = (len(values), *stage.operator.window.size, case.layer.inputs[0].shape[2] // stage.operator.groups)
    return values[:, : np.prod(shape[1:])].reshape(shape), bias


def first_stage(case):
    stage = case.layer.stages[0]
    inputs = [reference.reals(codes, each.type) for codes, each in zip(case.inputs, case.layer.inputs, strict=True)]
    if stage.arithmetic == "float" and isinstance(stage.operator, ops.Conv | ops.MatMul):
        inputs = [reference.nearest_bf16(each) for each in inputs]
    weights = real_weights(case) if isinstance(stage.operator, ops.Conv) else None
    samples = zip(*(np.broadcast_to(each, (SAMPLES, *each.shape[1:])) for each in inputs), strict=True)
    return np.stack(
        [
            reference.run_stage(stage, operands, case.layer.shape, weights, reference.nearest_bf16)
            for operands in samples
        ]
    )


@each_primitive
def test_a_stage_gives_the_nearest_code_to_its_definition(primitive):
    for seed in range(120):
        rng = random.Random(seed)
        case = random_case(rng, random_layer(rng, primitive))
        stage, result = case.layer.stages[0], case.layer.result
        assert layer_fault(case.layer) is None
        got = reference.reals(case.run(), result)
        wanted = np.broadcast_to(first_stage(case), got.shape)
        if result.is_integer:
            wanted = np.clip(wanted, *reference.reals(np.array(INTEGER_RANGES[result.dtype]), result))
        finite = np.isfinite(wanted)
        wanted, got = wanted[finite], got[finite]
        half_step = result.scale / 2 if result.is_integer else np.abs(wanted) * 2.0 ** (-8 if result == BF16 else -24)
        assert np.all(np.abs(got - wanted) <= half_step + approximation(stage)), (seed, case.layer)


@each_primitive
def test_any_cut_gives_the_same_bytes_from_the_footprint_alone(primitive):
    for seed in range(50):
        rng = random.Random(seed)
        case = random_case(rng, random_layer(rng, primitive, rng.randint(0, 3)))
        assert layer_fault(case.layer) is None
        whole = case.run()
        boxes = random_cut(rng, box_at((0, 0, 0, 0), whole.shape))
        for box in rng.sample(boxes, min(6, len(boxes))):
            pieces = [
                [(piece, codes[slices(piece)]) for piece in random_cut(rng, read)] if read else []
                for read, codes in zip(footprints(case.layer, box), case.inputs, strict=True)
            ]
            assert case.run(box, pieces).tobytes() == whole[slices(box)].tobytes(), (seed, case.layer, box)


@each_primitive
def test_fused_stages_equal_the_same_stages_run_apart(primitive):
    for seed in range(15):
        rng = random.Random(seed)
        case = random_case(rng, random_layer(rng, primitive, 3))
        tensors, arrays = dict(enumerate(case.layer.inputs)), dict(enumerate(case.inputs))
        for index, (stage, table) in enumerate(zip(case.layer.stages, case.tables, strict=True)):
            alone = msgspec.structs.replace(stage, operands=tuple(range(len(stage.operands))))
            layer = LayerSpec((alone,), tuple(tensors[each] for each in stage.operands), case.layer.shape)
            records = np.empty(0) if index else case.records
            arrays[PREVIOUS] = Case(layer, [arrays[each] for each in stage.operands], records, [table]).run()
            tensors[PREVIOUS] = TensorSpec(case.layer.shape, stage.result)
        assert case.run().tobytes() == arrays[PREVIOUS].tobytes()


def test_a_short_halo_is_refused():
    rng = random.Random(3)
    case = random_case(rng, random_layer(rng, conv))
    box = box_at((0, 0, 0, 0), (SAMPLES, *case.layer.shape))
    (read,) = footprints(case.layer, box)
    short = read._replace(h1=read.h1 - 1)
    with pytest.raises(SnapshotError, match="do not cover"):
        case.run(box, [[(short, case.inputs[0][slices(short)])]])


def dense_case(codes, source, result, **fields):
    """Every weight is the same, so a sum is that weight times the sum of a pixel's codes."""
    channels = max(np.size(each) for each in fields.values())
    stage = StageSpec(ops.Conv(), (0,), result, "integer")
    layer = LayerSpec((stage,), (TensorSpec(codes.shape, source, constant=True),), (*codes.shape[:2], channels))
    records = np.zeros(channels, channel_record(layer))
    for name, value in fields.items():
        records[name] = value
    return Case(layer, [codes[None]], records, [])


@pytest.mark.parametrize("result", [INT8, NumberType("uint8", 1.0, 7), NumberType("int32")])
def test_rescaling_is_exact_with_ties_to_even_and_saturation(result):
    rng = random.Random(0)
    shifts = [-40, -3, 0, 1, 2, 3, 31, 32, 55, 62, 63, 64, 900] * 8
    multipliers = [rng.choice([1, 3, 1 << 30, (1 << 31) - 1, -(1 << 31), rng.getrandbits(31)]) for _ in shifts]
    biases = [rng.choice([0, 0, (1 << 31) - 200, 200 - (1 << 31)]) for _ in shifts]
    codes = np.arange(-128, 128, 3, dtype=np.int8).reshape(-1, 1, 1)
    got = dense_case(codes, INT8, result, weights=1, bias=biases, multiplier=multipliers, shift=shifts).run()
    least, most = INTEGER_RANGES[result.dtype]
    for row, code in zip(got[0, :, 0].tolist(), codes.ravel().tolist(), strict=True):
        exact = ((code + b) * m / Fraction(2) ** s for b, m, s in zip(biases, multipliers, shifts, strict=True))
        assert row == [min(most, max(least, round(each) + result.zero_point)) for each in exact]


def test_long_sums_lose_no_bit_and_saturate_at_32():
    for depth, wanted in ((9001, 9001 * 255 * 127), (70001, (1 << 31) - 1)):
        codes = np.full((1, 1, depth), 255, np.uint8)
        case = dense_case(codes, NumberType("uint8"), NumberType("int32"), weights=127, multiplier=2, shift=1)
        assert case.run()[0].item() == wanted


def test_an_integer_sum_is_rounded_once_to_bf16():
    # The product lies just above a BF16 tie, so near that float64 would round it to the tie.
    tie = 257 << 52
    multiplier = 1113610035
    bias = -(-tie // multiplier)
    assert bias * multiplier > tie == float(bias * multiplier)
    case = dense_case(np.zeros((1, 1, 1), np.int8), INT8, BF16, bias=bias, multiplier=multiplier, shift=52)
    assert case.run()[0].item() == 258


def test_max_pooling_leaves_the_border_out():
    stage = StageSpec(ops.Pool("max", ops.Window((3, 3), pad_before=(1, 1))), (0,), BF16)
    layer = LayerSpec((stage,), (TensorSpec((2, 2, 1), BF16),), (2, 2, 1))
    assert (Case(layer, [encode(np.full((SAMPLES, 2, 2, 1), -3.0), BF16)], np.empty(0), []).run() == -3).all()
