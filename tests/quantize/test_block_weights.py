"""Weights of a few bits stay packed from the model to the kernel."""

import ml_dtypes
import numpy as np
import pytest

from mapper.compiler import pipeline
from mapper.compiler.assemble import assemble
from mapper.ir.graph import BlockWeights
from mapper.ir.passes import fuse_splits
from mapper.options import Options
from mapper.progress import Progress
from mapper.report import build_details
from mapper.runtime.session import Session
from mapper.target import resolve_target
from tests.frontend.lowering.harness import check
from tests.onnx_builder import GraphBuilder, random_inputs, run_onnxruntime

INPUTS, OUTPUTS = 150, 24


def n_bits(g, x, bits, zero_points):
    codes = g.random.integers(0, 256, (OUTPUTS, 5, 4 * bits)).astype(np.uint8)
    packed = g.random.integers(0, 256, (OUTPUTS, -(-5 * bits // 8))).astype(np.uint8)
    offsets = {None: "", "packed": packed, "float": 8 + g.weights(OUTPUTS, 5)}[zero_points]
    operands = x, codes, g.weights(OUTPUTS, 5), offsets, "", g.weights(OUTPUTS)
    return g.op("MatMulNBits", *operands, K=INPUTS, N=OUTPUTS, bits=bits, block_size=32, domain="com.microsoft")


def dequantized(g, x, dtype, size, turned):
    """With `turned`, the matrix is stored by output, as PyTorch has it."""
    limits, order = ml_dtypes.iinfo(dtype), slice(None, None, -1 if turned else 1)
    shape = (-(-INPUTS // size), OUTPUTS)[order] if size else (OUTPUTS,)
    codes, zero_points = (
        g.random.integers(limits.min, limits.max + 1, each).astype(dtype) for each in ((INPUTS, OUTPUTS)[order], shape)
    )
    axis = int(turned == bool(size))
    matrix = g.op("DequantizeLinear", codes, g.weights(*shape), zero_points, axis=axis, block_size=size)
    if turned and size:
        return g.op("Gemm", x, matrix, g.weights(OUTPUTS), transB=1, alpha=0.5)
    return g.op("MatMul", x, g.op("Transpose", matrix) if turned else matrix)


FORMS = [
    (n_bits, 4, None), (n_bits, 4, "packed"), (n_bits, 4, "float"), (n_bits, 2, None), (n_bits, 8, "packed"),
    (dequantized, ml_dtypes.int4, 32, False), (dequantized, ml_dtypes.uint4, 25, True),
    (dequantized, ml_dtypes.int4, 0, True), (dequantized, np.int8, 64, False),
]  # fmt: skip


def model_of(form, *arguments):
    g = GraphBuilder(opset=21)
    return g.model(g.op("Mul", form(g, g.input("x", (3, INPUTS)), *arguments), g.weights(OUTPUTS)))


def compiled(model, **given):
    options, progress = Options(strategy="data_parallel", **given), Progress()
    target = resolve_target(options.ip, progress)
    prepared = pipeline.prepare(pipeline.load(model, options, progress), options, target, progress)
    result = pipeline.place(prepared, options, target, progress)
    return assemble(result, build_details(result))


@pytest.mark.parametrize("case", FORMS)
def test_the_emulator_unpacks_what_the_snapshot_holds(case):
    model = model_of(*case)
    snapshot, feeds = compiled(model, precision="int8"), random_inputs(model)
    (layer,) = snapshot.programs[0].layers
    bits = layer.spec.operator.blocks.bits
    assert bits == (case[1] if case[0] is n_bits else ml_dtypes.iinfo(case[1]).bits)
    assert len(snapshot.weights(snapshot.manifest.npu_steps[0])) < OUTPUTS * (INPUTS * bits / 8 + 40)
    with Session(snapshot) as session:
        (got,), (wanted,) = session([feeds["x"]]), run_onnxruntime(model, feeds)
    assert 10 * np.log10(np.sum(wanted**2) / np.sum((got - wanted) ** 2)) > 40


@pytest.mark.parametrize("case", [FORMS[1], FORMS[6], FORMS[7]])
def test_a_long_sum_is_cut_between_blocks(case, monkeypatch):
    monkeypatch.setattr(fuse_splits, "MAX_SUM_TERMS", 48)
    layers = check(model_of(*case)).npu_subgraphs[0].graph.layers
    assert any(isinstance(layer.stages[0].weights, BlockWeights) for layer in layers)


def test_blocks_that_run_across_the_outputs_are_expanded():
    g = GraphBuilder(opset=21)
    codes = g.random.integers(-8, 8, (32, 32)).astype(ml_dtypes.int4)
    matrix = g.op("DequantizeLinear", codes, g.weights(32, 2), axis=1, block_size=16)
    check(g.model(g.op("MatMul", g.input("x", (1, 32)), matrix)))


def test_unpacked_weights_run_in_integers():
    model = model_of(*FORMS[0])
    feeds = random_inputs(model)
    snapshot = compiled(model, precision="int8", unpack_weights=True, calibration=feeds)
    assert snapshot.programs[0].layers[0].spec.stages[0].arithmetic == "integer"
    with Session(snapshot) as session:
        (got,), (wanted,) = session([feeds["x"]]), run_onnxruntime(model, feeds)
    assert np.abs(got - wanted).max() < 0.03 * np.abs(wanted).max()
