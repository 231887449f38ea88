#!/usr/bin/env python3
"""Compares the strategies over a folder of models: benchmark_placement.py MODELS [NAME ...]

Each model is placed on three cases by the search and by every baseline, the best of which also tries other prefetches.
The search's Plan is checked, and its emulated outputs are held against data_parallel's. NAME.calibration.npz, if it is
there, only gives the input shapes. Each other mode holds the search against something else.
"""

import argparse
import contextlib
import gc
import math
import os
import statistics
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from unittest import mock

import numpy as np

from mapper.compiler.backend import PlanEvaluator
from mapper.compiler.pipeline import load, prepare
from mapper.errors import MapperError
from mapper.ir.graph import Graph
from mapper.machine.checker import check
from mapper.machine.emulator import emulate
from mapper.options import Options
from mapper.placement import Context, Plan, SearchSettings
from mapper.placement.candidates import DEEP_PREFETCH, Candidates, with_prefetch
from mapper.placement.cost import tilings
from mapper.placement.cost.bound import lower_bound_cycles
from mapper.placement.cost.costed_plan import cost_plan
from mapper.placement.problem import Problem
from mapper.placement.prologues import graph_to_place
from mapper.placement.registry import load_strategy
from mapper.placement.search import improve, offers, starts
from mapper.placement.sketch import sketch_of
from mapper.placement.strategies import pipeline
from mapper.progress import Progress
from mapper.target import resolve_target
from mapper.target.arithmetic import encode
from snapshot_format.numbers import padded_channels

A304, A080 = "VE2802_NPU_IP_O00_A304_M3", "VE2802_NPU_IP_O16_A080_M3"
CASES = {"A304 x1": (A304, False), "A304 native": (A304, True), "A080 x1": (A080, False)}
BASELINES = ("data_parallel", "tensor_parallel", "greedy", "pipeline")
SEARCH, BOUND, PREFETCHED = "local_search", "bound", "other prefetch"
OTHER_PREFETCHES = (4, 64)
FAR_BEHIND, CLOSE = 1.3, 1.1
"""A pipeline whose estimate is so far behind is not simulated. A baseline this close tries the other prefetches."""
SEEDS = 5
MOVES_OF = {
    "CP-SAT's splits and homes": {"splits", "homes"},
    "CP-SAT's schedules": {"schedule"},
    "aligning": {"align"},
    "chains and pipelines": {"chains", "pipelines", "stages", "unchain", "borders"},
    "any move": {move.name for move in improve.MOVES},
}
FREEDOMS = ("paths", "fewer columns", "split sums", "stationary weights", "branches", *MOVES_OF, "other prefetches")


@dataclass
class Row:
    model: str
    case: str
    ms: dict[str, float] = field(default_factory=dict)
    cpu_s: dict[str, float] = field(default_factory=dict)
    estimate_error: float = 0.0
    is_exact: bool = True


class Bench:
    """One subgraph in one case."""

    def __init__(self, problem: Problem, row: Row) -> None:
        self.problem, self.row = problem, row
        self.evaluate = PlanEvaluator(problem, ["NHWC8"] * len(problem.graph.outputs))

    def context(self, seed: int = 0) -> Context:
        return Context(self.problem, SearchSettings(seed=seed), self.evaluate, Progress())

    def place(self, strategy: str, key: str = "", seed: int = 0) -> Plan:
        key, started_s = key or strategy, sum(os.times()[:4])
        plan = load_strategy(strategy)(self.context(seed))
        self.row.cpu_s[key] = self.row.cpu_s.get(key, 0.0) + sum(os.times()[:4]) - started_s
        self.add(key, self.evaluate(plan))
        return plan

    def add(self, key: str, cycles: float) -> None:
        self.row.ms[key] = self.row.ms.get(key, 0.0) + self.problem.target.milliseconds(cycles)

    def outputs(self, plan: Plan) -> list[list[bytes]]:
        """Of the batch's first sample."""
        (code, _), problem = self.evaluate.build(plan), self.problem
        if faults := check(code.program, problem.target):
            raise SystemExit(f"the checker refuses a Plan: {faults[0]}")
        generator, tensors = np.random.default_rng(0), [problem.graph.tensors[name] for name in problem.graph.inputs]
        inputs = [
            encode(generator.standard_normal((*each.shape[:2], padded_channels(each.shape[2]))), each.type).tobytes()
            for each in tensors
        ]
        weights = code.weights.pack(problem.with_split_sums(plan.split_sums).graph)
        return emulate(code.program, weights, problem.target, [inputs])


def load_graphs(path: Path) -> list[Graph]:
    data = path.with_suffix(".calibration.npz")
    model = load(path, Options(calibration=data if data.exists() else None), Progress())
    network = prepare(model, Options(precision="int8"), resolve_target(A304), Progress()).quantized.network
    return [graph_to_place(subgraph.graph, resolve_target(A304).device) for subgraph in network.npu_subgraphs]


def measure(how: Callable[[Bench], None], cases: Sequence[str], path: Path) -> list[Row]:
    graphs, rows = load_graphs(path), []
    for case in cases:
        ip, is_native = CASES[case]
        target, row = resolve_target(ip), Row(path.stem, case)
        for graph in graphs:
            gc.disable()  # As a compile does.
            how(Bench(Problem(graph, target, target.native_batch if is_native else 1), row))
            gc.enable()
        print(row, file=sys.stderr, flush=True)
        rows.append(row)
    return rows


def measure_strategies(bench: Bench, *, checks: bool = True) -> None:
    found, context = bench.place(SEARCH), bench.context()
    outputs = checks and bench.outputs(found)
    estimate = cost_plan(context.costs(found.units, found.split_sums), sketch_of(found)).cycles
    bench.row.estimate_error = estimate / bench.evaluate(found) - 1
    plans = {name: bench.place(name) for name in BASELINES[:-1]}
    piped = replace(pipeline.sketch(context), prefetch=DEEP_PREFETCH)
    if cost_plan(context.costs(piped.units), piped).cycles < FAR_BEHIND * min(map(bench.evaluate, plans.values())):
        plans["pipeline"] = bench.place("pipeline")
    else:
        bench.add("pipeline", math.inf)
    bench.row.is_exact &= not checks or outputs == bench.outputs(plans["data_parallel"])
    best = min(plans.values(), key=bench.evaluate)
    cycles = [bench.evaluate(best)]
    for blocks in OTHER_PREFETCHES if cycles[0] < CLOSE * bench.evaluate(found) else ():
        with contextlib.suppress(MapperError):
            cycles.append(bench.evaluate(with_even_prefetch(best, blocks)))
    bench.add(PREFETCHED, min(cycles))
    bench.add(BOUND, lower_bound_cycles(bench.problem))


def with_even_prefetch(plan: Plan, blocks: int) -> Plan:
    return with_prefetch(plan, lambda _: blocks)


def measure_annealing(bench: Bench) -> None:
    """Each starts with nothing simulated. Annealing goes second, and so finds some costs already known."""
    for strategy in (SEARCH, "annealing"):
        Bench(bench.problem, bench.row).place(strategy)


def measure_seeds(bench: Bench) -> None:
    for seed in range(SEEDS):
        bench.place(SEARCH, f"seed {seed}", seed)


def measure_throughput(bench: Bench) -> None:
    bench.place(SEARCH)
    Bench(replace(bench.problem, keeps_weights=True), bench.row).place(SEARCH, "throughput")


def measure_freedoms(bench: Bench) -> None:
    for freedom in (SEARCH, *FREEDOMS):
        with without(freedom):
            bench.place(SEARCH, freedom)


@contextlib.contextmanager
def without(freedom: str) -> Iterator[None]:
    plain_splits, orders = offers.plain_splits, tilings.ColumnShare.orders
    moves = tuple(move for move in improve.MOVES if move.name not in MOVES_OF.get(freedom, ()))
    patches: dict[str, tuple[object, str, object]] = {
        "paths": (starts, "best_path", lambda *_: {}),
        "fewer columns": (
            offers,
            "plain_splits",
            lambda finest, columns, _: (each for each in plain_splits(finest, columns, ()) if 2 * each.count > columns),
        ),
        "branches": (starts, "_branched_out", lambda _, state: state),
        "other prefetches": (Candidates, "try_prefetches", lambda *_: None),
        "split sums": (starts, "promising_sums", lambda *_: ()),
        "stationary weights": (
            tilings.ColumnShare,
            "orders",
            lambda *arguments: [each for each in orders(*arguments) if not each.stationary],
        ),
    }
    with (
        mock.patch.object(*patches.get(freedom, (improve, "MOVES", moves))),
        mock.patch.object(starts, "AGAINST_SPILLS", [move for move in improve.AGAINST_SPILLS if move in moves]),
    ):
        yield


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    for cells in (header, ["---"] * len(header), *rows):
        print("|", " | ".join(f"{cell:.3f}" if isinstance(cell, float) else str(cell) for cell in cells), "|")
    print()


Ratios = dict[str, Callable[[Row], float]]


def report(rows: Sequence[Row], ratios: Ratios) -> None:
    keys, cases = list(rows[0].ms), list(dict.fromkeys(row.case for row in rows))
    table(("Model", "Case", *keys), ((row.model, row.case, *map(row.ms.get, keys)) for row in rows))
    groups = [*([row for row in rows if row.case == case] for case in cases), rows]
    table(
        ("Geometric mean", *cases, "All", "Least", "Most"),
        (
            (name, *(statistics.geometric_mean(map(ratio, group)) for group in groups), *span(map(ratio, rows)))
            for name, ratio in ratios.items()
        ),
    )


def span(values: Iterable[float]) -> tuple[float, float]:
    ordered = sorted(values)
    return ordered[0], ordered[-1]


def over_search(keys: Sequence[str], row: Row) -> float:
    return min(row.ms[key] for key in keys) / row.ms[SEARCH]


STRATEGY_RATIOS: Ratios = {
    "Gain over the best baseline": partial(over_search, BASELINES),
    "The same, with any prefetch": partial(over_search, (*BASELINES, PREFETCHED)),
    "Gain over `data_parallel`": partial(over_search, ("data_parallel",)),
    "Distance to the lower bound": lambda row: row.ms[SEARCH] / row.ms[BOUND],
    "The search's estimate over its simulated time": lambda row: 1 + row.estimate_error,
    "That error, either way": lambda row: 1 + abs(row.estimate_error),
}
MODES: dict[str, tuple[Callable[[Bench], None], Ratios]] = {
    "strategies": (measure_strategies, STRATEGY_RATIOS),
    "unchecked": (partial(measure_strategies, checks=False), STRATEGY_RATIOS),
    "annealing": (
        measure_annealing,
        {
            "Gain over `annealing`": partial(over_search, ("annealing",)),
            "Its CPU time over the search's": lambda row: row.cpu_s["annealing"] / row.cpu_s[SEARCH],
        },
    ),
    "seeds": (measure_seeds, {"The worst seed over the best": lambda row: max(row.ms.values()) / min(row.ms.values())}),
    "throughput": (measure_throughput, {"Gain of resident weights": lambda row: 1 / over_search(("throughput",), row)}),
    "freedoms": (measure_freedoms, {f"Slowdown without {each}": partial(over_search, (each,)) for each in FREEDOMS}),
}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("models", type=Path)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--mode", choices=list(MODES), default="strategies")
    parser.add_argument("--cases", nargs="+", choices=list(CASES), default=list(CASES))
    parser.add_argument("--jobs", type=int, default=1)
    arguments = parser.parse_intermixed_args()
    paths = [arguments.models / f"{name}.onnx" for name in arguments.names] or sorted(arguments.models.glob("*.onnx"))
    how, ratios = MODES[arguments.mode]
    with ProcessPoolExecutor(arguments.jobs, max_tasks_per_child=1) as pool:
        rows = [row for rows in pool.map(partial(measure, how, arguments.cases), paths) for row in rows]
    report(rows, ratios)
    for row in rows:
        if not row.is_exact:
            print(f"{row.model} on {row.case}: the search's outputs differ from data_parallel's.")
    return 0 if all(row.is_exact for row in rows) else 1


if __name__ == "__main__":
    sys.exit(main())
