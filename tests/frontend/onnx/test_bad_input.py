"""Bad models get a message with the cause and the cure, and exit status 2."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

from mapper.errors import MapperError
from mapper.frontend import load_model
from mapper.frontend.onnx.submodels import newest_opset
from tests.frontend.lowering.harness import check, lower
from tests.frontend.onnx.test_input import small_model
from tests.onnx_builder import GraphBuilder, random_inputs, run_onnxruntime
from tests.random_models import random_model

LFS_POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:4d7a\nsize 12345\n"


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"", "is empty"),
        (small_model().SerializeToString()[:200], "cut short"),
        (b"name,score\n1,2\n", "not an ONNX model"),
        (b"PK\x03\x04" + bytes(40), "zip archive"),
        (LFS_POINTER, "git lfs pull"),
        (small_model(("N", 3, "H", 9)).SerializeToString(), "--input-shape x=1x3x224x9"),
        (small_model(opset=6).SerializeToString(), "opset 6"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_touches_nothing(cli, tmp_path, content, words):
    (tmp_path / "model.onnx").write_bytes(content)
    assert words in " ".join(cli("compile", "model.onnx", "-o", "out", status=2).err.split())
    assert [path.name for path in tmp_path.iterdir()] == ["model.onnx"]


def test_a_missing_file_and_a_folder(tmp_path):
    with pytest.raises(MapperError, match="does not exist"):
        load_model(tmp_path / "absent.onnx")
    with pytest.raises(MapperError, match="is a folder"):
        load_model(tmp_path)


@pytest.fixture
def external(tmp_path):
    (tmp_path / "folder").mkdir()
    path = tmp_path / "folder" / "model.onnx"
    onnx.save(small_model(), path, save_as_external_data=True, location="weights.bin", size_threshold=0)
    return path


@pytest.mark.parametrize(
    ("content", "words"), [(None, "is missing"), (b"abc", "is cut short"), (LFS_POINTER, "is a Git LFS")]
)
def test_a_bad_side_file_is_named(external, content, words):
    side = external.with_name("weights.bin")
    side.unlink()
    if content is not None:
        side.write_bytes(content)
    with pytest.raises(MapperError, match=f"weights.bin {words}"):
        load_model(external)


@pytest.mark.parametrize("location", ["../outside.bin", "absolute", "link.bin"])
def test_external_data_outside_the_folder_is_refused(external, tmp_path, location):
    outside = external.with_name("weights.bin").rename(tmp_path / "outside.bin")
    external.with_name("link.bin").symlink_to(outside)
    model = onnx.load(external, load_external_data=False)
    model.graph.initializer[0].external_data[0].value = str(outside) if location == "absolute" else location
    external.write_bytes(model.SerializeToString())
    with pytest.raises(MapperError, match="outside the model's folder"):
        load_model(external)


def test_a_download_cache_may_link_both_files(external, tmp_path):
    (tmp_path / "links").mkdir()
    for name in ("model.onnx", "weights.bin"):
        (tmp_path / "links" / name).symlink_to(external.with_name(name))
    assert load_model(tmp_path / "links" / "model.onnx").nodes


def test_a_proto_cannot_locate_side_files(external):
    with pytest.raises(MapperError, match="Pass the model's path"):
        load_model(onnx.load(external, load_external_data=False))


@pytest.mark.parametrize(
    ("shapes", "words"),
    [
        ({"y": (1, 3, 6, 9)}, "inputs are 'x'"),
        ({"x": (1, 6, 9, 3)}, "the model has Nx3xHxW"),
        ({"x": (3, 6, 9)}, "the model has Nx3xHxW"),
        ({"x": (1, 3, 2, 2)}, "node 'conv0'"),
        ({"x": (1, 3, 1, 1)}, "node 'conv0'"),
        ({"x": (1, 3, 100_000, 100_000)}, "past the limit"),
    ],
)
def test_a_wrong_input_shape(shapes, words):
    with pytest.raises(MapperError, match=words):
        load_model(small_model(("N", 3, "H", "W")), input_shapes=shapes)


def test_a_shape_that_a_fixed_reshape_cannot_take():
    g = GraphBuilder()
    with pytest.raises(MapperError, match=r"reshape0.*1x10"):
        load_model(g.model(g.op("Reshape", g.input("x", (1, "T")), [3, 4])), input_shapes={"x": (1, 10)})


def test_a_cycle_and_a_dangling_name():
    model = small_model()
    model.graph.node[1].input[0] = "nowhere"
    with pytest.raises(MapperError, match="reads 'nowhere'"):
        load_model(model)
    model.graph.node[1].input[0] = model.graph.node[2].output[0]
    with pytest.raises(MapperError, match="cycle"):
        load_model(model)


@pytest.mark.parametrize(("levels", "calls", "words"), [(12, 4, "200,000 nodes"), (40, 1, "16 levels")])
def test_functions_past_the_limits_are_refused_without_inlining(levels, calls, words):
    g = GraphBuilder()
    model = g.model(g.op("F0", g.input("x", (1, 4)), domain="local"))
    for level in range(levels):
        body = [helper.make_node(f"F{level + 1}", [f"v{i}"], [f"v{i + 1}"], domain="local") for i in range(calls)]
        model.functions.append(
            helper.make_function("local", f"F{level}", ["v0"], [f"v{calls}"], body, model.opset_import)
        )
    with pytest.raises(MapperError, match=words):
        load_model(model)


def test_a_huge_computed_constant_is_refused_before_it_is_made():
    g = GraphBuilder()
    huge = g.op("ConstantOfShape", [1 << 20, 1 << 20], value=helper.make_tensor("", TensorProto.FLOAT, [1], [1]))
    with pytest.raises(MapperError, match="past the limit"):
        load_model(g.model(g.op("Add", g.input("x", (1, 1)), huge)))


def damaged_models(seed, count):
    """Bytes are changed outside the weights, where they alter the graph."""
    model, random = random_model(seed), np.random.default_rng(seed)
    content = model.SerializeToString()
    structure = np.ones(len(content), bool)
    for tensor in (each for each in model.graph.initializer if each.data_type == TensorProto.FLOAT):
        start = content.find(tensor.raw_data)
        structure[start : start + len(tensor.raw_data)] = False
    for place in random.choice(np.flatnonzero(structure), count):
        yield content[:place] + bytes([content[place] ^ (1 << random.integers(8))]) + content[place + 1 :]


def test_a_damaged_file_lowers_or_gets_a_message(tmp_path):
    path, refused = tmp_path / "model.onnx", 0
    for content in (each for seed in range(8) for each in damaged_models(seed, 40)):
        path.write_bytes(content)
        try:
            lower(path)
        except MapperError:
            refused += 1
    assert refused > 100


def test_the_opsets_end_where_onnxruntimes_do():
    model = small_model(opset=newest_opset())
    check(model)
    model.opset_import[0].version += 1
    with pytest.raises(Exception, match=r"(?i)opset"):
        run_onnxruntime(model, random_inputs(model))
    with pytest.raises(MapperError, match=f"opsets 7 to {newest_opset()} are supported"):
        load_model(model)
