"""Spelled-out normalisations and softmaxes become one layer, and their near misses keep their own results."""

import random

import numpy as np
import onnx
import pytest

import mapper
from mapper.ir.formula import VARIABLE, apply, binary, is_homogeneous
from tests.frontend.lowering.harness import check, kinds, lower, run_network
from tests.onnx_builder import GraphBuilder, run_onnxruntime
from tests.quantize.helpers import emulated, sqnr
from tests.small_models import A080

SHAPE = (1, 7, 24)


def mean(g, x):
    return g.op("ReduceMean", x, axes=[-1])


def torch_layer_norm(g, x, epsilon=1e-12):
    centred = g.op("Sub", x, mean(g, x))
    return g.op("Div", centred, g.op("Sqrt", g.op("Add", mean(g, g.op("Pow", centred, 2.0)), epsilon)))


def keras_layer_norm(g, x):
    average = mean(g, x)
    centred = g.op("Sub", x, average)
    root = g.op("Sqrt", g.op("Add", mean(g, g.op("Mul", centred, centred)), 1e-3))
    factor = g.op("Mul", g.op("Reciprocal", root), g.weights(24))
    return g.op("Add", g.op("Mul", x, factor), g.op("Sub", g.weights(24), g.op("Mul", average, factor)))


def rms_norm(g, x):
    return g.op("Mul", x, g.op("Div", 1.0, g.op("Sqrt", g.op("Add", mean(g, g.op("Mul", x, x)), 1e-6))))


def l2_norm(g, x):
    return g.op("Div", x, g.op("Expand", g.op("Clip", g.op("ReduceL2", x, axes=[-1]), 1e-12), g.op("Shape", x)))


def softmax(g, x):
    powers = g.op("Exp", g.op("Sub", x, g.op("ReduceMax", x, axes=[-1])))
    return g.op("Div", powers, g.op("ReduceSum", powers, [-1]))


def flax_layer_norm(g, x):
    average = g.op("Mul", total(g, x), 1 / 24)
    variance = g.op("Sub", g.op("Mul", total(g, g.op("Mul", x, x)), 1 / 24), g.op("Mul", average, average))
    factor = g.op("Pow", g.op("Add", g.op("Max", 0.0, variance), 1e-6), -0.5)
    return g.op("Mul", g.op("Sub", x, average), g.op("Mul", factor, g.weights(24)))


def unbiased_layer_norm(g, x):
    variance = g.op("Div", g.op("ReduceSumSquare", g.op("Sub", x, mean(g, x)), axes=[-1]), 23.0)
    return g.op("Div", g.op("Sub", x, mean(g, x)), g.op("Sqrt", g.op("Add", variance, 1e-5)))


def p_norm(g, x):
    return g.op("Div", x, g.op("Pow", total(g, g.op("Pow", g.op("Abs", x), 2.0)), 0.5))


def jax_softmax(g, x):
    powers = g.op("Exp", g.op("Sub", x, g.op("Max", -8e37, g.op("ReduceMax", x, axes=[-1]))))
    return g.op("Mul", powers, g.op("Reciprocal", total(g, powers)))


def bare_softmax(g, x):
    return g.op("Div", g.op("Exp", x), total(g, g.op("Exp", x)))


def total(g, x):
    return g.op("ReduceSum", x, [-1])


def hard_rows(seed, magnitudes):
    """For each magnitude, rows that noise does not reach: a lone spike of each sign, and ones far from zero."""
    rng = np.random.default_rng(seed)
    rows = rng.normal(size=(len(magnitudes), 5, 64))
    rows[:, 0, 3], rows[:, 1, 60] = 300, -300
    rows[:, :2] /= 30
    rows[:, 2:4] += np.array([[-12], [12]])
    return (rows * np.reshape(magnitudes, (-1, 1, 1))).reshape(1, -1, 64).astype(np.float32)


def fused_as_in_onnxruntime(spell, x):
    """Whether it was fused, having compared each row that onnxruntime can compute, at its own scale."""
    g = GraphBuilder()
    model = g.model(spell(g, g.input("x", x.shape)))
    network = lower(model)
    (actual,), (expected,) = run_network(network, {"x": x}), run_onnxruntime(model, {"x": x})
    defined = np.isfinite(expected).all(axis=-1)
    errors = np.abs(actual - expected)[defined].max(axis=-1)
    assert (errors <= 1e-3 * np.abs(expected[defined]).max(axis=-1) + 1e-30).all()
    return not any("reduce" in kind for kind in kinds(network))


NORMALISATIONS = [torch_layer_norm, keras_layer_norm, flax_layer_norm, unbiased_layer_norm, rms_norm, l2_norm, p_norm]
SOFTMAXES = [softmax, jax_softmax, bare_softmax]


@pytest.mark.parametrize("spell", NORMALISATIONS + SOFTMAXES)
def test_a_spelled_out_normalisation_is_one_layer(spell):
    g = GraphBuilder()
    x = g.weights(*SHAPE)
    x *= np.geomspace(1e-7, 20, 7, dtype=np.float32)[:, None] / x.std()
    found = kinds(check(g.model(spell(g, g.input("x", SHAPE))), feeds={"x": x}))
    assert [kind.split("+")[0] for kind in found] == ["softmax" if spell in SOFTMAXES else "normalize"]


def clipped_layer_norm(g, x):
    centred = g.op("Sub", x, mean(g, x))
    deviation = g.op("Sqrt", g.op("Add", mean(g, g.op("Mul", centred, centred)), 1e-5))
    return g.op("Div", g.op("Min", centred, g.op("Mul", deviation, 5.0)), deviation)


def epsilon_outside_the_root(g, x):
    centred = g.op("Sub", x, mean(g, x))
    return g.op("Div", centred, g.op("Add", g.op("Sqrt", mean(g, g.op("Pow", centred, 2.0))), 1e-12))


def softmax_with_epsilon(g, x):
    powers = g.op("Exp", x)
    return g.op("Div", powers, g.op("Add", total(g, powers), 1e-7))


def softmax_with_clipped_sum(g, x):
    powers = g.op("Exp", x)
    return g.op("Div", powers, g.op("Clip", total(g, powers), 1e-3))


@pytest.mark.parametrize(
    "spell", [clipped_layer_norm, epsilon_outside_the_root, softmax_with_epsilon, softmax_with_clipped_sum]
)
def test_a_near_miss_keeps_its_own_results(spell):
    assert not fused_as_in_onnxruntime(spell, hard_rows(0, [1e-13, 1e-3, 1, 3]))


@pytest.mark.parametrize("spell", [clipped_layer_norm, softmax_with_epsilon, softmax_with_clipped_sum])
def test_a_near_miss_compiled_without_data_gives_what_onnxruntime_gives(spell, tmp_path):
    x = hard_rows(0, [1, 2])
    x[0, 4] -= 30
    g = GraphBuilder()
    model = g.model(spell(g, g.input("x", x.shape)))
    (found,), (expected,) = emulated(model, tmp_path, {"x": x}, precision="auto"), run_onnxruntime(model, {"x": x})
    assert sqnr(found[0], expected) > 30


def test_a_floor_under_the_length_is_kept(tmp_path):
    x = hard_rows(0, [1e-15, 1e-13, 1e-12, 1])
    assert fused_as_in_onnxruntime(l2_norm, x)
    g = GraphBuilder()
    model = g.model(l2_norm(g, g.input("x", x.shape)))
    onnx.save(model, tmp_path / "model.onnx")
    settings = {"ip": A080, "batch": 1, "precision": "bf16", "strategy": "data_parallel"}
    mapper.compile(tmp_path / "model.onnx", output=tmp_path / "snapshot", export_qdq=tmp_path / "qdq.onnx", **settings)
    with mapper.Runner(tmp_path / "snapshot") as runner:
        for actual in (runner([x]), run_onnxruntime(onnx.load(tmp_path / "qdq.onnx"), {"x": x})):
            np.testing.assert_allclose(actual, run_onnxruntime(model, {"x": x}), rtol=0.03)


def test_a_small_bias_beside_one_huge_gain_is_kept():
    def spell(g, x):
        gain = np.float32([1e7] + [1] * 23)
        factor = g.op("Div", gain, g.op("Sqrt", mean(g, g.op("Mul", x, x))))
        return g.op("Add", g.op("Mul", x, factor), g.op("Sub", g.op("Add", x, 2.0), x))

    g, x = GraphBuilder(), np.ones(SHAPE, np.float32)
    (actual,) = run_network(lower(g.model(spell(g, g.input("x", SHAPE)))), {"x": x})
    np.testing.assert_allclose(actual[..., 1:], 3, rtol=1e-5)


class Tampering:
    """Spells a pattern with one small change behind one of its nodes. Most changes show only on rare inputs."""

    CHANGES = (
        lambda g, value, size: g.op("Min", value, size),
        lambda g, value, size: g.op("Max", value, -size),
        lambda g, value, size: g.op("Clip", value, 1 / size),
        lambda g, value, size: g.op("Add", value, 1 / size),
        lambda g, value, size: g.op("Mul", value, 1 + 1 / size),
        lambda g, value, size: g.op("Mul", value, np.linspace(1, 2, 64, dtype=np.float32)),
        lambda g, value, size: g.op("Abs", value),
        lambda g, value, size: g.op("Neg", value),
        lambda g, value, size: g.op("Sqrt", g.op("Mul", value, value)),
    )

    def __init__(self, graph, seed):
        self.graph, self.random = graph, random.Random(seed)
        self.countdown = self.random.randrange(8)

    def op(self, *arguments, **attributes):
        value = self.graph.op(*arguments, **attributes)
        self.countdown -= 1
        if self.countdown != -1:
            return value
        return self.random.choice(self.CHANGES)(self.graph, value, self.random.choice([5.0, 50.0, 1e7, 1e15, 1e22]))


@pytest.mark.parametrize("spell", [torch_layer_norm, unbiased_layer_norm, rms_norm, p_norm, *SOFTMAXES])
def test_random_near_misses_give_what_onnxruntime_gives(spell):
    fused = [
        fused_as_in_onnxruntime(
            lambda g, x, seed=seed: spell(Tampering(g, seed), x), hard_rows(seed, [1e-8, 1e-4, 0.1, 2, 1e7])
        )
        for seed in range(40)
    ]
    assert any(fused) and not all(fused)


@pytest.mark.parametrize(
    ("formula", "expected"),
    [
        (binary("prelu", VARIABLE, 0.1), True),
        (apply("max", VARIABLE, VARIABLE / 3).clamped(0, None), True),
        (apply("abs", VARIABLE) - 2 * VARIABLE, True),
        (VARIABLE.clamped(0, 6), False),
        (VARIABLE * VARIABLE, False),
        (VARIABLE + (0.1 + -1 * apply("abs", VARIABLE - 5)).clamped(0, None), False),
    ],
)
def test_a_scale_passes_only_through_a_function_that_is_proved_to_allow_it(formula, expected):
    assert is_homogeneous(formula.steps()) == expected
