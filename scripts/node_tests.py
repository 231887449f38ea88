"""Runs ONNX's own node tests through mapper.compile and mapper.Runner, against onnxruntime.

    python scripts/node_tests.py [--precision int8] [--strategy NAME] [--only PATTERN] [--verbose]

Weights and shape arguments are fed as constants, as real models have them. It exits with 1 if a case gives a
wrong answer or a traceback. "rounded" counts the cases that use the NPU and match only once their inputs are
rounded to BF16, such as a Softmax of 10000 and 10001.
"""

import argparse
import re
import sys
import tempfile
import traceback
import warnings
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Final, Literal

import ml_dtypes
import numpy as np
import onnx
from numpy.typing import NDArray
from onnx.backend.test.case.node import collect_testcases

import mapper
from mapper.frontend.lowering.rule import RULES
from mapper.frontend.onnx.submodels import open_session

IP: Final = "VE2802_NPU_IP_O16_A080_M3"
TOLERANCES: Final = {"bf16": 0.03, "int8": 0.08}
"""The largest error on the NPU, as a share of the largest expected value."""
Array = NDArray[Any]
Verdict = Literal["npu", "cpu", "rounded", "refused", "wrong", "traceback"]
VERDICTS: Final[tuple[Verdict, ...]] = ("npu", "cpu", "rounded", "refused", "wrong", "traceback")
_WEIGHTS_FROM: Final = {
    "Gemm": 1,
    "PRelu": 1,
    "LayerNormalization": 1,
    "RMSNormalization": 1,
    "QLinearConv": 1,
    "QLinearMatMul": 1,
}


@dataclass(frozen=True, eq=False)
class Case:
    name: str
    model: onnx.ModelProto
    feeds: dict[str, Array]
    expected: list[Array]

    @property
    def is_float(self) -> bool:
        return all(array.dtype.kind == "f" for array in (*self.feeds.values(), self.expected[0]))


def _tests_the_npu(model: onnx.ModelProto) -> bool:
    """Whether it is a case of one operator, which has a rule."""
    kinds = {node.op_type for node in model.graph.node} - {"Constant"}
    return len(kinds) == 1 and kinds <= RULES.keys() | _WEIGHTS_FROM.keys()


def cases(*, only_of_the_npu: bool = False) -> Iterator[Case]:
    """Those with tensor inputs that onnxruntime passes."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        collected = collect_testcases(None)
    for test in collected:
        if test.model is None or not test.data_sets or (only_of_the_npu and not _tests_the_npu(test.model)):
            continue
        inputs, outputs = ([_as_array(each) for each in side] for side in test.data_sets[0])
        if not all(isinstance(each, np.ndarray) for each in inputs):
            continue
        model, feeds = _with_constants(test.model, inputs)
        try:
            expected = open_session(model).run(None, feeds)
        except Exception:  # onnxruntime's errors share no other base
            continue
        if all(_close(actual, wanted, 1e-2) for actual, wanted in zip(expected, outputs, strict=True)):
            yield Case(test.name, model, feeds, expected)


def _as_array(value: Any) -> Any:
    if isinstance(value, onnx.TensorProto):
        return onnx.numpy_helper.to_array(value)
    return np.asarray(value) if isinstance(value, np.generic) else value


def _with_constants(original: onnx.ModelProto, inputs: list[Array]) -> tuple[onnx.ModelProto, dict[str, Array]]:
    model = onnx.ModelProto()
    model.CopyFrom(original)
    model.ir_version = min(max(model.ir_version, 4), 10)
    kind = model.graph.node[-1].op_type if len(model.graph.node) == 1 else ""
    data_inputs = range(_WEIGHTS_FROM[kind]) if kind in _WEIGHTS_FROM else kind in RULES and RULES[kind].data_inputs
    positions = list(model.graph.node[-1].input)
    values = list(model.graph.input)
    feeds = {}
    for position, (value, array) in enumerate(zip(values, inputs, strict=False)):
        is_argument = position > 0 and array.dtype == np.int64 and array.ndim < 2
        if data_inputs and value.name in positions:
            is_argument = positions.index(value.name) not in data_inputs
        if is_argument:
            model.graph.initializer.append(onnx.numpy_helper.from_array(array, value.name))
            model.graph.input.remove(value)
        else:
            feeds[value.name] = array
    return model, feeds


def _close(actual: Any, expected: Any, tolerance: float) -> bool:
    if not isinstance(expected, np.ndarray) or not isinstance(actual, np.ndarray):
        return not isinstance(expected, np.ndarray)
    if actual.shape != expected.shape or expected.dtype.kind in "OUS":
        return actual.shape == expected.shape and bool((actual == expected).all())
    got, wanted = actual.astype(np.float64), expected.astype(np.float64)
    bound = tolerance * np.abs(wanted[np.isfinite(wanted)]).max(initial=0) + 1e-6
    if expected.dtype.kind in "iu" and tolerance > 1e-3:
        bound = max(bound, 1)
    return bool(np.isclose(got, wanted, rtol=0, atol=bound, equal_nan=True).all())


def run_case(case: Case, precision: str = "bf16", strategy: str = "tensor_parallel") -> tuple[Verdict, str]:
    """The verdict, and the reason for any but "npu"."""
    try:
        with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings():
            warnings.simplefilter("ignore")
            snapshot = Path(folder) / "snapshot"
            calibration = {"calibration": case.feeds} if precision == "int8" and case.feeds else {}
            summary = mapper.compile(
                case.model, ip=IP, output=snapshot, precision=precision, strategy=strategy, **calibration
            )
            outputs = mapper.Runner(snapshot, own_device=True)(list(case.feeds.values()))
    except mapper.MapperError as error:
        return "refused", str(error)
    except Exception:
        return "traceback", traceback.format_exc(limit=-3)
    on_npu = summary["npu_subgraphs"] > 0
    tolerance = TOLERANCES[precision] if on_npu else 1e-5
    fault = _difference(outputs, case.expected, tolerance)
    if fault and (not on_npu or _difference(outputs, _on_rounded_inputs(case), tolerance)):
        return "wrong", fault
    if fault:
        return "rounded", fault
    if on_npu and not summary["cpu_nodes"]:
        return "npu", ""
    return "cpu", next((node["reason"] for node in summary["cpu_nodes"]), "it folds to a constant")


def _difference(outputs: list[Array], expected: list[Array], tolerance: float) -> str | None:
    for index, (actual, wanted) in enumerate(zip(outputs, expected, strict=True)):
        right_type = actual.dtype == wanted.dtype or actual.dtype.kind in "OU"
        if not right_type or not _close(actual, wanted, tolerance):
            return f"output {index} starts {actual.ravel()[:6]}; onnxruntime's starts {wanted.ravel()[:6]}"
    return None


def _on_rounded_inputs(case: Case) -> list[Array]:
    """Where a result is very sensitive to its inputs, rounding them is no fault of the compiler."""
    feeds = {
        name: array.astype(ml_dtypes.bfloat16).astype(array.dtype) if array.dtype.kind == "f" else array
        for name, array in case.feeds.items()
    }
    return list(open_session(case.model).run(None, feeds))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--precision", choices=sorted(TOLERANCES), default="bf16")
    parser.add_argument("--strategy", default="tensor_parallel", help="the default is the quickest")
    parser.add_argument("--only", default="", metavar="PATTERN", help="a regular expression for the cases' names")
    parser.add_argument("--verbose", action="store_true", help="also say why cases were refused or ran on the CPU")
    arguments = parser.parse_args()
    everything: Counter[Verdict] = Counter()
    of_the_npu: Counter[Verdict] = Counter()
    for case in cases():
        if re.search(arguments.only, case.name):
            verdict, reason = run_case(case, arguments.precision, arguments.strategy)
            everything[verdict] += 1
            of_the_npu[verdict] += _tests_the_npu(case.model) and case.is_float
            if verdict in ("rounded", "wrong", "traceback") or (arguments.verbose and reason):
                print(f"{case.name}: {verdict}: {reason}", flush=True)
    for title, counts in (("All cases", everything), ("Float cases of the NPU's operators", of_the_npu)):
        listed = ", ".join(f"{counts[verdict]} {verdict}" for verdict in VERDICTS)
        print(f"{title}: {counts.total()} ({listed}); {counts['npu'] / max(counts.total(), 1):.1%} on the NPU")
    return 1 if everything["wrong"] or everything["traceback"] else 0


if __name__ == "__main__":
    sys.exit(main())
