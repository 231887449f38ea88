import numpy as np
import onnx
import onnxruntime
import pytest

import mapper
from mapper.io.data import open_data
from mapper.ir.network import Value
from mapper.quantize import export_qdq
from tests.onnx_builder import GraphBuilder, random_inputs, run_onnxruntime
from tests.quantize.helpers import emulated, in_onnxruntime, joined, quantized, sqnr
from tests.random_models import random_cnn, random_model
from tests.small_models import A080, from_text


def with_default_settings(model, data):
    session = onnxruntime.InferenceSession(model.SerializeToString())
    inputs = [Value(each.name, tuple(each.shape), data[each.name].dtype.name) for each in session.get_inputs()]
    names = [each.name for each in inputs]
    return joined(session.run(None, dict(zip(names, each, strict=True))) for each in open_data(data, inputs))


def exported_and_emulated(model, folder, **options):
    data = random_inputs(model, 1, executions=2)
    path = folder / "qdq.onnx"
    found = emulated(
        model, folder, data, calibration=random_inputs(model, 0, executions=16), export_qdq=path, **options
    )
    exported = onnx.load(path)
    onnx.checker.check_model(exported, full_check=True)
    return with_default_settings(exported, data), found, in_onnxruntime(model, data)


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
    exported, found, _ = exported_and_emulated(g.model(g.conv(hidden, 8, kernel=2)), tmp_path, precision="int8")
    assert np.mean(exported[0] == found[0]) > 0.99


def test_cpu_subgraphs_of_an_old_opset_are_joined_in(tmp_path):
    g = GraphBuilder(opset=11)
    between = g.op("Asinh", g.conv(g.input("x", (1, 3, 5, 6)), 8))
    last = g.conv(between, 4)
    model = g.model(last, g.op("ArgMax", g.op("Squeeze", last, axes=[0])))
    exported, found, _ = exported_and_emulated(model, tmp_path, precision="int8")
    assert sqnr(exported[0], found[0]) > 45
    assert np.mean(exported[1] == found[1]) > 0.95


def test_every_conv_reads_dequantized_integers_and_the_interface_is_the_models():
    model = random_cnn(3)
    exported = export_qdq(quantized(model, None, precision="int8").network)
    producers = {node.output[0]: node.op_type for node in exported.graph.node}
    convolutions = [node for node in exported.graph.node if node.op_type in ("Conv", "Gemm")]
    assert convolutions
    assert {producers[name] for node in convolutions for name in node.input} == {"DequantizeLinear"}
    assert (exported.graph.input, exported.graph.output) == (model.graph.input, model.graph.output)


def session_of_export(model, folder, **options):
    path = folder / "qdq.onnx"
    settings = {"ip": A080, "precision": "int8", "strategy": "data_parallel", "output": folder / "snapshot"}
    mapper.compile(model, export_qdq=path, **settings, **options)
    onnx.checker.check_model(path, full_check=True)
    return onnxruntime.InferenceSession(path)


@pytest.mark.parametrize("product", ["conv", "dense", "matmul"])
def test_large_codes_do_not_saturate_under_onnxruntimes_default_settings(product, tmp_path):
    g = GraphBuilder()
    x = g.input("x", (1, 32, 4, 4))
    y = {
        "conv": lambda: g.op("Conv", x, np.ones((8, 32, 1, 1), np.float32)),
        "dense": lambda: g.op("MatMul", g.op("Flatten", x), np.ones((512, 8), np.float32)),
        "matmul": lambda: g.op("Add", g.op("MatMul", x, g.op("Relu", x)), x),
    }[product]()
    model, data = g.model(y), {"x": np.random.default_rng(0).uniform(0.8, 1, (1, 32, 4, 4)).astype(np.float32)}
    assert sqnr(session_of_export(model, tmp_path, calibration=data).run(None, data), run_onnxruntime(model, data)) > 35


@pytest.mark.parametrize("zero_points", [[0] * 4, [-9, 0, 4, 20]])
def test_a_quantized_model_keeps_its_signed_interface_and_its_weights_zero_points(zero_points, tmp_path):
    g = GraphBuilder()
    x = g.op("DequantizeLinear", g.input("x", (1, 16, 3, 3), np.int8), 0.1, np.int8(-128))
    codes = g.random.integers(90, 128, (4, 16, 1, 1)).astype(np.int8)
    weights = g.op("DequantizeLinear", codes, np.full(4, 0.01, np.float32), np.int8(zero_points), axis=0)
    model = g.model(g.op("QuantizeLinear", g.op("Conv", x, weights), 2.5, np.int8(-100)))
    data = {"x": g.random.integers(60, 128, (1, 16, 3, 3)).astype(np.int8)}
    (found,), (expected,) = session_of_export(model, tmp_path).run(None, data), run_onnxruntime(model, data)
    assert found.dtype == np.int8 and np.abs(found.astype(int) - expected).max() <= 1


@pytest.mark.parametrize("dilation", [1, 2])
def test_an_average_pool_between_quantized_layers(dilation, tmp_path):
    g = GraphBuilder(opset=19)
    x = g.conv(g.input("x", (1, 3, 9, 9)), 8)
    model = g.model(g.conv(g.op("AveragePool", x, kernel_shape=[2, 2], dilations=[dilation] * 2), 4))
    exported, found, _ = exported_and_emulated(model, tmp_path, precision="int8")
    assert sqnr(exported, found) > 35


@pytest.mark.parametrize("opset", [13, 21, 25])
def test_signed_codes_round_a_cpu_node(opset, tmp_path):
    g = GraphBuilder(opset=opset)

    def rounded(value, scale):
        return g.op("DequantizeLinear", g.op("QuantizeLinear", value, scale, np.int8(3)), scale, np.int8(3))

    def conv(value):
        codes = g.random.integers(100, 128, (8, 8, 1, 1)).astype(np.int8)
        return rounded(g.op("Conv", value, g.op("DequantizeLinear", codes, 0.001, np.int8(0))), 0.04)

    between = g.op("Asinh", conv(rounded(g.input("x", (1, 8, 3, 3)), 0.01)))
    model = g.model(conv(rounded(between, 0.03)))
    data = {"x": g.random.uniform(0.8, 1.2, (1, 8, 3, 3)).astype(np.float32)}
    assert sqnr(session_of_export(model, tmp_path).run(None, data), run_onnxruntime(model, data)) > 35


CPU_NODES = {
    "unchanged": lambda g, x: g.op("Asinh", x),
    "changed": lambda g, x: g.op("Cast", g.op("Cast", g.op("Mul", x, 300.0), to=onnx.TensorProto.INT32), to=1),
    "new": lambda g, x: g.op("Mod", g.op("Abs", x), 50.0, fmod=0),
}


@pytest.mark.parametrize(("opset", "kind"), [(21, "unchanged"), (28, "unchanged"), (28, "changed"), (28, "new")])
def test_a_cpu_node_of_a_new_opset(opset, kind, tmp_path):
    g = GraphBuilder(opset=opset)
    model = g.model(g.conv(CPU_NODES[kind](g, g.conv(g.input("x", (1, 3, 5, 6)), 8)), 4))
    data = random_inputs(model)
    assert sqnr(session_of_export(model, tmp_path, calibration=data).run(None, data), run_onnxruntime(model, data)) > 25
    assert {node.domain for node in onnx.load(tmp_path / "qdq.onnx").graph.node} == {""} or kind == "new"


@pytest.mark.parametrize("is_inferred", [True, False])
def test_an_output_whose_shape_depends_on_the_data(is_inferred, tmp_path):
    g = GraphBuilder()
    places = g.op("NonZero", g.op("Greater", g.conv(g.input("x", (1, 3, 5, 6)), 8), 0.0))
    model = g.model(places if is_inferred else g.op("Squeeze", g.op("Unsqueeze", places, [0])))
    model.graph.output[0].type.CopyFrom(onnx.helper.make_tensor_type_proto(onnx.TensorProto.INT64, [4, "found"]))
    data = random_inputs(model)
    session = session_of_export(model, tmp_path, calibration=data)
    (found,), (expected,) = session.run(None, data), run_onnxruntime(model, data)
    assert len(session.get_outputs()[0].shape) == 2
    np.testing.assert_allclose(found.shape, expected.shape, rtol=0.05)


def test_a_branch_that_captures_an_npu_result_loads_under_default_settings(tmp_path):
    model = from_text(
        """g (float[1,16] x, bool[1] flag) => (float[1,8] y) {
            h = MatMul(x, w)
            y = If(flag) <then_branch = a () => (float[1,8] p) { p = Relu(h) },
                          else_branch = b () => (float[1,8] q) { q = Neg(h) }>
        }""",
        w=(16, 8),
    )
    data = random_inputs(model, executions=64)
    exported = export_qdq(quantized(model, data).network)
    assert sqnr(with_default_settings(exported, data), in_onnxruntime(model, data)) > 30
