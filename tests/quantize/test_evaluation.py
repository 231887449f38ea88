"""The ONNX form of the primitives, on which calibration and the export both rest."""

import math

import numpy as np
import pytest

from mapper.ir.moves import moved
from mapper.quantize.evaluation import _kernel
from mapper.quantize.onnx_export.operators import OnnxCall
from snapshot_format.operators import Move
from tests.onnx_builder import GraphBuilder, random_inputs
from tests.quantize.helpers import evaluated, in_onnxruntime, lowered, sqnr
from tests.random_models import random_cnn, random_model


@pytest.mark.parametrize("seed", range(20))
@pytest.mark.parametrize("make", [random_cnn, random_model])
def test_the_float_network_computes_what_the_model_does(make, seed):
    model = make(seed)
    data = random_inputs(model, seed)
    assert sqnr(evaluated(lowered(model), data), in_onnxruntime(model, data)) > 90


@pytest.mark.parametrize("op_type", ["MaxPool", "AveragePool"])
def test_a_dilated_pool_whose_last_window_hangs_far_over_the_edge(op_type):
    g = GraphBuilder(opset=19)
    settings = {"kernel_shape": [2, 3], "dilations": [4, 1], "strides": [4, 2], "pads": [1, 0, 1, 2], "ceil_mode": 1}
    model = g.model(g.op(op_type, g.input("x", (1, 2, 8, 7)), **settings))
    data = random_inputs(model)
    assert sqnr(evaluated(lowered(model), data), in_onnxruntime(model, data)) > 90


def test_any_strided_view_is_a_move():
    random = np.random.default_rng(0)
    source = random.normal(size=(7, 10, 6)).astype(np.float32)
    tried = 0
    while tried < 150:
        steps = [0, 1, -1, 2, 3, 6, -6, 12, 7, 60, 120, -60]
        digits = tuple(
            tuple((int(random.integers(1, 4)), int(random.choice(steps))) for _ in range(random.integers(1, 3)))
            for _ in range(3)
        )
        reaches = [(extent - 1) * step for axis in digits for extent, step in axis]
        least, most = -sum(min(each, 0) for each in reaches), source.size - sum(max(each, 0) for each in reaches)
        if least < most:
            tried += 1
            move = Move(int(random.integers(least, most)), digits)
            shape = tuple(math.prod(extent for extent, _ in axis) for axis in digits)
            found = _kernel(OnnxCall(move, (source.shape,), shape))([source.transpose(2, 0, 1)[None].copy()])
            assert np.array_equal(found[0].transpose(1, 2, 0), moved(move, source)), move
