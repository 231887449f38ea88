import random

import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator

import mapper
from mapper.frontend.lowering import support
from mapper.frontend.lowering.rule import RULES
from mapper.progress import MapperWarning
from tests.frontend.lowering.harness import check, cpu_reasons, kinds, lower, run_network
from tests.onnx_builder import GraphBuilder, random_inputs
from tests.small_models import A080

GATES = {"LSTM": 4, "GRU": 3, "RNN": 1}
WITH_NUMBERS = {"LeakyRelu": 1, "Elu": 1, "Affine": 2, "ScaledTanh": 2, "HardSigmoid": 2, "ThresholdedRelu": 1}


def cell_model(kind, steps, units=8, sequences=1, *, given=(), outputs=(True,), seed=0, **attributes):
    """`given` maps the optional inputs to "input" or "constant"."""
    g, given = GraphBuilder(seed), dict(given)
    count, sums = 2 if attributes.get("direction") == "bidirectional" else 1, GATES[kind] * units
    turned = slice(None, None, -1 if attributes.get("layout") else 1)
    state = (*(count, sequences)[turned], units)
    optional = {
        "bias": g.weights(count, 2 * sums, scale=0.3),
        "lengths": g.random.integers(0, steps + 1, sequences).astype(np.int32),
        "hidden": g.weights(*state),
        "cell": g.weights(*state),
        "peepholes": g.weights(count, 3 * units, scale=0.5),
    }
    x = g.input("x", (*(steps, sequences)[turned], 5))
    inputs = [
        g.input(name, values.shape, values.dtype) if given.get(name) == "input" else values if name in given else ""
        for name, values in list(optional.items())[: 5 if kind == "LSTM" else 3]
    ]
    names = [name if wanted else "" for name, wanted in zip(("y", "last", "memory"), outputs, strict=False)]
    weights = g.weights(count, sums, 5, scale=0.4), g.weights(count, sums, units, scale=0.7 * units**-0.5)
    g.op(kind, x, *weights, *inputs, outputs=names, hidden_size=units, **attributes)
    model = g.model(*filter(None, names))
    return model, random_inputs(model, seed) | (
        {"lengths": optional["lengths"]} if "lengths" in map(str, inputs) else {}
    )


def random_cell(kind, seed, **attributes):
    rng = random.Random(seed)
    attributes["direction"] = rng.choice(["forward", "reverse", "bidirectional"])
    given = {name: rng.choice(["input", "constant"]) for name in ("lengths", "hidden", "cell") if rng.random() < 0.5}
    given |= {name: "constant" for name in ("bias", "peepholes") if rng.random() < 0.6}
    if rng.random() < 0.3:
        attributes["clip"] = rng.uniform(0.3, 1.5)
    if kind != "RNN" and rng.random() < 0.5:
        attributes["input_forget" if kind == "LSTM" else "linear_before_reset"] = 1
    if rng.random() < 0.5:
        count = max(GATES[kind] - 1, 1) * (1 + (attributes["direction"] == "bidirectional"))
        names = rng.choices(["Relu", "Tanh", "Sigmoid", "Softsign", "Softplus", *WITH_NUMBERS], k=count)
        attributes |= {"activations": names, "clip": attributes.get("clip", 2.0)}
        for position, key in enumerate(("activation_alpha", "activation_beta")):
            if numbers := [rng.uniform(0.1, 0.7) for name in names if WITH_NUMBERS.get(name, 0) > position]:
                attributes[key] = numbers[: rng.choice([1, None])]
    outputs = [rng.random() < 0.6 for _ in range(3 if kind == "LSTM" else 2)]
    outputs[0] |= not any(outputs)
    shape = rng.choice([1, 2, 3, 4, 6]), rng.choice([1, 3, 8]), rng.choice([1, 1, 3])
    return cell_model(kind, *shape, given=given, outputs=outputs, seed=seed, **attributes)


@pytest.mark.parametrize("kind", GATES)
def test_cells_with_any_inputs_and_attributes_match_onnxruntime(kind):
    for seed in range(30):
        model, feeds = random_cell(kind, seed)
        check(model, feeds=feeds, tolerance=2e-4)


@pytest.mark.parametrize("kind", GATES)
@pytest.mark.parametrize("steps", [2, 5])
def test_the_layout_with_sequences_first_matches_onnx(kind, steps):
    model, feeds = cell_model(kind, steps, sequences=3, given={"bias": "constant"}, outputs=(True, True), layout=1)
    network = lower(model)
    assert not cpu_reasons(network)
    for actual, expected in zip(run_network(network, feeds), ReferenceEvaluator(model).run(None, feeds), strict=True):
        np.testing.assert_allclose(actual, expected, atol=1e-5)


def test_a_long_sequence_takes_few_layers_and_one_copy_of_the_weights():
    model, feeds = cell_model("LSTM", 700, direction="reverse", outputs=(True, True, True))
    network = check(model, feeds=feeds)
    assert kinds(network).count("recurrent") == 3
    assert len(kinds(network)) < 20
    tensors = network.npu_subgraphs[0].graph.tensors.values()
    assert sum(each.data is not None and each.shape == (9, 1, 32) for each in tensors) == 1


def test_a_large_cell_with_too_many_steps_stays_on_the_cpu_and_is_counted():
    network = lower(cell_model("RNN", 1025, units=408)[0])
    assert "must take 1,024 layers at most: it takes 1,025" in next(iter(cpu_reasons(network).values()))
    assert (network.macs_total, network.macs_npu) == (1025 * 408 * (5 + 408), 0)


def test_cells_share_one_limit_on_their_layers(monkeypatch):
    monkeypatch.setattr(support, "MAX_STEP_LAYERS", 20)
    g = GraphBuilder()
    x = g.input("x", (3, 1, 8))
    cells = [g.op(kind, x, *(g.weights(1, GATES[kind] * 8, 8) for _ in "wr"), hidden_size=8) for kind in GATES]
    (reason,) = cpu_reasons(check(g.model(*cells), on_npu=False)).values()
    assert "it takes 9, and 8 are left" in reason


@pytest.mark.parametrize("subgraphs", [1, 2])
def test_a_plan_from_when_a_node_had_no_rule_keeps_it_on_the_cpu(tmp_path, monkeypatch, subgraphs):
    g = GraphBuilder()
    steps = g.op("Transpose", g.conv(g.input("x", (1, 3, 9)), 6, 3), perm=[2, 0, 1])
    y = g.op("LSTM", steps, g.weights(1, 16, 6), g.weights(1, 16, 4), hidden_size=4)
    model = g.model(g.dense(g.op("Relu", y), 50) if subgraphs == 2 else y)
    options = {"ip": A080, "output": tmp_path / "s", "precision": "bf16", "strategy": "data_parallel"}
    with monkeypatch.context() as earlier:
        earlier.delitem(RULES, "LSTM")
        before = mapper.compile(model, save_plan=tmp_path / "plan.json", partition="npu", **options)
    with pytest.warns(MapperWarning, match="has no layer for 'lstm2'"):
        after = mapper.compile(model, plan=tmp_path / "plan.json", **options)
    assert (after["npu_subgraphs"], after["latency_ms"]) == (subgraphs, before["latency_ms"])
