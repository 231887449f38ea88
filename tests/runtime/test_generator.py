"""A decoder, token by token on the emulator, against onnxruntime on the whole sequence."""

import numpy as np
import onnx
import pytest

import mapper
from mapper.errors import MapperError
from mapper.machine.ddr import Ddr
from mapper.placement.search import driver
from mapper.placement.strategies import local_search
from mapper.progress import Progress
from mapper.tools.verify.measure import measure_accuracy
from snapshot_format.files.reading import load
from tests.decoders import DEPTH, SHARED, VOCABULARY, language_model, whole_sequence
from tests.onnx_builder import run_onnxruntime

CONTEXT, CHUNK = 14, 4
TOKENS = np.random.default_rng(0).integers(0, VOCABULARY, CONTEXT).tolist()


@pytest.fixture(scope="module", params=["fused", "growing"])
def decoder(request, tmp_path_factory):
    model, folder = language_model(request.param), tmp_path_factory.mktemp("decoder") / "snapshot"
    strategy = "tensor_parallel" if request.param == "fused" else "data_parallel"
    options = {"context": CONTEXT, "strategy": strategy, "ip": "VE2802_NPU_IP_O20_A048_M3"}
    summary = mapper.compile(model, output=folder, prefill=CHUNK, **options)
    return model, folder, summary


@pytest.mark.parametrize("prompt", [1, 6, CONTEXT])
def test_every_step_has_onnxruntimes_logits(decoder, prompt):
    model, folder, _ = decoder
    wanted = run_onnxruntime(model, whole_sequence(model, TOKENS))[0][0, prompt - 1 :]
    with mapper.Generator(folder) as generator:
        generator.start(TOKENS[::-1][:5])
        got = np.array([generator.start(TOKENS[:prompt]), *map(generator.step, TOKENS[prompt:])])
        with pytest.raises(MapperError, match="15 tokens do not fit the context of 14"):
            generator.step(0)
    assert np.abs(got - wanted).max() < 0.03 * np.abs(wanted).max()


def test_generating_ends_at_a_stop_or_with_the_context(decoder):
    with mapper.Generator(decoder[1]) as generator:
        tokens = list(generator.generate(TOKENS[:11], 100))
        assert len(tokens) == 4
        assert list(generator.generate(TOKENS[:11], 100, stop=tokens[-1:])) == tokens[: tokens.index(tokens[-1])]
        for bad in ([], [VOCABULARY], [-1], "text", [[1]]):
            with pytest.raises(MapperError, match="no tokens"):
                generator.start(bad)


def test_the_prefill_adds_no_weights_to_the_snapshot_or_to_ddr(decoder, monkeypatch):
    _, folder, summary = decoder
    (weights,) = folder.glob("*.weights")
    assert weights.stat().st_size < 1.1 * summary["decoding"]["weight_bytes"]
    sizes, allocate = [], Ddr.allocate
    monkeypatch.setattr(Ddr, "allocate", lambda ddr, memory, size: sizes.append(size) or allocate(ddr, memory, size))
    regions = [each.size_bytes for each in load(folder).programs[0].regions if each.kind == "weights"]
    with mapper.Generator(folder):
        assert [size for size in sizes if size in regions] == regions


def test_the_cache_stays_in_ddr_and_only_new_rows_are_written(decoder):
    _, folder, summary = decoder
    figures, row_bytes = summary["decoding"], 2 * SHARED * DEPTH * 2
    assert summary["npu_subgraphs"] == 1 and summary["macs_npu"] == summary["macs_total"]
    assert figures["cache_bytes"] in (CONTEXT * row_bytes, (CONTEXT - 1) * row_bytes)
    assert summary["l3_traffic_bytes"]["ofm"] == row_bytes + 2 * VOCABULARY
    assert sum(port.resident for port in load(folder).manifest.npu_steps[0].inputs) == 2
    assert figures["ddr_limit_ms"] < summary["latency_ms"] < figures["token_ms"]
    assert (figures["prompt_tokens"], figures["first_token_ms"]) == (CHUNK, figures["prefill_ms"])


def test_verify_takes_the_cache_as_an_input(decoder, tmp_path):
    onnx.save(decoder[0], tmp_path / "model.onnx")
    snapshot = load(decoder[1])
    assert [each.name for each in snapshot.manifest.outputs] == ["logits"]
    assert measure_accuracy(snapshot, tmp_path / "model.onnx", None, None, Progress()).passed


def test_a_long_decoder_takes_a_narrow_plan_without_a_search(tmp_path, monkeypatch):
    monkeypatch.setattr(driver, "_MOST_SEARCHED_DECODER_LAYERS", 0)
    monkeypatch.setattr(local_search, "_explore", None)
    model, options = language_model("fused", layers=2), {"context": 32, "output": tmp_path / "out"}
    baseline = mapper.compile(model, strategy="tensor_parallel", **options)
    assert mapper.compile(model, **options)["latency_ms"] < baseline["latency_ms"]
    program = load(tmp_path / "out").programs[0]
    assert len({each.memory for each in program.regions if each.kind == "input"}) == 3
    assert not [each for each in program.layers if each.spec.shape == (1, 1, SHARED * DEPTH)], "new rows are copied"
    with mapper.Generator(tmp_path / "out") as generator:
        wanted = run_onnxruntime(model, whole_sequence(model, TOKENS[:3]))[0][0, -1]
        assert np.abs(generator.start(TOKENS[:3]) - wanted).max() < 0.03 * np.abs(wanted).max()


def test_a_growing_cache_needs_positions_from_outside(tmp_path):
    model = language_model("growing")
    del model.graph.input[2]
    with pytest.raises(MapperError, match="has no input position_ids"):
        mapper.compile(model, output=tmp_path / "out", context=8)
