"""Applications written for AMD's Python runner. They use only what that runner has, and judge by onnxruntime."""

import gc

import numpy as np
import pytest

from mapper import MapperError, Runner
from tests.small_models import compiled, conv_model, random_inputs, reference, rgbx_model, split_model, sqnr_db

X = random_inputs(conv_model(), 3)["x"]
Y = reference(conv_model(), {"x": X})[0]
TO_NHWC, TO_NCHW = (0, 2, 3, 1), (0, 3, 1, 2)


@pytest.fixture(scope="module")
def int8(tmp_path_factory):
    """AMD's codes: int8 with no zero point."""
    folder = tmp_path_factory.mktemp("int8") / "snapshot"
    return compiled(conv_model(), folder, batch=3, precision="int8", symmetric_io=True)


@pytest.fixture(scope="module")
def bf16(tmp_path_factory):
    return compiled(conv_model(), tmp_path_factory.mktemp("bf16") / "snapshot", batch=3, precision="bf16")


def demo_codes(runner):
    return np.rint(X * runner.input_coeffs[0]).clip(-128, 127).astype(np.int8)


def bits(values):
    return (values.view(np.uint32) >> 16).astype(np.uint16)


def floats(held):
    return (held.astype(np.uint32) << 16).view(np.float32)


def test_the_arguments_come_in_amds_order_and_are_all_optional(conv, split, monkeypatch):
    with pytest.raises(MapperError, match="VAISW_SNAPSHOT_DIRECTORY"):
        Runner()
    monkeypatch.setenv("VAISW_SNAPSHOT_DIRECTORY", str(conv))
    assert sqnr_db(Y, Runner()(X)[0]) > 25
    x = random_inputs(split_model(), 2)["x"]
    y, early = reference(split_model(), {"x": x})
    whole = Runner(split, "resnet50")(x)
    assert sqnr_db(y, whole[0]) > 20 and sqnr_db(early, whole[1]) > 20
    np.testing.assert_array_equal(Runner(split, "any", ["early"])(x), whole[1:])
    np.testing.assert_array_equal(Runner(snapshot_dir=split, output_names=["early", "y"])(x), whole[::-1])
    np.testing.assert_array_equal(Runner(split, "", [], "from_snapshot", "from_snapshot", False)(x), whole)
    for runner in (Runner(split, None, None, None, None, True), Runner(split, True)):
        assert runner.input_names == ["x", "s"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"output_names": ["Y"]}, "Did you mean y"),
        ({"input_format": "NHCW"}, "Did you mean N"),
        ({"output_format": 1}, "NCHW, NHWC or None"),
        ({"npu_only": "false"}, "True or False"),
        ({"network_name": ["y"]}, "a network's name"),
    ],
)
def test_a_bad_argument_is_refused(conv, arguments, message):
    with pytest.raises(MapperError, match=message):
        Runner(conv, **arguments)


def test_an_input_is_anything_that_asarray_takes_alone_or_in_a_list(conv):
    class Foreign:
        def __array__(self, dtype=None, copy=None):
            return X

    runner = Runner(conv)
    (expected,) = runner([X])
    for given in (X, (X,), Foreign(), [Foreign()], X.tolist(), [X.tolist()], list(X), [list(X)], memoryview(X)):
        for results in (runner(given), runner.run(given)):
            assert isinstance(results, list)
            np.testing.assert_array_equal(results, [expected])
    for short in (X[:1], X[:1].tolist(), [X[0]]):
        np.testing.assert_array_equal(runner(short), [expected[:1]])


def test_the_application_may_have_the_other_layout(conv, rgbx):
    (expected,) = Runner(conv)(X)
    runner = Runner(conv, input_format="NHWC", output_format="NHWC")
    assert (runner.input_shape_formats, runner.output_shape_formats) == (["NCHW"], ["NCHW"])
    np.testing.assert_array_equal(runner(X.transpose(TO_NHWC).copy())[0], expected.transpose(TO_NHWC))
    room = np.zeros((3, 6, 10, 12), np.float32)
    runner([X[:2].transpose(TO_NHWC)], [room])
    np.testing.assert_array_equal(room[:2], expected[:2].transpose(TO_NHWC))
    with pytest.raises(MapperError, match="1x6x10x3 for one execution, in the NHWC layout"):
        runner(X)
    np.testing.assert_array_equal(Runner(conv, input_format="NCHW")(X)[0], expected)

    x = random_inputs(rgbx_model(), 3)["x"]
    runner = Runner(rgbx, input_format="NCHW", output_format="NHWC")
    assert (runner.input_shape_formats, runner.output_shape_formats) == (["NHWC"], ["NC"])
    np.testing.assert_array_equal(runner(x.transpose(TO_NCHW)), Runner(rgbx)(x))


def test_the_demos_codes_need_no_announcement(int8):
    runner = Runner(int8)
    assert sqnr_db(Y, runner(demo_codes(runner))[0]) > 25


def test_the_demos_codes_serve_tensors_that_are_never_negative(tmp_path):
    x = np.abs(X)
    options = {"batch": 3, "precision": "int8", "calibration": {"x": x}, "symmetric_io": True}
    runner = Runner(compiled(conv_model(), tmp_path / "snapshot", **options))
    runner.set_output_native()
    (codes,) = runner(np.rint(x * runner.input_coeffs[0]).clip(-128, 127).astype(np.int8))
    found = codes[..., :12].transpose(TO_NCHW) / runner.output_coeffs[0]
    assert codes.dtype == np.int8 and sqnr_db(reference(conv_model(), {"x": x})[0], found) > 30


def test_a_zero_copy_application_finds_its_way_by_the_names_and_strides(int8):
    runner = Runner(int8)
    assert runner.architecture == "AIEML_V1C"
    assert (runner.input_native_shape_formats, runner.output_native_shape_formats) == (["NHWC4"], ["NHWC8"])
    (frames,) = runner.alloc_ddr_bufs()
    assert (frames.shape, frames.dtype) == (runner.input_native_shape[0], np.int8) == ((3, 6, 10, 4), np.int8)
    strided = np.lib.stride_tricks.as_strided(frames.ravel(), (3, 6, 10, 3), runner.input_native_strides[0])
    strided[...] = demo_codes(runner).transpose(TO_NHWC)
    runner.set_input_zero_copy()
    runner.set_output_zero_copy()
    (first,), (second,) = runner(frames), runner.run([frames[1:]])
    assert sqnr_db(Y, first[..., :12].transpose(TO_NCHW) / runner.output_coeffs[0]) > 25
    np.testing.assert_array_equal(second, first[1:])
    assert runner.get_physical_addr(first) != runner.get_physical_addr(second)
    assert "copy" not in runner.summary().partition("ms a batch")[2]
    with pytest.raises(MapperError, match="alloc_ddr_bufs"):
        runner(frames.copy())


def test_a_buffer_is_freed_with_its_last_view(int8):
    runner = Runner(int8)
    runner.set_input_zero_copy()
    (frames,) = runner.alloc_ddr_bufs()
    address, part = runner.get_physical_addr(frames), frames[:1]
    del frames
    gc.collect()
    np.testing.assert_array_equal(runner([address])[0][:1], runner(part)[0])
    del part
    with pytest.raises(MapperError, match="allocated DDR buffer"):
        runner([address])


def test_bf16_travels_as_uint16(bf16):
    runner = Runner(bf16)
    assert runner.input_coeffs == [1]
    (expected,) = runner(floats(bits(X)))
    assert sqnr_db(Y, expected) > 35
    np.testing.assert_array_equal(runner(bits(X))[0], expected)
    (frames,) = runner.alloc_ddr_bufs()
    frames[..., :3] = bits(X).transpose(TO_NHWC)
    for settings in (("set_input_native", "set_output_native"), ("set_input_zero_copy", "set_output_zero_copy")):
        for each in settings:
            getattr(runner, each)()
        (native,) = runner(frames)
        assert frames.dtype == native.dtype == np.uint16
        np.testing.assert_array_equal(floats(native)[..., :12].transpose(TO_NCHW), expected)


def test_uint16_that_is_not_bf16_is_refused(bf16):
    runner = Runner(bf16)
    for counts in (np.uint16(np.abs(X) * 1000), np.uint16(X * 500 + 30000)):
        with pytest.raises(MapperError, match="values or codes"):
            runner(counts)
    (frames,) = runner.alloc_ddr_bufs()
    frames[..., :3] = demo_codes(runner).transpose(TO_NHWC)
    runner.set_input_zero_copy()
    with pytest.raises(MapperError, match="whole numbers from -128 to 127"):
        runner(frames)


def test_an_application_that_may_expect_uint16_and_got_bfloat16_is_told(bf16):
    runner = Runner(bf16)
    runner.set_output_native()
    assert runner.output_coeffs == [1] and runner(X)[0].dtype.name == "bfloat16"
    with pytest.warns(UserWarning, match="returns uint16"):
        runner.close()
