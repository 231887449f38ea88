"""The many forms in which exporters write a model."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

from mapper.frontend import load_model, model_files, read_model
from mapper.frontend.onnx import inference
from tests.frontend.lowering.harness import check, kinds, lower, run_network
from tests.onnx_builder import GraphBuilder, random_inputs, run_onnxruntime


def small_model(shape=(1, 3, 6, 9), opset=17, dtype=np.float32):
    g = GraphBuilder(opset=opset)
    y = g.op("Relu", g.op("Conv", g.input("x", shape, dtype), g.weights(4, 3, 3, 3).astype(dtype)))
    return g.model(g.op("Softmax", g.op("Flatten", g.op("GlobalAveragePool", y))))


@pytest.mark.parametrize("opset", [7, 9, 11, 13, 18, 21, 23])
def test_opsets(opset):
    assert kinds(check(small_model(opset=opset))) == ["conv", "reduce", "softmax"]


def test_half_precision():
    assert check(small_model(dtype=np.float16), tolerance=5e-3).outputs[0].dtype == "float16"


def test_weights_listed_as_inputs_in_constant_nodes_or_sparse_and_nodes_out_of_order():
    g = GraphBuilder()
    listed = g.constant(g.weights(4, 3, 1, 1))
    g.input(listed, (4, 3, 1, 1))
    in_node = g.op("Constant", value=numpy_helper.from_array(g.weights(4, 4, 1, 1)))
    values, places = numpy_helper.from_array(g.weights(2), "sparse"), numpy_helper.from_array(np.array([1, 14]))
    y = g.op("Conv", g.op("Conv", g.op("Conv", g.input("x", (1, 3, 4, 5)), listed), in_node), "sparse")
    model = g.model(g.op("Mul", y, g.op("Constant", value_float=2.5)))
    model.graph.sparse_initializer.append(helper.make_sparse_tensor(values, places, [4, 4, 1, 1]))
    model.graph.node.reverse()
    assert [value.name for value in check(model).inputs] == ["x"]


def test_the_callers_model_is_left_as_it_was():
    model = small_model(("N", 3, 6, 9))
    before = model.SerializeToString()
    lower(model)
    assert model.SerializeToString() == before


def test_declared_shapes_that_are_wrong_are_ignored():
    model = small_model()
    feeds = random_inputs(model)
    (expected,) = run_onnxruntime(model, feeds)
    model.graph.output[0].type.tensor_type.shape.dim[1].dim_value = 1000
    model.graph.value_info.append(helper.make_tensor_value_info("conv0_0", TensorProto.FLOAT, (7, 7)))
    np.testing.assert_allclose(run_network(lower(model), feeds)[0], expected, atol=1e-5)


@pytest.mark.parametrize(
    "declared", [("N", 3, "H", "W"), *((each, 3, each, each) for each in (-1, None, "None", "n")), None]
)
@pytest.mark.parametrize(
    "shapes",
    [{"input_shapes": {"x": (1, 3, 6, 9)}}, {"data_shapes": {"x": (20, 3, 6, 9)}}, {"data_shapes": {"": (2, 3, 6, 9)}}],
)
def test_open_dimensions_are_closed(declared, shapes):
    assert load_model(small_model(declared), **shapes).inputs[0].shape == (1, 3, 6, 9)


@pytest.mark.parametrize(
    ("declared", "closed"),
    [(("N", "H", "W", 3), (1, 6, 9, 3)), (("N", 1, "H", "W"), (1, 1, 6, 9)), (None, (1, 3, 6, 9))],
)
def test_images_take_the_layout_of_the_input(declared, closed):
    g = GraphBuilder()
    model = g.model(g.op("Relu", g.input("x", declared)))
    assert load_model(model, data_shapes={"": (5, -1, 6, 9)}).inputs[0].shape == closed


def test_a_symbol_given_for_one_input_closes_the_others():
    g = GraphBuilder()
    model = g.model(g.op("Add", g.input("a", ("N", "T")), g.input("b", ("N", "T"))))
    assert [each.shape for each in load_model(model, input_shapes={"a": (1, 9)}).inputs] == [(1, 9), (1, 9)]


def test_a_placeholder_is_no_symbol():
    g = GraphBuilder()
    model = g.model(g.op("Add", g.input("a", (1, "None")), g.input("b", ("None", 1))))
    assert [each.shape for each in load_model(model, input_shapes={"a": (1, 9)}).inputs] == [(1, 9), (1, 1)]


def test_shape_arithmetic_folds_away():
    g = GraphBuilder()
    x = g.input("x", ("N", 4, 6, 9))
    batch = g.op("Unsqueeze", g.op("Gather", g.op("Shape", x), 0), [0])
    half = g.op("Cast", g.op("Floor", g.op("Div", g.op("Cast", g.op("Shape", x, start=3), to=1), 2.0)), to=7)
    y = g.op("Reshape", g.op("Slice", g.op("Relu", x), [0], half, [3]), g.op("Concat", batch, [-1], axis=0))
    network = check(g.model(y))
    assert [node.op_type for node in network.nodes if node.step is not None] == ["Relu", "Slice", "Reshape"]


def test_integer_and_scalar_inputs():
    g = GraphBuilder()
    rows = g.op("Gather", g.weights(8, 6), g.input("ids", (1, 5), np.int32))
    network = check(g.model(g.op("Mul", g.dense(rows, 4), g.input("gain", ()))), on_npu=False)
    assert kinds(network) == ["conv+elementwise"]


def test_local_functions_are_inlined():
    g = GraphBuilder()
    x = g.op("Block", g.op("Block", g.input("x", (1, 3, 4, 5)), domain="local", alpha=0.3), domain="local", alpha=0.6)
    model = g.model(g.op("Mul", x, g.constant(g.weights(5), "inner")))
    leaky = helper.make_node("LeakyRelu", ["a"], ["inner"])
    leaky.attribute.append(helper.make_attribute_ref("alpha", onnx.AttributeProto.FLOAT))
    body = [leaky, helper.make_node("Neg", ["inner"], ["b"])]
    model.functions.append(
        helper.make_function("local", "Block", ["a"], ["b"], body, [helper.make_opsetid("", 17)], ["alpha"])
    )
    assert kinds(check(model)) == ["lookup+elementwise"]


@pytest.mark.parametrize("split", [(), (2,), ([1, 4],)])
def test_elements_of_a_split_sequence(split):
    g = GraphBuilder()
    sequence = g.op("SplitToSequence", g.op("Tanh", g.input("x", (1, 5, 6))), *split, axis=1, keepdims=len(split))
    check(g.model(g.op("SequenceAt", sequence, 0), g.op("SequenceAt", sequence, -1)))


def test_external_data_also_at_an_offset_past_2_gb(tmp_path):
    model, path = small_model(), tmp_path / "model.onnx"
    feeds = random_inputs(model)
    (expected,) = run_onnxruntime(model, feeds)
    weights = model.graph.initializer[0]
    with (tmp_path / "weights.bin").open("wb") as side:
        side.seek(offset := (1 << 31) + 4096)
        side.write(content := weights.raw_data)
    onnx.external_data_helper.set_external_data(weights, "weights.bin", offset, len(content))
    weights.ClearField("raw_data")
    path.write_bytes(model.SerializeToString())
    np.testing.assert_allclose(run_network(lower(path), feeds)[0], expected, atol=1e-5)
    assert model_files(path) == (path, tmp_path / "weights.bin")
    assert read_model(path).graph.initializer[0].raw_data == content
    (tmp_path / "weights.bin").unlink()


@pytest.mark.parametrize("mask_shape", [None, (1,), (1, 5)])
def test_the_operators_of_onnxruntimes_optimiser(mask_shape):
    g = GraphBuilder()
    ours = {"domain": "com.microsoft"}
    x = g.input("x", (1, 5, 8))
    mask = [g.input("mask", mask_shape, np.int32)] if mask_shape else []
    y = g.op("Attention", x, g.weights(8, 24, scale=0.4), g.weights(24), *mask, num_heads=2, **ours)
    y = g.op("SkipLayerNormalization", y, x, g.weights(8), g.weights(8), g.weights(8), **ours)
    y = g.op("FastGelu", g.op("BiasGelu", y, g.weights(8), **ours), g.weights(8), **ours)
    y = g.op("Unsqueeze", g.op("FusedMatMul", y, y, transB=1, alpha=0.5, **ours), [0])
    model = g.model(
        g.op("FusedConv", y, g.weights(2, 1, 2, 2), activation="Clip", activation_params=[0.0, 6.0], **ours)
    )
    masks = {(1,): [3], (1, 5): [[1, 0, 1, 1, 0]]}
    feeds = random_inputs(model) | ({"mask": np.array(masks[mask_shape], np.int32)} if mask_shape else {})
    network = check(model, feeds=feeds, on_npu=False)
    assert len(network.npu_subgraphs) == 1 and network.macs_npu == network.macs_total


@pytest.mark.parametrize("opset", [7, 13])
def test_optional_outputs_that_nothing_reads_cost_nothing(opset):
    g = GraphBuilder(opset=opset)
    x = g.op("Dropout", g.conv(g.input("x", (1, 3, 6, 9)), 4), outputs=2)[0]
    if opset > 7:
        x = g.op("MaxPool", x, kernel_shape=[2, 3], outputs=2)[0]
    check(g.model(g.conv(x, 2)))


@pytest.mark.parametrize("batch", [1, 2])
@pytest.mark.parametrize("opset", [11, 13])
def test_empty_parts_of_a_concat_or_split_are_dropped(batch, opset):
    g = GraphBuilder(opset=opset)
    x = g.conv(g.input("x", (batch, 3, 6, 9)), 4)
    sizes = ([], {"split": [1, 0, 3]}) if opset < 13 else ([[1, 0, 3]], {})
    first, nothing, rest = g.op("Split", x, *sizes[0], axis=1, outputs=3, **sizes[1])
    parts = (rest, g.op("Relu", g.op("Slice", x, [0], [0], [1])), nothing, g.weights(batch, 0, 6, 9), first)
    assert check(g.model(g.op("Concat", *parts, axis=1))).samples_per_execution == 1


def test_a_power_of_a_constant():
    g = GraphBuilder()
    check(g.model(g.op("Pow", [0.5, 2.0, 10.0], g.input("x", (1, 5, 3)))))


@pytest.mark.parametrize("op_type", ["Conv", "MaxPool", "AveragePool"])
def test_a_blank_auto_pad_keeps_the_pads(op_type):
    g = GraphBuilder()
    weights = [g.weights(2, 3, 3, 3)] if op_type == "Conv" else []
    window = {"kernel_shape": [3, 3], "pads": [1, 2, 0, 1], "auto_pad": ""}
    check(g.model(g.op(op_type, g.input("x", (1, 3, 6, 9)), *weights, **window)))


def test_an_input_that_is_fixed_as_empty():
    g = GraphBuilder()
    joined = g.op("Concat", g.input("past", (1, 0, 3)), g.dense(g.input("x", (1, 2, 3)), 3), axis=1)
    feeds = {"past": g.weights(1, 0, 3), "x": g.weights(1, 2, 3)}
    check(g.model(g.dense(joined, 2)), feeds=feeds, input_shapes={"past": (1, 0, 3)})


def test_a_gemm_that_onnxruntime_has_fused():
    g = GraphBuilder()
    fused = {"activation": "LeakyRelu", "activation_alpha": 0.2, "alpha": 0.5, "transB": 1, "domain": "com.microsoft"}
    check(g.model(g.op("FusedGemm", g.input("x", (1, 6)), g.weights(9, 6), g.weights(9), **fused)))


@pytest.mark.parametrize("op_type", ["MaxPool", "Resize"])
def test_the_shape_of_a_huge_result_is_found_without_computing_it(monkeypatch, op_type):
    def small_only(node, versions, feeds):
        assert all(array.size <= 1000 * 1001 for array in feeds.values())
        return run_node(node, versions, feeds)

    run_node = inference.run_node
    monkeypatch.setattr(inference, "run_node", small_only)
    g = GraphBuilder()
    x = g.input("x", (1, 16, 1000, 1001))
    if op_type == "MaxPool":
        y, shape = g.op("MaxPool", x, kernel_shape=[2, 2], strides=[2, 2], ceil_mode=1), (1, 16, 500, 501)
    else:
        y, shape = g.op("Resize", x, "", [1.0, 1.0, 2.0, 3.0]), (1, 16, 2000, 3003)
    assert load_model(g.model(y)).outputs[0].shape == shape


def test_empty_axes_mean_all():
    g = GraphBuilder(opset=18)
    resized = g.op("Resize", g.input("x", (1, 3, 1, 4)), "", [1.0, 1.0, 1.0, 1.5])
    g.nodes[-1].attribute.append(helper.make_attribute("axes", [], attr_type=onnx.AttributeProto.INTS))
    squeezed = g.op("Squeeze", resized, np.zeros(0, np.int64))
    model = g.model(squeezed)
    model.graph.output[0].type.tensor_type.ClearField("shape")
    check(model)
