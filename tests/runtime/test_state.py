"""A runner that keeps a state gives what onnxruntime does when each output is fed back."""

import itertools

import msgspec
import numpy as np
import pytest

import mapper
from mapper.errors import MapperError
from snapshot_format.files.reading import load
from snapshot_format.validate.manifest import manifest_fault
from tests.onnx_builder import GraphBuilder, run_onnxruntime
from tests.small_models import from_text

SHAPE = (1, 5, 8)


def streaming(kind, on_cpu=False):
    g = GraphBuilder(opset=24)
    x, past = g.input("x", (1, 2, 8)), g.input("past", SHAPE)
    rows = g.dense(x, 8)
    if kind == "replaced":
        g.op("Tanh", g.op("Add", g.dense(past, 8), g.op("ReduceMean", rows, [1])), outputs=["next"])
    elif kind == "appended":
        g.op("Slice", g.op("Concat", past, rows, axis=1), [-5], [99], [1], outputs=["next"])
    elif kind == "transposed":
        places = g.op("Add", g.input("at", (1,), np.int64), [[0], [1]])
        past_first, rows_first = (g.op("Transpose", each, perm=[1, 2, 0]) for each in (past, rows))
        g.op("Transpose", g.op("ScatterND", past_first, places, rows_first), perm=[2, 0, 1], outputs=["next"])
    else:
        g.op("TensorScatter", past, rows, g.input("at", (1,), np.int64), mode="circular", outputs=["next"])
    y = g.op("Add", g.dense("next", 8), g.input("offset", SHAPE))
    y = g.op("Add", y, past) if kind == "delayed" else y
    return g.model(y, "next", *([g.op("Hardmax", rows if kind == "scattered" else past)] if on_cpu else []))


def compiled(model, folder, **options):
    options = {"state": ["pa*=next", "offset"], "strategy": "data_parallel", "precision": "bf16"} | options
    mapper.compile(model, output=folder / "snapshot", **options)
    return folder / "snapshot"


@pytest.mark.filterwarnings("ignore:the host keeps")
@pytest.mark.parametrize(
    ("kind", "on_cpu"),
    [
        *itertools.product(["replaced", "appended", "scattered"], [False, True]),
        ("transposed", False),
        ("delayed", False),
    ],
)
def test_calls_follow_one_another(kind, on_cpu, tmp_path):
    model, random = streaming(kind, on_cpu), np.random.default_rng(0)
    folder = compiled(model, tmp_path, batch=2)
    manifest = load(folder).manifest
    assert manifest.states[0].kind == {"transposed": "scattered", "delayed": "replaced"}.get(kind, kind)
    assert sum(port.resident for port in manifest.npu_steps[0].outputs) == (not on_cpu)
    offset, past = np.float32(random.normal(size=(2, 2, *SHAPE[1:])))
    with mapper.Runner(folder) as runner:
        assert runner.state_names == ["past", "offset"] and "past" not in runner.input_names
        runner.set_state("offset", offset)
        runner.set_state("past", past)
        for call in range(8):
            if call == 6:
                runner.reset_state()
                past[:] = 0
            feeds = {"x": np.float32(random.normal(size=(2, 2, 8))), "at": random.integers(0, 4, 2)}
            got = runner([feeds[name] for name in runner.input_names])[0]
            feeds |= {"past": past, "offset": offset}
            for sample in range(2):
                own = {each.name: feeds[each.name][sample : sample + 1] for each in model.graph.input}
                wanted, past[sample : sample + 1] = run_onnxruntime(model, own)[:2]
                np.testing.assert_allclose(got[sample : sample + 1], wanted, atol=0.06)
            np.testing.assert_allclose(runner.get_state("past"), past, atol=0.03)


@pytest.mark.parametrize("added", [1, 2, 7])
def test_the_oldest_rows_are_right_when_the_window_moves_back(added, tmp_path):
    g = GraphBuilder()
    joined = g.op("Concat", g.input("past", SHAPE), g.dense(g.input("x", (1, added, 8)), 8), axis=1)
    model = g.model(g.dense(joined, 8), g.op("Slice", joined, [-5], [99], [1], outputs=["next"]))
    folder, past = compiled(model, tmp_path, state="past=next"), np.zeros(SHAPE, np.float32)
    assert any(port.resident for port in load(folder).manifest.npu_steps[0].outputs)
    with mapper.Runner(folder) as runner:
        for x in np.float32(np.random.default_rng(0).normal(size=(12, 1, added, 8))):
            wanted, past = run_onnxruntime(model, {"past": past, "x": x})
            np.testing.assert_allclose(runner([x])[0], wanted, atol=0.06)


@pytest.fixture(scope="module")
def scattered(tmp_path_factory):
    with pytest.warns(UserWarning, match="synthetic"):
        return compiled(streaming("scattered"), tmp_path_factory.mktemp("state"), precision="int8")


@pytest.mark.filterwarnings("ignore:.*synthetic")
def test_misuse_gets_a_message_and_changes_nothing(scattered):
    x = np.ones((1, 2, 8), np.float32)
    with mapper.Runner(scattered) as runner:
        with pytest.raises(MapperError, match="'offset' has no value yet"):
            runner([x, np.array([0])])
        runner.set_state("offset", np.zeros(SHAPE))
        with pytest.raises(MapperError, match=r"cannot take rows at \[4, 0\]"):
            runner([x, np.array([4])])
        for name, values, message in (
            ("pst", x, "Did you mean past"),
            ("past", x, "of shape"),
            ("past", np.full(SHAPE, np.nan), "NaN"),
        ):
            with pytest.raises(MapperError, match=message):
                runner.set_state(name, values)
        assert not runner.get_state("past").any()


@pytest.mark.parametrize(
    "change", [{"axis": 2}, {"axis": 7}, {"input": "y"}, {"positions": None}, {"update": "x"}, {"kind": "replaced"}]
)
def test_a_damaged_state_is_refused(scattered, change):
    manifest = load(scattered).manifest
    states = (msgspec.structs.replace(manifest.states[0], **change), *manifest.states[1:])
    assert manifest_fault(msgspec.structs.replace(manifest, states=states))


@pytest.mark.parametrize(
    ("state", "message"),
    [("pst=next", "Did you mean past"), ("past=nxt", "Did you mean next"), ("x=next", "cannot be the next value")],
)
def test_a_wrong_declaration_is_refused(state, message, tmp_path):
    with pytest.raises(MapperError, match=message):
        compiled(streaming("replaced"), tmp_path, state=state)


_STREAMS = {
    "sum": "u = MatMul(x, w) v = Abs(u) r = Relu(past) next = Add(r, v) a = MatMul(next, w) y = Add(a, u)",
    "delay": "next = MatMul(x, w) a = MatMul(past, w) r = Relu(a) y = MatMul(r, w)",
    "cell": "u = MatMul(x, w) a = MatMul(past, w) s = Add(u, a) next = Tanh(s) y = MatMul(past, w)",
}


@pytest.mark.parametrize("precision", ["auto", "int8"])
@pytest.mark.parametrize("kind", _STREAMS)
def test_a_stream_stays_accurate_though_the_calibration_data_has_small_states(kind, precision, tmp_path):
    model = from_text(
        f"g (float[1,16] x, float[1,16] past) => (float[1,16] y, float[1,16] next) {{ {_STREAMS[kind]} }}", w=(16, 16)
    )
    given, past, stream = np.random.default_rng(0).standard_normal((3, 48, 1, 16), np.float32)
    calibration = {"x": given[:, 0], "past": past[:, 0] / 20}
    options = {"state": ["past=next"], "strategy": "data_parallel", "precision": precision}
    summary = mapper.compile(model, output=tmp_path / "out", calibration=calibration, **options)
    past, signal, noise = np.zeros_like(past[0]), 0.0, 0.0
    with mapper.Runner(tmp_path / "out") as runner:
        for x in stream:
            wanted, past = run_onnxruntime(model, {"x": x, "past": past})
            signal, noise = signal + np.sum(wanted**2), noise + np.sum((runner([x])[0] - wanted) ** 2)
    assert 10 * np.log10(signal / noise) > 25
    layers = load(tmp_path / "out").programs[0].layers
    assert any(each.spec.stages[0].arithmetic == "integer" for each in layers)
    assert any("can grow" in each["reason"] for each in summary["promoted"]) == (kind == "sum")


@pytest.mark.parametrize(("kept", "on_host"), [(1.0, True), (0.999, True), (0.5, False)])
def test_a_long_sum_loses_no_terms(kept, on_host, tmp_path, recwarn):
    model = from_text(
        f"""g (float[1,16] x, float[1,16] past) => (float[1,16] y, float[1,16] next) {{
        k = Constant<value_float={kept}>() old = Mul(past, k)
        u = MatMul(x, w) next = Add(old, u) y = MatMul(next, w) }}""",
        w=(16, 16),
    )
    folder, x = compiled(model, tmp_path, state=["past=next"]), np.ones((1, 16), np.float32)
    assert any("the host keeps" in str(each.message) for each in recwarn) == on_host
    term = run_onnxruntime(model, {"x": x, "past": 0 * x})[1]
    with mapper.Runner(folder) as runner:
        runner.set_state("past", 600 * term)
        for _ in range(20):
            runner([x])
        wanted = term * (600 * kept**20 + sum(kept**power for power in range(20)))
        assert np.abs(runner.get_state("past") - wanted).max() < 0.01 * np.abs(wanted).max()
