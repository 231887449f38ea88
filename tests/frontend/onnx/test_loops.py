"""Loops and Scans with a fixed count."""

import itertools

import numpy as np
import onnx.parser
import pytest

import mapper
from mapper.frontend.onnx import folding
from mapper.frontend.onnx.limits import MAX_STEP_LAYERS, MAX_UNROLLED_NODES
from mapper.progress import MapperWarning
from tests.frontend.lowering.harness import check, cpu_reasons, lower
from tests.onnx_builder import random_inputs, run_onnxruntime
from tests.small_models import A080

CONSTANTS = (
    "float[2, 2] w = {0.5, -0.2, 0.3, 0.4}, int64 zero = {0}, int64 one = {1}, int64 three = {3}, bool yes = {1}, "
    "bool no = {0}, int64 many = {9223372036854775807}, int64[1] first = {0}"
)


def parsed(outputs, nodes, opset=17, inputs="float[1, 3, 2] x"):
    text = f"g ({inputs}) => ({outputs}) <{CONSTANTS}> {{ {nodes} }}"
    return onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": {opset}]> {text}')


def loop(count, condition, again, turn="p = MatMul (v, w) next = Tanh (p)", opset=17):
    return parsed(
        "float[?, ?, ?] y, float[?, ?, ?, ?] all",
        f"""last, y, all = Loop ({count}, {condition}, zero, x) <body = b (int64 i, bool go, int64 k, float[?, ?, ?] v)
            => (bool again, int64 more, float[?, ?, ?] next, float[1, 3, 2] seen) {{
            more = Add (k, one) {again} {turn} seen = Neg (next) }}>""",
        opset,
    )


@pytest.mark.parametrize("opset", [11, 17])
@pytest.mark.parametrize(
    ("count", "condition", "again", "turns"),
    [
        ("three", "yes", "again = Identity (go)", 3),
        ("three", '""', "again = Identity (yes)", 3),
        ("three", "yes", "again = Less (i, one)", 2),
        ("many", "yes", "again = Less (more, three)", 3),
        ('""', "yes", "c = Constant <value = int64 {4}> () l = Less (k, c) again = And (l, go)", 5),
    ],
)
def test_a_loop_whose_count_follows_from_constants_runs_on_the_npu(opset, count, condition, again, turns):
    network = check(loop(count, condition, again, opset=opset))
    assert network.macs_npu == network.macs_total == turns * 12


@pytest.mark.parametrize(
    "turn",
    [
        "row = Gather <axis = 1> (x, i) next = Add (v, row)",
        "f = Cast <to = 1> (i) next = Add (v, f)",
        "t = Transpose (w) c = Constant <value = float {2}> () p = MatMul (v, t) next = Mul (p, c)",
        "next = Identity (x)",
        "l = Less (i, one) next = If (l) <then_branch = t () => (float[] a) { a = Abs (v) },"
        "else_branch = e () => (float[] c) { c = MatMul (v, w) }>",
        "next = Loop (i, yes, v) <body = inner (int64 j, bool on, float[?, ?, ?] u) => (bool on, float[?, ?, ?] r) "
        "{ r = MatMul (u, w) }>",
    ],
)
def test_a_turn_may_use_its_number_outer_values_and_control_flow(turn):
    check(loop("three", "yes", "again = Identity (go)", turn))


@pytest.mark.parametrize(("count", "condition"), [("zero", "yes"), ("three", "no"), ("three", "yes")])
def test_a_state_may_grow_and_a_loop_may_never_turn(count, condition):
    body = "b (int64 i, bool go, float[1, ?, 2] v) => (bool go, float[1, ?, 2] n) { n = Concat <axis = 1> (v, x) }"
    check(parsed("float[1, ?, 2] y", f"s = Loop ({count}, {condition}, x) <body = {body}> y = MatMul (s, w)"))


@pytest.mark.parametrize(("opset", "stacks"), [(11, 1), (17, 0)])
def test_results_that_are_appended_to_a_list_are_concatenated(opset, stacks):
    nodes = f"""e = SequenceEmpty () end, list = Loop (three, yes, x, e) <body = b (int64 i, bool go, float[1, 3, 2] v,
        seq(float[]) s) => (bool go, float[1, 3, 2] n, seq(float[]) t)
        {{ n = MatMul (v, w) t = SequenceInsert (s, n) }}>
        y = ConcatFromSequence <axis = 1, new_axis = {stacks}> (list)"""
    check(parsed("float[] y", nodes, max(opset, 13)))


@pytest.mark.parametrize(("axis", "backwards", "turned"), list(itertools.product((0, 1, -2), (0, 1), (0, 1))))
def test_a_scan_takes_any_axes_and_directions(axis, backwards, turned):
    nodes = f"""end, y = Scan <num_scan_inputs = 2, scan_input_axes = [{axis % 2}, 0], scan_output_axes = [{axis}],
        scan_input_directions = [{backwards}, 0], scan_output_directions = [{turned}],
        body = b (float[3, 2] h, float[3, 2] a, float[2] c) => (float[3, 2] n, float[3, 2] seen) {{
            p = MatMul (h, w) s = Sum (p, a, c) n = Tanh (s) seen = Identity (n) }}> (start, x, z)"""
    model = parsed("float[3, 2] end, float[] y", nodes, inputs="float[3, 2] start, float[3, 3, 2] x, float[3, 2] z")
    network = check(model)
    assert network.macs_npu * network.samples_per_execution == 3 * 12


@pytest.mark.parametrize("turns", [MAX_STEP_LAYERS + 1, MAX_UNROLLED_NODES])
def test_a_loop_that_is_too_long_stays_on_the_cpu_and_is_counted(turns):
    model = loop("many", "yes", "again = Identity (go)")
    next(each for each in model.graph.initializer if each.name == "many").int64_data[0] = turns
    network = lower(model)
    assert [reason.split(": ")[1] for reason in cpu_reasons(network).values()] == [f"it takes {turns:,} turns"]
    assert (network.macs_total, network.macs_npu) == (turns * 12, 0)


def test_an_inner_loops_products_count_once():
    inner = """next = Loop (three, yes, v) <body = c (int64 j, bool on, float[1, 3, 2] u)
        => (bool still, float[1, 3, 2] t) { still = Identity (on) p = MatMul (u, w) t = Tanh (p) }>"""
    model = loop("many", "yes", "again = Identity (go)", inner)
    next(each for each in model.graph.initializer if each.name == "many").int64_data[0] = MAX_STEP_LAYERS // 3
    assert not cpu_reasons(lower(model))


@pytest.mark.parametrize("precision", ["int8", "bf16"])
def test_the_turns_share_one_copy_of_their_weights(tmp_path, precision):
    body = "b (int64 i, bool go, float[1, 8, 64] v) => (bool go, float[1, 8, 64] n)"
    body += "{ p = MatMul (v, big) s = Add (p, x) n = Tanh (s) }"
    nodes = f"t = Constant <value = int64 {{12}}> () y = Loop (t, yes, x) <body = {body}>"
    model = parsed("float[1, 8, 64] y", nodes, inputs="float[1, 8, 64] x")
    weights = np.random.default_rng(0).normal(0, 0.08, (64, 64)).astype(np.float32)
    model.graph.initializer.append(onnx.numpy_helper.from_array(weights, "big"))
    options = {"ip": A080, "precision": precision, "strategy": "data_parallel"}
    summary = mapper.compile(model, output=tmp_path / "s", calibration=random_inputs(model, 1, 8), **options)
    assert summary["l3_bytes"]["weights"] < 2 * weights.size * (1 if precision == "int8" else 2)
    feeds = random_inputs(model)
    (actual,) = mapper.Runner(tmp_path / "s", own_device=True)([feeds["x"]])
    np.testing.assert_allclose(actual, run_onnxruntime(model, feeds)[0], atol=0.1)


def test_a_plan_from_when_loops_were_not_unrolled_still_compiles(tmp_path, monkeypatch):
    body = "b (int64 i, bool go, float[1, 3, 2] v) => (bool go, float[1, 3, 2] n) { p = MatMul (v, w) n = Tanh (p) }"
    model = parsed("float[] y", f"a = MatMul (x, w) r = Loop (three, yes, a) <body = {body}> y = MatMul (r, w)")
    options = {"ip": A080, "output": tmp_path / "s", "precision": "bf16", "strategy": "data_parallel"}
    with monkeypatch.context() as earlier:
        earlier.setattr(folding, "MAX_UNROLLED_NODES", 0)
        mapper.compile(model, save_plan=tmp_path / "plan.json", partition="npu", **options)
    with pytest.warns(MapperWarning, match="has no layer for"):
        assert mapper.compile(model, plan=tmp_path / "plan.json", **options)["npu_subgraphs"] == 2
