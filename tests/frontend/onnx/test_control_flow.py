"""Functions, branches, loops and sequences."""

import numpy as np
import onnx.parser
import pytest

import mapper
from mapper.errors import MapperError
from mapper.frontend.onnx import folding
from tests.frontend.lowering.harness import check, cpu_reasons
from tests.onnx_builder import random_inputs, run_onnxruntime
from tests.small_models import A080

WEIGHTS = "float[2, 2] w = {1, -2, 3, 4}"


def parsed(text):
    return onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 21, "local": 1]> {text}')


@pytest.mark.parametrize("call", ["Inner", "Inner <slope = 0.3>", "Outer", "Outer <given = 0.3>", "Preset"])
def test_a_functions_attributes_have_their_defaults(call):
    header = '<domain: "local", opset_import: ["": 21, "local": 1]>'
    check(
        parsed(f"""
        g (float[1, 9] x) => (float[1, 9] y) {{ y = local.{call} (x) }}
        {header} Inner <slope: float = 0.7> (a) => (b) {{ t = LeakyRelu <alpha: float = @slope> (a) b = Neg (t) }}
        {header} Outer <given> (a) => (b) {{ t = local.Inner <slope: float = @given> (a) b = local.Inner (t) }}
        {header} Preset <own: float = 0.5> (a) => (b) {{ t = local.Outer <given: float = @own> (a) b = Neg (t) }}
        """)
    )


@pytest.mark.parametrize(
    ("turn", "on_cpu"),
    [
        ("again = Identity (go) next = Add (v, x)", {"Loop"}),
        ("again = Less (i, one) next = Add (v, x)", {"Loop"}),
        ("s = ReduceMax <keepdims = 0> (v) again = Greater (s, s) next = Add (v, x)", {"Loop", "each"}),
        ("again = Identity (go) next = Concat <axis = 0> (v, x)", {"Loop", "last", "each"}),
    ],
)
def test_what_follows_a_loop_is_on_the_npu_if_its_shape_cannot_change(monkeypatch, turn, on_cpu):
    monkeypatch.setattr(folding, "MAX_UNROLLED_NODES", 0)
    model = parsed(f"""
        g (float[1, 2] x) => (float[?, 2] y, float[?, 1, 2] z) <int64 n = {{3}}, int64 one = {{1}}, bool yes = {{1}},
            {WEIGHTS}> {{
            [Loop] end, all = Loop (n, yes, x) <body = b (int64 i, bool go, float[?, 2] v)
                => (bool again, float[?, 2] next, float[1, 2] seen) {{ {turn} seen = Neg (x) }}>
            [last] y = MatMul (end, w)
            [each] z = MatMul (all, w)
        }}""")
    assert set(cpu_reasons(check(model, on_npu=False))) == on_cpu


@pytest.mark.parametrize(
    ("taken", "other", "on_npu"),
    [
        ("a = Concat <axis = 0> (x, x)", "b = Concat <axis = 0> (x, x)", True),
        ("a = Expand (x, shape)", "b = Neg (w)", True),
        ("a = Concat <axis = 0> (x, x)", "b = Neg (x)", False),
        ("n = NonZero (x) a = Cast <to = 1> (n)", "m = NonZero (x) b = Cast <to = 1> (m)", False),
    ],
)
def test_the_shapes_that_an_ifs_branches_declare_are_not_believed(taken, other, on_npu):
    model = parsed(f"""
        g (float[1, 2] x, bool c) => (float[?, 2] y) <int64[2] shape = {{2, 2}}, {WEIGHTS}> {{
            r = If (c) <then_branch = t () => (float[1, 2] a) {{ {taken} }},
                else_branch = e () => (float[1, 2] b) {{ {other} }}>
            [after] y = MatMul (r, w)
        }}""")
    network = check(model, on_npu=False, feeds=random_inputs(model) | {"c": np.array(True)})
    assert ("after" not in cpu_reasons(network)) == on_npu


BY_RATE = f"""g (float[2, 2] x, int64[2] rate) => (float[2, 2] y) <int64 usual = {{16000}}, {WEIGHTS}> {{
    most = ReduceMax <keepdims = 0> (rate) c = Equal (most, usual)
    y = If (c) <then_branch = t () => (float[] a) {{ a = MatMul (x, w) }},
        else_branch = e () => (float[] b) {{ b = Neg (x) }}> }}"""


def test_an_input_with_a_fixed_value_chooses_its_branch_and_refuses_others(tmp_path, cli):
    model, x = parsed(BY_RATE), np.float32([[1, 2], [3, 4]])
    onnx.save(model, path := tmp_path / "rate.onnx")
    assert "--input-value" in cli("check", path).out
    summary = mapper.compile(model, ip=A080, output=tmp_path / "s", input_value=["rate=16000"], strategy="greedy")
    assert (summary["cpu_subgraphs"], summary["macs_npu"]) == (0, 4)
    with mapper.Runner(tmp_path / "s", own_device=True) as runner:
        np.testing.assert_array_equal(runner([x, np.array([16000, 16000])])[0], x @ [[1, -2], [3, 4]])
        with pytest.raises(MapperError, match="holds 8000, but --input-value fixed it at 16000"):
            runner([x, np.array([16000, 8000])])
    cli("verify", tmp_path / "s", "--model", path)
    with pytest.raises(MapperError, match="holds 1, but"):
        mapper.compile(model, input_value={"rate": 16000}, calibration={"x": x, "rate": np.ones(2, np.int64)})


@pytest.mark.parametrize(
    ("given", "message"),
    [("rat=1", "not an input"), ("x=1", "is float32"), ("rate=0.5", "whole number"), ("16000", "fixes no input")],
)
def test_a_value_that_fits_no_input_is_refused(given, message):
    with pytest.raises(MapperError, match=message):
        mapper.compile(parsed(BY_RATE), input_value=given)


OPAQUE = {
    "a sequence that can wait": (
        "e = SequenceEmpty () s = SequenceInsert (e, x) f = Floor (x) m = MatMul (f, w) t = SequenceInsert (s, m, at) "
        "y = ConcatFromSequence <axis = 0> (t)",
        1,
    ),
    "a sequence that is read on both sides": (
        "e = SequenceEmpty () s = SequenceInsert (e, x, at) f = ConcatFromSequence <axis = 0> (s) m = MatMul (f, w) "
        "t = SequenceInsert (s, m) y = ConcatFromSequence <axis = 0> (t)",
        0,
    ),
    "bfloat16": (
        "a = Cast <to = 16> (x) i = Identity (a) f = Cast <to = 1> (i) m = MatMul (f, w) b = Cast <to = 16> (m) "
        "c = Concat <axis = 0> (a, b) y = Cast <to = 1> (c)",
        0,
    ),
}


@pytest.mark.parametrize("name", OPAQUE)
def test_what_numpy_cannot_hold_stays_within_one_cpu_subgraph(tmp_path, name):
    nodes, npu_subgraphs = OPAQUE[name]
    model = parsed(f"g (float[1, 2] x) => (float[2, 2] y) <{WEIGHTS}, int64 at = {{0}}> {{ {nodes} }}")
    options = {"precision": "bf16", "strategy": "data_parallel", "partition": "npu"}
    summary = mapper.compile(model, ip=A080, output=tmp_path / "s", **options)
    assert summary["npu_subgraphs"] == npu_subgraphs
    feeds = random_inputs(model)
    (actual,) = mapper.Runner(tmp_path / "s", own_device=True)([feeds["x"]])
    np.testing.assert_allclose(actual, run_onnxruntime(model, feeds)[0], rtol=0.01)
