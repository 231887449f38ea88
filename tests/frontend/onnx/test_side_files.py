"""Side files as exporters and download caches really leave them."""

import hashlib
import os

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

from mapper.errors import MapperError
from mapper.frontend import load_model, model_files, read_model
from tests.frontend.lowering.harness import lower, run_network
from tests.frontend.onnx.test_input import small_model
from tests.onnx_builder import GraphBuilder, random_inputs, run_onnxruntime


def move_out(tensors, side_file, *, with_length=True, location=None):
    with side_file.open("wb") as side:
        for tensor in tensors:
            length = len(tensor.raw_data) if with_length else None
            onnx.external_data_helper.set_external_data(tensor, location or side_file.name, side.tell(), length)
            side.write(tensor.raw_data + bytes(64))
            tensor.ClearField("raw_data")


def check_saved(model, tensors, folder, **options):
    feeds, path = random_inputs(model), folder / "model.onnx"
    (expected,) = run_onnxruntime(model, feeds)
    move_out(tensors, folder / "weights.bin", **options)
    path.write_bytes(model.SerializeToString())
    np.testing.assert_allclose(run_network(lower(path), feeds)[0], expected, atol=1e-5)
    np.testing.assert_array_equal(run_onnxruntime(read_model(path), feeds)[0], expected)
    assert model_files(path) == (path, folder / "weights.bin")


@pytest.mark.parametrize("in_node", [False, True])
def test_a_sparse_tensor_with_external_values_and_indices(tmp_path, in_node):
    g = GraphBuilder()
    values, places = numpy_helper.from_array(g.weights(3), "w"), numpy_helper.from_array(np.array([1, 6, 11]), "at")
    sparse = helper.make_sparse_tensor(values, places, [4, 3])
    if in_node:
        g.op("Constant", sparse_value=sparse, outputs=["w"])
    model = g.model(g.op("MatMul", g.input("x", (1, 4)), "w"))
    if not in_node:
        model.graph.sparse_initializer.append(sparse)
    stored = model.graph.node[0].attribute[0].sparse_tensor if in_node else model.graph.sparse_initializer[0]
    check_saved(model, [stored.values, stored.indices], tmp_path)


def test_tensors_with_no_length_take_what_their_shape_and_type_need(tmp_path):
    g = GraphBuilder(opset=21)
    codes = g.random.integers(-8, 8, (5, 3)).astype(helper.tensor_dtype_to_np_dtype(TensorProto.INT4))
    model = g.model(g.op("MatMul", g.dense(g.input("x", (1, 4)), 5), g.op("DequantizeLinear", codes, 0.1)))
    check_saved(model, model.graph.initializer, tmp_path, with_length=False)


def link(path, target):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.symlink_to(os.path.relpath(target, path.parent))


def downloaded(cache, name, content, shared):
    """As huggingface_hub stores a file: in its repository's blobs, or linked from there into the whole cache's."""
    digest, repository = hashlib.sha256(content).hexdigest(), cache / "models--some--one"
    own = repository / "blobs" / digest
    blob = cache / "blobs" / digest[:2] / digest if shared else own
    blob.parent.mkdir(parents=True, exist_ok=True)
    blob.write_bytes(content)
    if shared:
        link(own, blob)
    link(path := repository / "snapshots" / "main" / "onnx" / name, own)
    return path


def hub_model(folder, location="weights.bin", model_shared=True, side_shared=True):
    model = small_model()
    move_out(model.graph.initializer, folder / "weights.bin", location=location)
    downloaded(folder / "hub", "weights.bin", (folder / "weights.bin").read_bytes(), side_shared)
    return downloaded(folder / "hub", "model.onnx", model.SerializeToString(), model_shared)


@pytest.mark.parametrize("model_shared", [False, True])
@pytest.mark.parametrize("side_shared", [False, True])
def test_the_layouts_of_the_hugging_face_cache(tmp_path, model_shared, side_shared):
    path = hub_model(tmp_path, model_shared=model_shared, side_shared=side_shared)
    assert read_model(path).graph.initializer[0].raw_data == small_model().graph.initializer[0].raw_data
    assert load_model(path).nodes


def test_a_cached_model_may_not_name_a_path_outside_its_folder(tmp_path):
    (blob := tmp_path / "hub" / "blobs" / "ab" / "abcd").parent.mkdir(parents=True)
    blob.write_bytes(bytes(1000))
    with pytest.raises(MapperError, match="outside the model's folder"):
        load_model(hub_model(tmp_path, "../../../../blobs/ab/abcd"))


@pytest.mark.parametrize("place", ["private.bin", "elsewhere/blobs/ab/abcd"])
def test_a_cached_side_file_may_not_link_out_of_the_cache(tmp_path, place):
    path = hub_model(tmp_path)
    (outside := tmp_path / place).parent.mkdir(parents=True, exist_ok=True)
    blob = path.with_name("weights.bin").resolve()
    blob.rename(outside)
    link(blob, outside)
    with pytest.raises(MapperError, match="outside the model's folder"):
        load_model(path)
