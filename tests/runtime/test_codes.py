"""Values and codes are never taken for each other."""

import warnings
from dataclasses import replace

import ml_dtypes
import msgspec
import numpy as np
import pytest

import snapshot_format
from mapper import MapperError, Runner
from mapper.runtime import Session
from tests.small_models import DIGITS_TEST, compiled, conv_model, from_text, random_inputs, reference, sqnr_db

X = random_inputs(conv_model(), 4)["x"]
PIXELS = np.random.default_rng(0).integers(0, 200, (4, 3, 6, 10), dtype=np.uint8)
KINDS = {
    "uint8": (np.float32(PIXELS), {}),
    "uint8, power of two": (np.abs(X), {"power_of_two_scales": True}),
    "int8 with a zero point": (X + 1, {}),
    "int8, power of two": (X, {"power_of_two_scales": True}),
    "bf16": (X, {"precision": "bf16"}),
}


@pytest.fixture(scope="module")
def snapshots(tmp_path_factory):
    return {
        kind: compiled(
            conv_model(),
            tmp_path_factory.mktemp("codes") / "snapshot",
            **{"calibration": {"x": values}, "precision": "int8", "batch": 4} | options,
        )
        for kind, (values, options) in KINDS.items()
    }


def as_nhwc4(codes):
    return np.pad(codes.transpose(0, 2, 3, 1), [(0, 0), (0, 0), (0, 0), (0, 1)])


@pytest.mark.parametrize("kind", KINDS)
def test_the_same_values_give_the_same_outputs_in_any_type(snapshots, kind):
    values = PIXELS % 3 if kind != "uint8" else PIXELS // 2
    with Runner(snapshots[kind]) as runner:
        (expected,) = runner([np.float32(values)])
        for dtype in (np.uint8, np.int32, np.int64, np.float16, ml_dtypes.bfloat16):
            np.testing.assert_array_equal(runner([values.astype(dtype)])[0], expected)
        runner.set_input_quantized(False)
        assert runner.input_coeffs[0]
        for dtype in (np.uint8, np.int8, np.uint16):
            np.testing.assert_array_equal(runner([values.astype(dtype)])[0], expected)


def test_the_digits_are_the_same_as_float32_and_as_uint8(digits_snapshot):
    (images,) = np.load(DIGITS_TEST).values()
    with Runner(digits_snapshot) as runner:
        values = np.rint(images[:4])
        np.testing.assert_array_equal(runner([np.uint8(values)]), runner([values]))


def test_an_integer_input_takes_whole_floats_and_no_others(tmp_path):
    model = from_text(
        "raw (uint8[1,3,6,10] x) => (float[1,8,4,8] y) { f = Cast<to=1>(x) y = Conv(f, w) }", w=(8, 3, 3, 3)
    )
    with Runner(compiled(model, tmp_path / "raw", calibration={"x": PIXELS})) as runner:
        np.testing.assert_array_equal(runner([np.float32(PIXELS[:1])]), runner([PIXELS[:1]]))
        with pytest.raises(MapperError, match="Give it as uint8"):
            runner([PIXELS[:1] / 255])


@pytest.mark.parametrize("kind", ["uint8", "int8 with a zero point"])
def test_codes_that_are_not_announced_are_refused(snapshots, kind):
    values = KINDS[kind][0]
    with Runner(snapshots[kind]) as runner:
        (expected,) = runner([values])
        limits = np.iinfo(runner.input_native_types[0])
        codes = np.rint(values * runner.input_coeffs[0]) + runner.input_zero_points[0]
        codes = codes.clip(limits.min, limits.max).astype(limits.dtype)
        with pytest.raises(MapperError, match=r"set_input_quantized\(\) for codes"):
            runner([codes])
        runner.set_input_quantized()
        assert sqnr_db(expected, runner([codes])[0]) > 50
        with pytest.raises(MapperError, match="is set quantized"):
            runner([values])


@pytest.mark.parametrize("way", ["plain", "quantized", "native", "address"])
@pytest.mark.parametrize("as_int8", [True, False])
@pytest.mark.parametrize("kind", KINDS)
def test_amds_formula_is_right_where_the_codes_are_amds_and_refused_elsewhere(snapshots, kind, as_int8, way):
    values = KINDS[kind][0]
    with Runner(snapshots[kind]) as runner:
        codes = np.rint(values * runner.input_coeffs[0]).clip(-128, 127)
        given = codes.astype(np.int8 if as_int8 else runner.input_native_types[0])
        if way == "quantized":
            runner.set_input_quantized()
        elif way != "plain":
            runner.set_input_native()
            given = as_nhwc4(given)
        if way == "address":
            buffer = runner.malloc_buffer(0, 4096)
            buffer[: given.nbytes] = given.ravel().view(np.uint8)
            given = runner.get_physical_addr(buffer)
        if kind == "int8, power of two":
            assert sqnr_db(reference(conv_model(), {"x": values})[0], runner([given])[0]) > 25
        else:
            with pytest.raises(MapperError):
                runner([given])


@pytest.mark.parametrize("kind", ["uint8, power of two", "bf16"])
def test_right_codes_need_no_zero_point_where_it_is_0(snapshots, kind):
    values = KINDS[kind][0]
    with Runner(snapshots[kind]) as runner:
        (expected,) = runner([values])
        runner.set_input_native()
        codes = values * runner.input_coeffs[0]
        codes = codes if kind == "bf16" else np.rint(codes).clip(0, 255)
        np.testing.assert_array_equal(runner([as_nhwc4(codes.astype(runner.input_native_types[0]))])[0], expected)


def test_output_codes_are_not_given_to_an_application_that_misses_their_zero_point(tmp_path):
    model = from_text(
        "shift (float[1,8] x) => (float[1,8] y) { m = MatMul(x, w) y = Add(m, b) }",
        w=(8, 8),
        b=np.array(0.7, np.float32),
    )
    inputs = [random_inputs(model, 1)["x"]]
    runner = Runner(compiled(model, tmp_path / "shift", precision="int8"), own_device=True)
    runner.set_output_native()
    runner(inputs)
    assert runner.output_coeffs[0]
    with pytest.raises(MapperError, match="output_zero_points"):
        runner(inputs)
    with pytest.warns(UserWarning, match="output_zero_points"):
        runner.close()
    with Runner(tmp_path / "shift") as runner, warnings.catch_warnings(action="error"):
        runner.set_output_native()
        assert runner.output_coeffs[0] and runner.output_zero_points[0]
        runner(inputs)


def test_codes_left_as_floats_are_refused(digits_snapshot):
    (images,) = np.load(DIGITS_TEST).values()
    with Runner(digits_snapshot) as runner, pytest.raises(MapperError, match="look like AMD's codes"):
        runner([np.rint(images[:4] * runner.input_coeffs[0]).clip(-128, 127)])


def test_amds_rounding_left_as_floats_is_refused_by_a_bf16_input(snapshots):
    with Runner(snapshots["bf16"]) as runner:
        rounded = np.rint(X[:1] * runner.input_coeffs[0])
        with pytest.raises(MapperError, match="look like AMD's codes"):
            runner([rounded])


def test_an_input_that_must_be_finite_is_checked_in_each_form(snapshots):
    snapshot = snapshot_format.load(snapshots["bf16"])
    inputs = (msgspec.structs.replace(snapshot.manifest.inputs[0], must_be_finite=True),)
    spoilt = np.where(X > 2, np.inf, X)
    with Session(replace(snapshot, manifest=msgspec.structs.replace(snapshot.manifest, inputs=inputs))) as session:
        for native, form in ((False, np.asarray), (True, lambda values: as_nhwc4(values).astype(ml_dtypes.bfloat16))):
            session.set_input_native(native)
            assert session([form(X)])[0].any()
            with pytest.raises(MapperError, match="NaN or infinity"):
                session([form(spoilt)])


def test_inputs_that_saturate_get_one_warning_and_ordinary_ones_none(digits_snapshot):
    (images,) = np.load(DIGITS_TEST).values()
    with Runner(digits_snapshot) as runner:
        with warnings.catch_warnings(action="error"):
            runner([images[:4] * 1.05])
        with pytest.warns(UserWarning, match="saturates") as caught:
            runner.wait(runner.execute_async([images[:4] * 255]))
            runner([images[4:8] * 255])
    assert len(caught) == 1


@pytest.mark.parametrize("flags", [(), ("--zero-copy",)])
def test_run_warns_once_of_given_inputs_that_saturate(cli, digits_snapshot, flags):
    np.save("large.npy", next(iter(np.load(DIGITS_TEST).values()))[:8] * 255)
    assert cli("run", digits_snapshot, "--inputs", "large.npy", *flags).err.count("saturates") == 1
    assert "saturates" not in cli("run", digits_snapshot, *flags).err
