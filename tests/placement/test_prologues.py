"""Small layers run inside the kernels that read them: sooner, and with the same results to the bit."""

import msgspec
import numpy as np
import pytest

import mapper
import snapshot_format
from mapper.placement import prologues
from mapper.report.details.graphs import kernel_name
from mapper.target.kernel_cycles import kernel_cost, l1_bytes
from mapper.target.kernel_work import kernel_work
from snapshot_format.boxes import box_at
from snapshot_format.layer import PREVIOUS, LayerSpec, Prologue, StageSpec, TensorSpec
from snapshot_format.numbers import BF16, FLOAT32
from snapshot_format.operators import Conv, Elementwise, Normalize, Window
from snapshot_format.program import L1Tiling
from snapshot_format.validate.layer import layer_fault
from tests.small_models import from_text
from tests.target.fixed_device import AIE_ML

_BLOCK = """block (float[1,ROWS,44] x, float[1,ROWS,44] c, float[1,20,44] keys) => (float[1,ROWS,44] y) {
    n = LayerNormalization(x, gain, shift) g = MatMul(n, gate) s = Sigmoid(g) u = MatMul(n, up) m = Mul(s, u)
    d = MatMul(m, down) t = Mul(x, c) q = Add(d, t)
    k = Transpose<perm=[0,2,1]>(keys) scores = MatMul(q, k) p = Softmax(scores) y = MatMul(p, keys) }"""
_SHAPES = {"gain": (44,), "shift": (44,), "gate": (44, 70), "up": (44, 70), "down": (70, 44)}


def compile_and_run(folder, rows, **options):
    model = from_text(_BLOCK.replace("ROWS", str(rows)), **_SHAPES)
    options = {"precision": "bf16", "ip": "VE2802_NPU_IP_O20_A048_M3", "batch": 2, **options}
    summary = mapper.compile(model, output=folder, **options)
    generator = np.random.default_rng(0)
    with mapper.Runner(folder) as runner:
        (output,) = runner([generator.standard_normal((2, each, 44), np.float32) for each in (rows, rows, 20)])
    return summary["latency_ms"], output, [layer.spec for layer in snapshot_format.load(folder).programs[0].layers]


@pytest.mark.parametrize(("rows", "strategy"), [(1, "tensor_parallel"), (3, "data_parallel")])
def test_prologues_change_only_the_time_and_each_plan_keeps_its_layers(tmp_path, monkeypatch, rows, strategy):
    old_plan, new_plan = tmp_path / "old.json", tmp_path / "new.json"
    with monkeypatch.context() as patch:
        patch.setattr(prologues, "_has_few_pixels", lambda *_: False)
        slow_ms, wanted, apart = compile_and_run(tmp_path / "a", rows, strategy=strategy, save_plan=old_plan)
    quick_ms, output, layers = compile_and_run(tmp_path / "b", rows, strategy=strategy, save_plan=new_plan)
    names = {kernel_name(layer) for layer in layers}
    assert {f"bf16 {'mul + ' * (rows == 1)}mul + conv + add", "bf16 softmax + matmul"} <= names
    assert sum("normalize" in name and "conv" in name for name in names) == 2
    assert len(layers) == len(apart) - 3 and quick_ms < 0.85 * slow_ms
    assert np.array_equal(output, wanted) and np.ptp(wanted) > 1
    assert compile_and_run(tmp_path / "c", rows, plan=old_plan)[::2] == (slow_ms, apart)
    assert compile_and_run(tmp_path / "d", rows, plan=new_plan)[::2] == (quick_ms, layers)


def test_many_rows_keep_their_layers(tmp_path):
    assert not any(layer.prologues for layer in compile_and_run(tmp_path / "out", 5, strategy="data_parallel")[2])


def test_a_large_batch_and_a_graph_without_attention_keep_their_layers(tmp_path):
    def prologue_count(ending, batch):
        ports = "g (float[1,4,256] x, float[1,256,256] k) => (float[1,4,256] y)"
        text = f"{ports} {{ n = LayerNormalization(x, gain) d = MatMul(n, w) y = {ending} }}"
        model = from_text(text, gain=(256,), w=(256, 256))
        mapper.compile(model, output=tmp_path / "out", precision="bf16", batch=batch, strategy="data_parallel")
        return sum(len(layer.spec.prologues) for layer in snapshot_format.load(tmp_path / "out").programs[0].layers)

    assert prologue_count("MatMul(d, k)", 1) == 1
    assert prologue_count("MatMul(d, k)", 64) == prologue_count("Relu(d)", 1) == 0


_NORMALIZE = StageSpec(Normalize((2,), 1e-5), (0,), FLOAT32)
_SCALE = StageSpec(Elementwise("mul"), (PREVIOUS, 1), BF16)
_ROW = TensorSpec((1, 1, 512), BF16)
_DENSE = LayerSpec(
    (StageSpec(Conv(), (0,), BF16),), (_ROW, _ROW), (1, 1, 64), (Prologue(0, (0, 1), (_NORMALIZE, _SCALE)),)
)


def test_every_core_pays_for_the_whole_prologue():
    device, box, tiling = AIE_ML, box_at((0,) * 4, (1, 1, 1, 64)), L1Tiling(1, 8, 1, 8, 512)
    plain = msgspec.structs.replace(_DENSE, inputs=(_ROW,), prologues=())
    before, after = (kernel_cost(kernel_work(each, box, device.core), tiling, device) for each in (plain, _DENSE))
    # Five passes to normalize, one to scale and one to store, 16 at a time; a tile's start; bank conflicts.
    assert after.vector_cycles - before.vector_cycles == pytest.approx((7 * 512 / 16 + 100) * 1.05)
    assert after.up_bytes - before.up_bytes == 1024
    assert after.ramp_cycles >= before.ramp_cycles + 2048 / 8
    assert l1_bytes(_DENSE, box, tiling, device) - l1_bytes(plain, box, tiling, device) == 2 * 1024 + 2048


@pytest.mark.parametrize(
    "change",
    [
        {"prologues": (Prologue(0, (0, 2), (_NORMALIZE, _SCALE)),)},
        {"prologues": (Prologue(0, (1,), (_NORMALIZE,)),)},
        {"prologues": (Prologue(0, (1, 0), (_NORMALIZE, _SCALE)),)},
        {"prologues": (Prologue(0, (0, 1), ()),)},
        {"prologues": (Prologue(0, (0, 1), (_NORMALIZE, msgspec.structs.replace(_SCALE, result=FLOAT32))),)},
        {"prologues": (Prologue(0, (0, 1), (StageSpec(Normalize((0,), 1e-5), (0,), FLOAT32), _SCALE)),)},
        {"prologues": (*_DENSE.prologues, Prologue(0, (0,), (StageSpec(Normalize((2,), 1e-5), (0,), BF16),)))},
        {"stages": (StageSpec(Conv(Window((3, 3))), (0,), BF16),)},
        {"stages": (StageSpec(Conv(groups=2), (0,), BF16),)},
    ],
)
def test_a_prologue_that_no_kernel_has_is_refused(change):
    assert layer_fault(_DENSE) is None
    assert layer_fault(msgspec.structs.replace(_DENSE, **change))
