#!/usr/bin/env python3
"""Compares the strategies over a folder of models: benchmark_placement.py MODELS [NAME ...]

Each model is placed on three cases by every strategy. The search's Plan is checked, and its
emulated outputs are held against data_parallel's. NAME.calibration.npz, if it is there, only
gives the input shapes. --freedoms instead runs the search without each of its freedoms in turn,
and --exact holds it against `exact` on eight layers from the middle of each model.
"""

import argparse
import contextlib
import gc
import statistics
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from unittest import mock

import numpy as np

from mapper.compiler.backend import PlanEvaluator
from mapper.compiler.pipeline import load, prepare
from mapper.ir.graph import Graph
from mapper.ir.passes.views import resolve_views
from mapper.machine.checker import check
from mapper.machine.emulator import emulate
from mapper.options import Options
from mapper.placement import Context, Plan, SearchSettings, splits
from mapper.placement.cost.bound import lower_bound_cycles
from mapper.placement.cost.costed_plan import cost_plan
from mapper.placement.problem import Problem
from mapper.placement.registry import load_strategy
from mapper.placement.search import improve, starts
from mapper.placement.sketch import sketch_of
from mapper.placement.strategies import data_parallel, greedy, local_search, pipeline
from mapper.progress import Progress
from mapper.target import resolve_target
from mapper.target.arithmetic import encode
from snapshot_format.numbers import padded_channels

A304, A080 = "VE2802_NPU_IP_O00_A304_M3", "VE2802_NPU_IP_O16_A080_M3"
CASES = {"A304 x1": (A304, False), "A304 native": (A304, True), "A080 x1": (A080, False)}
BASELINES = ("data_parallel", "tensor_parallel", "pipeline", "greedy")
SEARCH, BOUND = "local_search", "bound"
EXACT_LAYERS = 8
FREEDOMS = ("mixed splits", "prefetch", "branches", "chains", "pipelines", "homes and order", "any move")
MOVES_OF = {
    "branches": {"branches"},
    "chains": {"chains"},
    "pipelines": {"pipelines", "stages"},
    "homes and order": {"homes", "order"},
}


@dataclass
class Row:
    model: str
    case: str
    ms: dict[str, float] = field(default_factory=dict)
    estimate_errors: list[float] = field(default_factory=list)
    search_s: float = 0.0
    is_exact: bool = True

    def add(self, key: str, ms: float) -> None:
        self.ms[key] = self.ms.get(key, 0.0) + ms


def load_graphs(path: Path) -> list[Graph]:
    data = path.with_suffix(".calibration.npz")
    model = load(path, Options(calibration=data if data.exists() else None), Progress())
    network = prepare(model, Options(precision="int8"), resolve_target(A304), Progress()).quantized.network
    return [resolve_views(subgraph.graph) for subgraph in network.npu_subgraphs]


def measure(how: Callable[[Problem, Row], None], cases: Sequence[str], path: Path) -> list[Row]:
    graphs, rows = load_graphs(path), []
    for case in cases:
        ip, is_native = CASES[case]
        target, row = resolve_target(ip), Row(path.stem, case)
        for graph in graphs:
            problem = Problem(graph, target, target.native_batch if is_native else 1)
            gc.disable()  # As a compile does.
            how(problem, row)
            gc.enable()
        print(row, file=sys.stderr, flush=True)
        rows.append(row)
    return rows


def measure_strategies(problem: Problem, row: Row) -> None:
    evaluate = evaluator_of(problem)
    milliseconds = problem.target.milliseconds
    started_s = time.process_time()
    plans = {SEARCH: place(SEARCH, problem, evaluate)}
    row.search_s += time.process_time() - started_s
    found = outputs(problem, evaluate, plans[SEARCH])
    plans |= {name: place(name, problem, evaluate) for name in BASELINES}
    row.is_exact &= found == outputs(problem, evaluate, plans["data_parallel"])
    for name, plan in plans.items():
        row.add(name, milliseconds(evaluate(plan)))
        estimate = cost_plan(context_of(problem, evaluate).costs(plan.units), sketch_of(plan)).cycles
        row.estimate_errors.append(abs(estimate / evaluate(plan) - 1))
    row.add(BOUND, milliseconds(lower_bound_cycles(problem)))


def measure_freedoms(problem: Problem, row: Row) -> None:
    evaluate = evaluator_of(problem)
    for freedom in (SEARCH, *FREEDOMS):
        with without(freedom):
            row.add(freedom, problem.target.milliseconds(evaluate(place(SEARCH, problem, evaluate))))


def measure_exact(whole: Problem, row: Row) -> None:
    graph = whole.graph
    layers = graph.layers[max(len(graph.layers) - EXACT_LAYERS, 0) // 2 :][:EXACT_LAYERS]
    made = [layer.output for layer in layers]
    read = dict.fromkeys(name for layer in layers for name in graph.sources(layer))
    inputs = tuple(name for name in read if name not in made and graph.tensors[name].data is None)
    outputs = tuple(name for name in made if name not in read)
    problem = replace(whole, graph=replace(graph, layers=layers, inputs=inputs, outputs=outputs))
    evaluate = evaluator_of(problem)
    for name in (SEARCH, "exact"):
        row.add(name, problem.target.milliseconds(evaluate(place(name, problem, evaluate))))


@contextlib.contextmanager
def without(freedom: str) -> Iterator[None]:
    all_splits, greedy_sketch = splits.all_splits, greedy.sketch
    moves = tuple(move for move in improve.MOVES if move.name not in MOVES_OF.get(freedom, ()))
    with contextlib.ExitStack() as stack:

        def patch(owner: object, name: str, value: object) -> None:
            stack.enter_context(mock.patch.object(owner, name, value))

        patch(improve, "MOVES", moves)
        if freedom == "mixed splits":
            patch(
                splits,
                "all_splits",
                lambda *arguments: (
                    grid for grid in all_splits(*arguments) if grid.count // grid.samples in (grid.rows, grid.channels)
                ),
            )
        elif freedom == "any move":
            patch(improve.NeighbourhoodSearch, "run", lambda *_: None)
        elif freedom == "prefetch":
            patch(starts, "DEEP_PREFETCH", 1)
            patch(local_search, "_PREFETCHES", ())
        elif freedom == "branches":
            patch(greedy, "sketch", lambda *arguments, **_: greedy_sketch(*arguments, in_turn=True))
        elif freedom == "pipelines":
            patch(pipeline, "sketch", lambda context, *_: data_parallel.sketch(context))
        splits.good_splits.cache_clear()
        yield
    splits.good_splits.cache_clear()


def evaluator_of(problem: Problem) -> PlanEvaluator:
    return PlanEvaluator(problem, ["NHWC8"] * len(problem.graph.outputs))


def context_of(problem: Problem, evaluate: PlanEvaluator) -> Context:
    return Context(problem, SearchSettings(), evaluate, Progress())


def place(strategy: str, problem: Problem, evaluate: PlanEvaluator) -> Plan:
    return load_strategy(strategy)(context_of(problem, evaluate))


def outputs(problem: Problem, evaluate: PlanEvaluator, plan: Plan) -> list[list[bytes]]:
    """Of the batch's first sample."""
    code, _ = evaluate.build(plan)
    if faults := check(code.program, problem.target):
        raise SystemExit(f"the checker refuses a Plan: {faults[0]}")
    generator, tensors = np.random.default_rng(0), [problem.graph.tensors[name] for name in problem.graph.inputs]
    inputs = [
        encode(generator.standard_normal((*each.shape[:2], padded_channels(each.shape[2]))), each.type).tobytes()
        for each in tensors
    ]
    return emulate(code.program, code.weights.pack(problem.graph), problem.target, [inputs])


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    for cells in (header, ["---"] * len(header), *rows):
        print("|", " | ".join(f"{cell:.3f}" if isinstance(cell, float) else str(cell) for cell in cells), "|")
    print()


def cases_of(rows: Sequence[Row]) -> list[str]:
    return list(dict.fromkeys(row.case for row in rows))


def by_case(rows: Sequence[Row], ratio: Callable[[dict[str, float]], float]) -> list[str]:
    groups = [[row for row in rows if row.case == case] for case in cases_of(rows)]
    return [f"{statistics.geometric_mean(ratio(row.ms) for row in group):.2f}x" for group in (*groups, rows)]


def report_strategies(rows: Sequence[Row]) -> None:
    keys = (*BASELINES, SEARCH, BOUND)
    table(
        ("Model", "Case", *keys, "Search, CPU s"),
        ((row.model, row.case, *(row.ms[key] for key in keys), f"{row.search_s:.0f}") for row in rows),
    )
    ratios: dict[str, Callable[[dict[str, float]], float]] = {
        "Gain over the better of `data_parallel` and `tensor_parallel`": lambda ms: (
            min(ms["data_parallel"], ms["tensor_parallel"]) / ms[SEARCH]
        ),
        "Gain over `greedy`": lambda ms: ms["greedy"] / ms[SEARCH],
        "Gain over `pipeline`": lambda ms: ms["pipeline"] / ms[SEARCH],
        "Distance to the lower bound": lambda ms: ms[SEARCH] / ms[BOUND],
    }
    table(("Geometric mean", *cases_of(rows), "All"), ((name, *by_case(rows, ratio)) for name, ratio in ratios.items()))
    slower = [f"{row.model} {row.case}" for row in rows if row.ms[SEARCH] > min(row.ms[name] for name in BASELINES)]
    print("Cases in which the search is slower than another strategy:", ", ".join(slower) or "none")
    print(
        "Cases whose outputs differ from data_parallel's:",
        ", ".join(row.model for row in rows if not row.is_exact) or "none",
    )
    print(
        f"Median error of the estimate: {statistics.median(each for row in rows for each in row.estimate_errors):.1%}"
    )


def report_freedoms(rows: Sequence[Row]) -> None:
    table(
        ("Slowdown without", *cases_of(rows), "All"),
        ((name, *by_case(rows, partial(lambda key, ms: ms[key] / ms[SEARCH], name))) for name in FREEDOMS),
    )


def report_exact(rows: Sequence[Row]) -> None:
    table(
        ("Geometric mean", *cases_of(rows), "All"),
        [("The search's time over `exact`'s", *by_case(rows, lambda ms: ms[SEARCH] / ms["exact"]))],
    )
    ratios = sorted(row.ms[SEARCH] / row.ms["exact"] for row in rows)
    close = sum(ratio <= 1.02 for ratio in ratios)
    print(f"Within 2% in {close} of {len(rows)} cases; from {ratios[0]:.3f} to {ratios[-1]:.3f}")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("models", type=Path)
    parser.add_argument("names", nargs="*")
    mode = parser.add_mutually_exclusive_group()
    mode.add_argument("--freedoms", dest="mode", action="store_const", const=(measure_freedoms, report_freedoms))
    mode.add_argument("--exact", dest="mode", action="store_const", const=(measure_exact, report_exact))
    parser.add_argument("--cases", nargs="+", choices=list(CASES), default=list(CASES))
    parser.add_argument("--jobs", type=int, default=1)
    arguments = parser.parse_intermixed_args()
    paths = [arguments.models / f"{name}.onnx" for name in arguments.names] or sorted(arguments.models.glob("*.onnx"))
    how, report = arguments.mode or (measure_strategies, report_strategies)
    with ProcessPoolExecutor(arguments.jobs, max_tasks_per_child=1) as pool:
        rows = [row for rows in pool.map(partial(measure, how, arguments.cases), paths) for row in rows]
    report(rows)
    return 0 if all(row.is_exact for row in rows) else 1


if __name__ == "__main__":
    sys.exit(main())
