"""The partition is chosen by end-to-end time. Whole compiles, under both choices, are the judge."""

import itertools
import random

import numpy as np
import pytest

import mapper
from mapper.frontend.partition.cut import Crossing, cheapest_on_cpu
from tests.small_models import A080, from_text, random_inputs, reference, sqnr_db

PAD = "Conv<pads=[1,1,1,1]>"
CONSTANTS = {"w": (8, 8, 3, 3), "v": (8, 8, 3, 3), "wide": (8, 8, 7, 7), "twice": np.float32([1, 1, 4, 4])}
MODELS = {
    "a tiny Conv between CPU nodes": (
        4,
        f"a = {PAD}(x, w) c = Hardmax(a) d = {PAD}(c, v) y = Hardmax(d)",
        {"Conv_d"},
    ),
    "a large Conv between them": (32, "a = Hardmax(x) b = Conv(a, wide) y = Hardmax(b)", set()),
    "a lone Relu between them": (32, f"a = {PAD}(x, w) b = Hardmax(a) c = Relu(b) y = Hardmax(c)", {"Relu_c"}),
    "decoding that shrinks its input": (
        64,
        "a = Hardmax(x) b = Sigmoid(a) c = Exp(b) d = GlobalMaxPool(c) y = Hardmax(d)",
        set(),
    ),
    "a mask that grows on its way to the CPU": (
        32,
        f'a = {PAD}(x, w) b = Resize<mode="nearest">(a, , twice) y = Hardmax(b)',
        {"Resize_b"},
    ),
    "a tiny model that the NPU takes whole": (2, "y = Relu(x)", set()),
    "a tiny model that only ends on the CPU": (2, f"a = {PAD}(x, w) y = Hardmax(a)", set()),
}


def model_of(side, body):
    used = {name: value for name, value in CONSTANTS.items() if f" {name})" in body}
    return from_text(f"m (float[N,8,{side},{side}] x) => (float[N,C,H,W] y) {{ {body} }}", **used)


def compile_to(folder, model, **options):
    return mapper.compile(model, output=folder, ip=A080, strategy="data_parallel", **options)


def moved(summary):
    return {node["name"] for node in summary["cpu_nodes"] if "an estimated" in node["reason"]}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", MODELS)
def test_what_moves_is_named_and_shortens_the_compiled_time(tmp_path, name):
    side, body, expected = MODELS[name]
    model = model_of(side, body)
    chosen = compile_to(tmp_path / "time", model, precision="int8")
    assert moved(chosen) == expected
    if expected:
        kept = compile_to(tmp_path / "npu", model, precision="int8", partition="npu")
        assert not moved(kept) and chosen["end_to_end_ms"]["float"] < 0.9 * kept["end_to_end_ms"]["float"]


def test_a_batch_repays_the_calls_and_a_plan_keeps_its_partition(tmp_path, cli):
    dense = "m (float[N,256] x) => (float[N,256] y) { a = Hardmax(x) b = MatMul(a, w) y = Hardmax(b) }"
    model = from_text(dense, w=(256, 256))
    assert moved(compile_to("one", model)) == {"MatMul_b"} and not moved(compile_to("many", model, batch=20))

    model = model_of(*MODELS["a tiny Conv between CPU nodes"][:2])
    for partition, subgraphs in (("npu", 2), ("time", 1)):
        compile_to("saved", model, partition=partition, save_plan="plan.json")
        assert compile_to("again", model, plan="plan.json")["npu_subgraphs"] == subgraphs


def test_a_moved_edge_gives_the_models_outputs_and_verifies(tmp_path, cli):
    model = model_of(32, f'a = {PAD}(x, w) b = Resize<mode="nearest">(a, , twice) c = Hardmax(b) y = Add(b, c)')
    (tmp_path / "m.onnx").write_bytes(model.SerializeToString())
    assert "Resize_b" in moved(compile_to("snap", "m.onnx"))
    inputs = random_inputs(model, 1)
    with mapper.Runner("snap") as runner:
        assert sqnr_db(reference(model, inputs)[0].sum(axis=3), runner(inputs["x"])[0].sum(axis=3)) > 35
    assert "not compared" not in cli("verify", "snap", "--model", "m.onnx", "--min-sqnr", "0").err


@pytest.mark.parametrize("seed", range(30))
def test_the_cut_is_the_cheapest_of_all(seed):
    rng = random.Random(seed)
    names = list("abcdefg")
    extra_ms = {name: rng.uniform(-0.3, 1) for name in names[:5]}
    ends = [*names, None]
    crossings = [
        Crossing(rng.choice(ends), tuple(rng.sample(ends, rng.randint(1, 3))), rng.uniform(0, 2), rng.uniform(0, 2))
        for _ in range(9)
    ]

    def cost_ms(on_cpu):
        return sum(extra_ms[each] for each in on_cpu) + sum(each.cost_ms({*names} - {*on_cpu}) for each in crossings)

    subsets = (each for size in range(6) for each in itertools.combinations(extra_ms, size))
    assert cost_ms(cheapest_on_cpu(extra_ms, crossings)) == pytest.approx(min(map(cost_ms, subsets)), abs=1e-6)
