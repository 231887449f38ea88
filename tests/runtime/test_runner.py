import re
import runpy
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import mapper
import snapshot_format
from mapper import MapperError, Runner
from mapper.machine.emulator import Emulator
from snapshot_format.manifest import EXCHANGES
from tests.small_models import (
    A080,
    DIGITS_TEST,
    ROOT,
    compiled,
    conv_model,
    from_text,
    random_inputs,
    reference,
    rgbx_model,
    split_model,
    sqnr_db,
)

X = random_inputs(conv_model(), 3)["x"]
RGBX = random_inputs(rgbx_model(), 3)["x"]


def quantized(runner, values):
    dtype = runner.input_native_types[0]
    codes = np.rint(values / np.float32(1 / runner.input_coeffs[0])) + runner.input_zero_points[0]
    return np.clip(codes, np.iinfo(dtype).min, np.iinfo(dtype).max).astype(dtype)


def unquantized(runner, codes):
    return (codes.astype(np.float32) - runner.output_zero_points[0]) * np.float32(1 / runner.output_coeffs[0])


def as_nhwc4(codes):
    return np.pad(codes.transpose(0, 2, 3, 1), [(0, 0), (0, 0), (0, 0), (0, 1)])


def in_ddr(runner, array, ddr=0):
    buffer = runner.malloc_buffer(ddr, array.nbytes).view(array.dtype).reshape(array.shape)
    buffer[...] = array
    return buffer


def rows(runner):
    """The summary's rows by name: min, max, median, samples a second, and where the time comes from."""
    found = re.findall(r"^ +([A-Z][A-Za-z ]+?) +([\d.]+) +([\d.]+) +([\d.]+) +([\d.,]+)  (.+)$", runner.summary(), re.M)
    return {name: (*(float(each.replace(",", "")) for each in numbers), source) for name, *numbers, source in found}


def test_it_describes_its_tensors(conv):
    with Runner(conv) as runner:
        assert (runner.ip, runner.batch, runner.input_names, runner.output_names) == (A080, 3, ["x"], ["y"])
        assert (runner.input_shapes, runner.output_shapes) == ([(3, 3, 6, 10)], [(3, 12, 6, 10)])
        assert runner.input_types == runner.output_types == [np.float32]
        assert (runner.input_native_shapes, runner.output_native_shapes) == ([(3, 6, 10, 4)], [(3, 6, 10, 16)])
        assert (runner.input_native_formats, runner.output_native_formats) == (["NHWC4"], ["NHWC8"])


def test_float_quantized_and_native_inputs_give_identical_results(conv):
    with Runner(conv) as runner:
        (expected,) = runner([X])
        assert sqnr_db(reference(conv_model(), {"x": X})[0], expected) > 25
        codes = quantized(runner, X)
        runner.set_input_quantized()
        np.testing.assert_array_equal(runner([codes])[0], expected)
        runner.set_input_native()
        np.testing.assert_array_equal(runner([as_nhwc4(codes)])[0], expected)
        runner.set_output_quantized()
        np.testing.assert_array_equal(unquantized(runner, runner([as_nhwc4(codes)])[0]), expected)
        runner.set_output_native()
        (native,) = runner([as_nhwc4(codes)])
        np.testing.assert_array_equal(unquantized(runner, native[..., :12].transpose(0, 3, 1, 2)), expected)


def test_whatever_lies_in_an_inputs_padding_is_ignored(conv):
    with Runner(conv) as runner:
        expected, native = runner([X])[0], as_nhwc4(quantized(runner, X))
        native[..., 3] = 99
        runner.set_input_native()
        np.testing.assert_array_equal(runner([native])[0], expected)


@pytest.mark.parametrize("precision", ["int8", "bf16"])
def test_outputs_in_planes_of_eight_channels_hold_the_same_numbers(tmp_path, precision):
    with Runner(compiled(conv_model(), tmp_path / "direct", batch=3, precision=precision)) as runner:
        (expected,) = runner([X])
    with Runner(compiled(conv_model(), tmp_path / "planes", batch=3, precision=precision, direct_nhwc=False)) as runner:
        np.testing.assert_array_equal(runner([X])[0], expected)
        runner.set_output_native()
        (native,) = runner([X])
        assert (runner.output_native_formats, native.shape) == (["NC8HW8"], (3, 2, 6, 10, 8))
        codes = native.transpose(0, 1, 4, 2, 3).reshape(3, 16, 6, 10)[:, :12]
        np.testing.assert_array_equal(unquantized(runner, codes), expected)


def test_short_batches_odd_arrays_and_earlier_results(conv):
    with Runner(conv) as runner:
        (whole,) = runner([X])
        kept = whole.copy()
        for given, expected in [
            (X[1:], kept[1:]),
            (X[::-2], kept[::-2]),
            (np.asfortranarray(X), kept),
            (X.astype(np.float64), kept),
            ([X[2:], X[:1]], kept[[2, 0]]),
        ]:
            np.testing.assert_array_equal(runner([given])[0], expected)
        np.testing.assert_array_equal(whole, kept)


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ({"x": X}, "give a list"),
        ([X, X], "one array for each input"),
        ([X.transpose(0, 2, 3, 1)], "has the shape 3x6x10x3. Give 1x3x6x10"),
        ([np.concatenate([X, X])], "6 executions"),
        ([X[:0]], "0 executions"),
        ([X.astype(np.complex64)], "has the type complex64"),
        ([X.astype(np.int8)], "values or codes"),
        ([X * np.nan], "NaN"),
        ([12345], "do not lie within an allocated DDR buffer"),
        ([None], "has the type object"),
    ],
)
def test_a_bad_input_is_refused_and_the_runner_goes_on(conv, inputs, message):
    with Runner(conv) as runner:
        with pytest.raises(MapperError, match=message):
            runner(inputs)
        assert runner([X])[0].any()


def test_threads_and_jobs_each_get_their_own_result(conv):
    with Runner(conv) as runner, ThreadPoolExecutor(4) as pool:
        batches = [X * (index / 12) for index in range(12)]
        expected = [runner([batch])[0] for batch in batches]
        np.testing.assert_array_equal([each[0] for each in pool.map(lambda x: runner([x]), batches)], expected)
        jobs, reused = [], np.empty_like(X)
        for batch in batches:
            reused[...] = batch
            jobs.append(runner.execute_async([reused]))
        np.testing.assert_array_equal([runner.wait(job)[0] for job in jobs[::-1]], expected[::-1])
        with pytest.raises(MapperError, match="no job"):
            runner.wait(jobs[0])
        with pytest.raises(MapperError, match="NaN"):
            runner.wait(runner.execute_async([X * np.nan]))
    with pytest.raises(MapperError, match="closed"):
        runner([X])


def test_native_buffers_are_used_in_place_and_may_change(conv):
    with Runner(conv) as runner:
        native = as_nhwc4(quantized(runner, X))
    with Runner(conv) as runner:
        runner.set_input_native()
        runner.set_output_native()
        first, second = in_ddr(runner, native), in_ddr(runner, native[::-1], ddr=2)
        results = [runner.malloc_buffer(1, 3 * 6 * 10 * 16) for _ in range(3)]
        (by_array,) = runner([first], [results[0]])
        (by_address,) = runner([runner.get_physical_addr(second)], [runner.get_physical_addr(results[1])])
        (one_by_one,) = runner([[runner.get_physical_addr(first[2:]), first[:1]]], [results[2]])
        assert set(rows(runner)) == {"Whole graph", "AI acceleration", "Others"}
        assert np.shares_memory(by_array, results[0]) and np.shares_memory(by_address, results[1])
        (copied,) = runner([native])
        assert {"Input copy", "Output copy"} < set(rows(runner))
    np.testing.assert_array_equal(by_array, copied)
    np.testing.assert_array_equal(by_address, copied[::-1])
    np.testing.assert_array_equal(one_by_one, copied[[2, 0]])


def test_buffers_that_already_match_the_native_layout_are_used_in_place(rgbx):
    with Runner(rgbx) as runner:
        (expected,) = runner([RGBX])
    with Runner(rgbx) as runner:
        runner.set_input_quantized()
        result = in_ddr(runner, np.zeros((3, 16), runner.output_native_types[0]))
        runner([in_ddr(runner, quantized(runner, RGBX))], [result])
        plain_bytes = in_ddr(runner, quantized(runner, RGBX).view(np.uint8).ravel())
        (again,) = runner([plain_bytes], [runner.malloc_buffer(0, 3 * 16)])
        assert "CPU processing" not in rows(runner)
        np.testing.assert_array_equal(unquantized(runner, result), expected)
        np.testing.assert_array_equal(again, result)
        runner.set_input_quantized(False)
        np.testing.assert_array_equal(runner([in_ddr(runner, RGBX.view(np.uint8).ravel())])[0], expected)


def test_any_other_buffer_is_copied(conv):
    with Runner(conv) as runner:
        (expected,) = runner([X])
        result = in_ddr(runner, np.zeros_like(expected))
        runner([in_ddr(runner, X)], [result])
        np.testing.assert_array_equal(result, expected)
        runner.set_input_quantized()
        codes = np.zeros(expected.shape, runner.output_native_types[0])
        runner([runner.get_physical_addr(in_ddr(runner, quantized(runner, X)))], [codes])
        np.testing.assert_array_equal(unquantized(runner, codes), expected)


@pytest.mark.parametrize("plain", [False, True])
def test_an_address_holds_floats_or_codes_as_the_application_says(conv, plain):
    def address(array):
        return runner.get_physical_addr(array.view(np.uint8).ravel() if plain else array)

    with Runner(conv) as runner:
        (expected,) = runner([X])
        for given in (X, quantized(runner, X)):
            result = in_ddr(runner, np.zeros_like(expected))
            start = address(in_ddr(runner, given))
            if given is not X:
                with pytest.raises(MapperError, match="set_input_quantized"):
                    runner([start])
                runner.set_input_quantized()
            runner([start], [address(result)])
            np.testing.assert_array_equal(result, expected)
            counted_on = [start + index * given[0].nbytes for index in range(3)]
            apart = [address(in_ddr(runner, each[None])) for each in given]
            np.testing.assert_array_equal([runner([counted_on])[0], runner([apart])[0]], [expected, expected])


def test_an_address_that_could_hold_either_is_refused(conv):
    with Runner(conv) as runner:
        native = in_ddr(runner, as_nhwc4(quantized(runner, X)))
        spacious = runner.malloc_buffer(0, 1 << 16)
        for buffer in (native, native.view(np.uint8).ravel(), spacious, in_ddr(runner, X.astype(np.float64))):
            with pytest.raises(MapperError, match="does not show what its buffer holds"):
                runner([runner.get_physical_addr(buffer)])
        floats = spacious[: X.nbytes].view(np.float32)
        floats[:] = X.ravel()
        np.testing.assert_array_equal(runner([runner.get_physical_addr(floats)]), runner([X]))
        np.testing.assert_array_equal(runner([floats]), runner([X]))
        runner.set_input_native()
        with pytest.raises(MapperError, match="its address is of float32"):
            runner([runner.get_physical_addr(floats)])


def test_vart_habits_work_or_are_refused(conv):
    with Runner(conv) as runner:
        for timeout in (-1, float("inf"), 1e300, np.float32(60)):
            np.testing.assert_array_equal(runner.wait(runner.execute_async([X]), timeout), runner([X]))
        with pytest.raises(MapperError, match="not a number"):
            runner.wait(runner.execute_async([X]), float("nan"))
        with pytest.raises(MapperError, match="for every input"):
            runner.set_input_native("x")
        with pytest.raises(MapperError, match="size in bytes"):
            runner.malloc_buffer(0, (3, 8))
        with pytest.raises(MapperError, match="malloc_buffer"):
            runner.free_buffer(None)


def test_misused_buffers_are_refused(conv):
    with Runner(conv) as runner:
        runner.set_input_native()
        runner.set_output_native()
        buffer = runner.malloc_buffer(0, 4096)
        address = runner.get_physical_addr(buffer)
        with pytest.raises(MapperError, match="overlap"):
            runner([address], [address + 64])
        with pytest.raises(MapperError, match="do not lie within"):
            runner([address + 4000])
        with pytest.raises(MapperError, match="no DDR memory 3"):
            runner.malloc_buffer(3, 8)
        runner.free_buffer(buffer)
        for misuse in (lambda: runner([address]), lambda: runner.free_buffer(address)):
            with pytest.raises(MapperError, match=f"{address:#x}"):
                misuse()


def test_cpu_subgraphs_run_between_npu_subgraphs_or_are_left_out(split):
    inputs = random_inputs(split_model(), 2)
    with Runner(split) as runner:
        y, early = runner([inputs["x"]])
        assert "CPU subgraphs" in rows(runner)
        for expected, found in zip(reference(split_model(), inputs), (y, early), strict=True):
            assert sqnr_db(expected, found) > 20
        runner.set_output_native()
        native_y, _ = runner([inputs["x"]])
        np.testing.assert_array_equal(unquantized(runner, native_y.transpose(0, 3, 1, 2)), y)
    with Runner(split, npu_only=True) as runner:
        assert (runner.input_names, runner.output_names) == (["x", "s"], ["y", "early"])
        np.testing.assert_array_equal(runner([inputs["x"], np.arcsinh(early)]), [y, early])
        assert "CPU subgraphs" not in rows(runner)


def test_scalars_and_shapes_that_depend_on_the_data(tmp_path):
    model = from_text("odd (int64[4] x, int64 k) => (int64[1,M] y, int64 k) { d = Sub(x, k) y = NonZero(d) }")
    mapper.compile(model, output=tmp_path / "odd", batch=2)
    with Runner(tmp_path / "odd") as runner:
        assert (runner.output_shapes, runner.input_coeffs) == ([None, (2,)], [None, None])
        y, k = runner([np.array([1, 1, 1, 2, 0, 1, 2, 3]), [1, 2]])
        assert ([each.tolist() for each in y], k.tolist()) == ([[[3]], [[0, 1, 3]]], [1, 2])
        assert "AI acceleration" not in rows(runner)
        with pytest.raises(MapperError, match="no input has a native format"):
            runner.set_input_native()


def test_the_summary_shows_a_boards_time_and_this_machines_apart(conv, monkeypatch, capsys):
    now = [0.0]
    run = Emulator.run

    def slow_run(*arguments):
        now[0] += 100 if now[0] == 0 else 0.5
        run(*arguments)

    monkeypatch.setattr(Emulator, "run", slow_run)
    monkeypatch.setattr(time, "perf_counter", lambda: now[0])
    monkeypatch.setenv("VAISW_RUNSESSION_SUMMARY", "1")
    with Runner(conv) as runner:
        assert runner.whole_graph_ms is None
        for _ in range(2):
            runner([X])
    found, latency_ms = rows(runner), snapshot_format.load(conv).details.summary.latency_ms
    assert runner.summary() in capsys.readouterr().out and runner.summary().endswith("emulator 500.")
    assert runner.latency_ms == pytest.approx(latency_ms)
    assert found["AI acceleration"][2:] == (round(latency_ms, 3), round(3e3 / latency_ms, 1), "simulated")
    steps = [name for name in found if name.startswith(("Input", "Output"))]
    assert len(steps) == 6 and "CPU subgraphs" not in found
    assert found["CPU processing"][2] == pytest.approx(sum(found[name][2] for name in steps), abs=0.003)
    parts = sum(found[name][2] for name in ("AI acceleration", "CPU processing", "Others"))
    assert found["Whole graph"][2] == pytest.approx(parts, abs=0.002) and parts < 10


@pytest.mark.parametrize("exchange", EXCHANGES)
@pytest.mark.parametrize("model", ["conv", "split"])
def test_the_whole_graph_is_the_compiles_end_to_end_time(request, model, exchange):
    folder = request.getfixturevalue(model)
    with Runner(folder) as runner:
        x = np.zeros(runner.input_shapes[0], np.float32)
        if exchange != "float":
            for side in ("input", "output"):
                getattr(runner, f"set_{side}_{exchange.replace('-', '_')}")()
            x = x.astype(runner.input_native_types[0]) if exchange == "quantized" else runner.alloc_ddr_bufs()[0]
        runner(x.copy() if exchange == "native" else x)
        assert runner.whole_graph_ms == pytest.approx(
            snapshot_format.load(folder).details.summary.end_to_end_ms[exchange]
        )


def test_the_host_is_charged_for_the_applications_own_layout(rgbx):
    with Runner(rgbx) as runner, Runner(rgbx, input_format="NCHW") as planar:
        runner(RGBX)
        planar(RGBX.transpose(0, 3, 1, 2))
        assert "Input reorder" not in rows(runner) and "Input reorder" in rows(planar)


def test_another_models_turn_is_in_no_row(conv, rgbx):
    with Runner(conv) as first, Runner(rgbx) as second:
        second(RGBX)
        first(X)
        assert rows(first)["AI acceleration"][2] == round(first.alone_latency_ms, 3)
        wait_ms = float(re.search(r"with rgbx, so a batch may also wait ([\d.]+) ms", first.summary())[1])
        assert wait_ms == pytest.approx(second.alone_latency_ms, rel=0.1)


def test_the_example_application_runs_as_the_docs_give_it(digits_snapshot, monkeypatch, capsys, tmp_path):
    code = re.search(r"```python\n(.*?)```", (ROOT / "docs/guides/application.md").read_text(), re.S)[1]
    (tmp_path / "classify.py").write_text(code)
    monkeypatch.setattr(sys, "argv", ["classify.py", str(digits_snapshot), str(DIGITS_TEST)])
    runpy.run_path(str(tmp_path / "classify.py"), run_name="__main__")
    printed = [int(each) for each in capsys.readouterr().out.splitlines()[0].split()]
    with Runner(digits_snapshot) as runner, np.load(DIGITS_TEST) as data:
        images = data[runner.input_names[0]]
        expected = [runner([images[index : index + 1]])[0].argmax() for index in range(len(printed))]
    assert len(printed) >= 8 and printed == expected
