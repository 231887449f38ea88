import numpy as np
import onnx
import pytest

from mapper.quantize import export_qdq
from tests.onnx_builder import GraphBuilder, random_inputs
from tests.quantize.helpers import emulated, in_onnxruntime, quantized, sqnr
from tests.random_models import random_cnn, random_model


def exported_and_emulated(model, folder, **options):
    data = random_inputs(model, 1, executions=2)
    path = folder / "qdq.onnx"
    found = emulated(
        model, folder, data, calibration=random_inputs(model, 0, executions=16), export_qdq=path, **options
    )
    exported = onnx.load(path)
    onnx.checker.check_model(exported, full_check=True)
    return in_onnxruntime(exported, data), found, in_onnxruntime(model, data)


@pytest.mark.parametrize("precision", ["int8", "bf16"])
@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("make", [random_cnn, random_model])
def test_the_export_computes_what_the_emulator_does(make, seed, precision, tmp_path):
    exported, found, exact = exported_and_emulated(make(seed), tmp_path, precision=precision)
    assert sqnr(found, exact) > (15 if precision == "int8" else 30)
    assert sqnr(exported, found) > min(42, max(35, sqnr(found, exact) + 3))


def test_plain_convolutions_give_the_emulators_very_codes(tmp_path):
    g = GraphBuilder()
    hidden = g.op("Relu", g.conv(g.input("x", (1, 3, 9, 12)), 8, kernel=3, pads=[1, 0, 2, 1]))
    exported, found, _ = exported_and_emulated(g.model(g.conv(hidden, 8, kernel=2)), tmp_path)
    assert np.mean(exported[0] == found[0]) > 0.99


def test_cpu_subgraphs_of_an_old_opset_are_joined_in(tmp_path):
    g = GraphBuilder(opset=11)
    between = g.op("CumSum", g.conv(g.input("x", (1, 3, 5, 6)), 8), np.int64(2))
    last = g.conv(between, 4)
    model = g.model(last, g.op("ArgMax", g.op("Squeeze", last, axes=[0])))
    exported, found, _ = exported_and_emulated(model, tmp_path)
    assert sqnr(exported[0], found[0]) > 45
    assert np.mean(exported[1] == found[1]) > 0.95


def test_every_conv_reads_dequantized_integers_and_the_interface_is_the_models():
    model = random_cnn(3)
    exported = export_qdq(quantized(model, None).network)
    producers = {node.output[0]: node.op_type for node in exported.graph.node}
    convolutions = [node for node in exported.graph.node if node.op_type in ("Conv", "Gemm")]
    assert convolutions
    assert {producers[name] for node in convolutions for name in node.input} == {"DequantizeLinear"}
    assert (exported.graph.input, exported.graph.output) == (model.graph.input, model.graph.output)
