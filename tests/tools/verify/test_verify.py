import numpy as np
import onnx
import pytest

import mapper
from tests.onnx_builder import GraphBuilder, random_inputs
from tests.quantize.helpers import emulated, in_onnxruntime, sqnr
from tests.small_models import DIGITS


def spiky(batch=1, seed=0):
    """Unlike channels, which are equalized, and then a layer whose rare large results cost it most."""
    g = GraphBuilder(seed)
    gains = np.geomspace(1, 100, 8, dtype=np.float32).reshape(8, 1, 1, 1)
    x = g.op("Relu", g.op("Conv", g.input("x", (batch, 4, 16, 20)), g.weights(8, 4, 1, 1) * gains, name="unlike"))
    x = g.op("Conv", x, g.weights(8, 1, 3, 3, scale=0.2) / gains, group=8, name="depthwise")
    x = g.op("Pow", g.conv(x, 8, name="spiky"), 5.0)
    return g.model(g.conv(x, 6, name="last"))


@pytest.fixture
def compiled(tmp_path):
    def compile_and_save(model):
        data = random_inputs(spiky(), 1, executions=5)
        onnx.save(model, tmp_path / "model.onnx")
        np.savez(tmp_path / "data.npz", **data)
        return emulated(model, tmp_path, data, calibration=data), data

    return compile_and_save


VERIFY = ("verify", "snapshot", "--model", "model.onnx", "--inputs", "data.npz")


@pytest.mark.parametrize("batch", [1, 3])
def test_verify_measures_the_outputs_and_names_the_layer_that_loses_most(cli, compiled, batch):
    found, data = compiled(spiky(batch))
    report = cli(*VERIFY, "--json").json["accuracy"]
    (output,) = report["outputs"]
    assert report["executions"] == 5
    assert output["sqnr_db"] == pytest.approx(sqnr(found, in_onnxruntime(spiky(), data)), abs=0.02)
    losses = {layer["name"]: layer["sqnr_db"] for layer in report["layers"]}
    assert next(iter(losses)) in ("spiky", "last")
    assert min(losses["unlike"], losses["depthwise"]) > 30 > losses["spiky"]


def test_verify_exits_1_only_under_the_least_sqnr(cli, compiled):
    compiled(spiky())
    assert "Worst channel" in cli(*VERIFY, "--min-sqnr", 10).out
    assert "under --min-sqnr 70" in cli(*VERIFY, "--min-sqnr", 70, status=1).out


def test_a_retrained_model_fails_and_another_model_is_refused(cli, compiled, tmp_path):
    compiled(spiky())
    onnx.save(spiky(seed=1), tmp_path / "model.onnx")
    cli(*VERIFY, "--min-sqnr", 10, status=1)
    assert "compiled from" in cli("verify", "snapshot", "--model", DIGITS, status=2).err
    (tmp_path / "model.onnx").write_bytes(b"")
    assert "empty" in cli(*VERIFY, status=2).err


@pytest.mark.parametrize("inputs", [(), ("--inputs", "data.npz")])
@pytest.mark.parametrize("calibration", [None, "data.npz"])
def test_other_weights_never_pass(cli, tmp_path, calibration, inputs):
    def model(seed):
        g = GraphBuilder(seed)
        return g.model(g.conv(g.op("Relu", g.conv(g.input("x", (1, 4, 8, 8)), 8)), 4))

    onnx.save(model(0), "model.onnx")
    np.savez("data.npz", **random_inputs(model(0), executions=16))
    mapper.compile("model.onnx", output="snapshot", calibration=calibration, strategy="data_parallel")
    assert "passed" in cli(*VERIFY[:4], *inputs).out
    onnx.save(model(1), "model.onnx")
    text = cli(*VERIFY[:4], *inputs, status=1).out
    assert "passed" not in text
    assert "the model that was compiled" in text


def test_verify_says_what_it_did_not_judge(cli):
    g = GraphBuilder()
    onnx.save(g.model(g.op("Relu", g.op("Sub", g.conv(g.input("x", (1, 4, 8, 8)), 8), 100.0))), "model.onnx")
    mapper.compile("model.onnx", output="snapshot", strategy="data_parallel")
    assert "accuracy not judged" in cli("verify", "snapshot").out
    text = cli(*VERIFY[:4], status=1).out
    assert "NOT JUDGED" in text
    assert "--inputs" in text
