"""Writes tests/machine/probes/ again, with today's compiler: `python -m tests.machine.write_timing_probes`.

That changes the timing model's revision, so run it only to probe something new.
"""

import lzma
import random
import tempfile
from pathlib import Path

import msgspec
import tomli_w

import snapshot_format
from snapshot_format.expression import Step
from snapshot_format.files.encoding import encode_program
from snapshot_format.layer import PREVIOUS, LayerSpec, Prologue, StageSpec, TensorSpec
from snapshot_format.numbers import BF16, NumberType
from snapshot_format.operators import Conv, Elementwise, Lookup, Move, Softmax, Window
from tests.machine.random_layers import PRIMITIVES, random_layer
from tests.machine.timing_probes import DEVICES, FOLDER, LAYERS_FILE, program_file, target_of
from tests.small_models import compiled, from_text

_CLASSIFIER = """classifier (float[N,3,32,16] x) => (float[N,64] y) {
    a = Conv<pads=[1,1,1,1]>(x, first) s = Sigmoid(a) b = Mul(a, s)
    c = Conv<pads=[1,1,1,1], group=16>(b, depthwise) d = Add(b, c)
    e = MaxPool<kernel_shape=[3,3], strides=[2,2], pads=[1,1,1,1]>(d) f = Conv(e, wide)
    g = GlobalAveragePool(f) h = Flatten(g) y = MatMul(h, dense) }"""
_RESIDUAL = """residual (float[N,8,24,14] x) => (float[N,16,12,7] y) {
    a = Conv<pads=[1,1,1,1]>(x, u) b = Conv<pads=[1,1,1,1], group=16>(a, v) c = Add(a, b)
    y = AveragePool<kernel_shape=[2,2], strides=[2,2]>(c) }"""
_ATTENTION = """attention (float[N,24,32] x) => (float[N,24,32] y) {
    q = MatMul(x, w) k = Transpose<perm=[0,2,1]>(x) s = MatMul(q, k) p = Softmax(s) y = MatMul(p, x) }"""
_ON_ALL_COLUMNS = (
    from_text(_CLASSIFIER, first=(16, 3, 3, 3), depthwise=(16, 1, 3, 3), wide=(256, 16, 1, 1), dense=(256, 64)),
    {"strategy": "tensor_parallel", "batch": 1, "precision": "int8"},
)
_PROGRAMS = {
    "shared": _ON_ALL_COLUMNS,
    "split": _ON_ALL_COLUMNS,
    "spilling": (
        from_text(_RESIDUAL, u=(16, 8, 3, 3), v=(16, 1, 3, 3)),
        {"strategy": "data_parallel", "batch": 5, "precision": "int8"},
    ),
    "bf16": (from_text(_ATTENTION, w=(32, 32)), {"strategy": "tensor_parallel", "batch": 2, "precision": "bf16"}),
}
_LAYERS_A_PRIMITIVE = 12


def _compile(name, folder):
    model, options = _PROGRAMS[name]
    target, device_file = target_of(name, DEVICES[0]), folder / f"{name}.toml"
    device_file.write_text(tomli_w.dumps(msgspec.to_builtins(target.device)))
    ip = f"{device_file}:{target.ip.partition('_IP_')[2]}"
    (program,) = snapshot_format.load(compiled(model, folder / name, ip=ip, **options)).programs
    return program


def _layers():
    generator = random.Random(0)
    for primitive in PRIMITIVES:
        yield from (random_layer(generator, primitive, index % 3) for index in range(_LAYERS_A_PRIMITIVE))
    # What random layers seldom or never are.
    int8 = NumberType("int8")
    for operator, source, shape, number in (
        *((Conv(), (rows, 8, 64), (rows, 8, 64), int8) for rows in range(2, 18, 2)),
        (Conv(Window((3, 3))), (30, 30, 128), (28, 28, 96), int8),
        (Conv(Window((3, 3)), groups=4), (16, 16, 64), (14, 14, 64), int8),
        (Conv(Window((5, 5), (2, 2)), groups=32), (31, 31, 32), (14, 14, 32), int8),
        (Conv(Window((3, 3), dilation=(2, 2)), groups=32), (18, 18, 32), (14, 14, 32), int8),
        (Conv(Window((3, 3)), groups=32), (16, 16, 32), (14, 14, 32), BF16),
        (Move(0, (((8, 16),), ((8, 128),), ((16, 1),))), (8, 8, 16), (8, 8, 16), int8),
        (Lookup(tuple(Step("exp", (at,)) for at in range(3))), (8, 8, 16), (8, 8, 16), BF16),
    ):
        stage = StageSpec(operator, (0,), number, "integer" if number.is_integer else "float")
        yield LayerSpec((stage,), (TensorSpec(source, number),), shape)
    rows, dense = TensorSpec((3, 1, 200), BF16), StageSpec(Conv(), (0,), BF16)
    product, total = StageSpec(Elementwise("mul"), (0, 1), BF16), StageSpec(Elementwise("add"), (PREVIOUS, 1), BF16)
    for prologue in (Prologue(0, (0,), (StageSpec(Softmax((2,)), (0,), BF16),)), Prologue(1, (1, 2), (product,))):
        yield LayerSpec((dense, total), (rows,) * (1 + len(prologue.inputs)), rows.shape, (prologue,))


if __name__ == "__main__":
    FOLDER.mkdir(exist_ok=True)
    LAYERS_FILE.write_bytes(lzma.compress(msgspec.msgpack.encode(list(_layers()))))
    with tempfile.TemporaryDirectory() as scratch:
        for each in _PROGRAMS:
            program_file(each).write_bytes(lzma.compress(encode_program(_compile(each, Path(scratch)))))
