#!/usr/bin/env python3
"""Fits the simulator's three constants to board timings: fit_timing.py MODELS [--timings CSV] [--write]

MODELS is a folder with NAME.onnx for each model that the CSV names. Of the constants that bring
every `fit` row within the tolerance, it takes those nearest the `tie-breaker` rows.
"""

import argparse
import functools
import gc
import itertools
import statistics
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import astuple, replace

import mapper.target
from mapper.compiler import pipeline
from mapper.compiler.backend import map_subgraph
from mapper.errors import MapperError
from mapper.ir.graph import Graph
from mapper.machine.simulator import simulate
from mapper.options import Options
from mapper.placement import SearchSettings
from mapper.progress import Progress
from mapper.target import resolve_target
from mapper.target.board_timings import BoardTiming, read_board_timings
from snapshot_format.program import Program
from snapshot_format.target import Fit, Target

DATA = Path(mapper.target.__file__).parent / "data"
KERNEL_EFFICIENCIES = [percent / 100 for percent in range(40, 101, 5)]
DDR_EFFICIENCIES = [0.6, 0.7, 0.8, 0.9]
OVERHEADS_CYCLES = range(0, 16_001, 250)
PROBED_OVERHEADS_CYCLES = (0, 8_000, 16_000)
"""Time is close to linear in the overhead, so these are simulated and the rest interpolated."""
EXACT_TRIALS = 8


@dataclass(frozen=True)
class Candidate:
    fit: Fit
    errors: tuple[float, ...]

    @property
    def worst_error(self) -> float:
        return max(map(abs, self.errors))

    @property
    def mean_square_error(self) -> float:
        return statistics.fmean(error**2 for error in self.errors)


class Bench:
    """Predicts board timings under any constants."""

    def __init__(self, models: Path) -> None:
        self._models = models
        self._graphs = functools.cache(self._load)
        self._programs = functools.cache(self.place)
        self.probe_ms = functools.cache(self._probe)

    def place(self, row: BoardTiming, fit: Fit | None = None) -> list[Program]:
        target, settings = target_with(row, fit), SearchSettings(strategy=row.strategy)
        return [
            map_subgraph(graph, target, row.batch, settings, output_formats=["NHWC8"] * len(graph.outputs)).program
            for graph in self._graphs(row.model, row.ip)
        ]

    def exact_ms(self, row: BoardTiming, fit: Fit) -> float:
        """Placed and simulated under `fit`, as a compile would."""
        return milliseconds(self.place(row, fit), target_with(row, fit))

    def error(self, row: BoardTiming, fit: Fit) -> float:
        low, high = next(
            pair for pair in itertools.pairwise(PROBED_OVERHEADS_CYCLES) if fit.layer_overhead_cycles <= pair[1]
        )
        at_low, at_high = (self.probe_ms(row, replace(fit, layer_overhead_cycles=each)) for each in (low, high))
        return (at_low + (at_high - at_low) * (fit.layer_overhead_cycles - low) / (high - low)) / row.ms - 1

    def _probe(self, row: BoardTiming, fit: Fit) -> float:
        """With the Plan that the present constants give."""
        return milliseconds(self._programs(row), target_with(row, fit))

    def _load(self, name: str, ip: str) -> list[Graph]:
        model = pipeline.load(self._models / f"{name}.onnx", Options(), Progress())
        network = pipeline.prepare(model, Options(precision="int8"), resolve_target(ip), Progress()).quantized.network
        return [subgraph.graph for subgraph in network.npu_subgraphs]


def target_with(row: BoardTiming, fit: Fit | None) -> Target:
    target = resolve_target(row.ip)
    return replace(target, device=replace(target.device, fit=fit)) if fit else target


def milliseconds(programs: Sequence[Program], target: Target) -> float:
    return target.milliseconds(sum(simulate(program, target).cycles for program in programs))


def best_fits(bench: Bench, rows: Sequence[BoardTiming], tolerance: float) -> list[Candidate]:
    """For each pair of efficiencies, the overhead that fits best, if it is within the tolerance."""
    found = []
    for kernel, ddr in itertools.product(KERNEL_EFFICIENCIES, DDR_EFFICIENCIES):
        fits = (Fit(kernel, overhead, ddr) for overhead in OVERHEADS_CYCLES)
        candidates = (Candidate(fit, tuple(bench.error(row, fit) for row in rows)) for fit in fits)
        best = min(candidates, key=lambda each: each.mean_square_error)
        if best.worst_error <= tolerance:
            found.append(best)
    return found


def break_tie(bench: Bench, candidates: Sequence[Candidate], rows: Sequence[BoardTiming]) -> Candidate:
    """The nearest few are placed anew under their own constants, which moves a time by a percent or two."""
    if not rows:
        return min(candidates, key=lambda each: each.mean_square_error)
    near = sorted(candidates, key=lambda each: max(abs(bench.probe_ms(row, each.fit) / row.ms - 1) for row in rows))
    nearest = near[:EXACT_TRIALS]
    return min(nearest, key=lambda each: max(abs(bench.exact_ms(row, each.fit) / row.ms - 1) for row in rows))


def print_row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|")


def print_header(*cells: str) -> None:
    print()
    print_row(*cells)
    print_row(*["---"] * len(cells))


def report(bench: Bench, rows: Sequence[BoardTiming], candidates: Sequence[Candidate], chosen: Fit) -> None:
    breakers = [row for row in rows if row.use == "tie-breaker"]
    print_header(*Fit.__struct_fields__, "Worst row", "Tie-breakers")
    for each in candidates:
        misses = ", ".join(f"{bench.probe_ms(row, each.fit) / row.ms - 1:+.1%}" for row in breakers)
        print_row(*astuple(each.fit), f"{each.worst_error:.1%}", misses)
    print(f"\nChosen: {chosen}")
    print_header("Model", "IP", "Batch", "Strategy", "Board, ms", "Simulated, ms", "Error")
    for row in rows:
        ms = bench.exact_ms(row, chosen)
        print_row(row.model, row.ip, row.batch, row.strategy, f"{row.ms:.2f}", f"{ms:.2f}", f"{ms / row.ms - 1:+.1%}")


def report_ranges(bench: Bench, rows: Sequence[BoardTiming], candidates: Sequence[Candidate], chosen: Fit) -> None:
    """The search's result under the fits with the least and the most overhead."""
    by_overhead = sorted((each.fit for each in candidates), key=lambda fit: fit.layer_overhead_cycles)
    fits = (by_overhead[0], chosen, by_overhead[-1])
    print_header("Model", "Batch", *(f"local_search under {astuple(fit)}, ms" for fit in fits))
    for row in rows:
        searched = replace(row, strategy="local_search")
        print_row(row.model, row.batch, *(f"{bench.exact_ms(searched, fit):.2f}" for fit in fits))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("models", type=Path)
    parser.add_argument("--timings", type=Path, default=DATA / "board_timings.csv")
    parser.add_argument("--tolerance", type=float, default=0.1, help="the largest error of a fit row (default 0.1)")
    parser.add_argument("--ranges", action="store_true", help="also search under the extreme fits")
    parser.add_argument("--write", action="store_true", help=f"write the constants to {DATA.name}/fit.toml")
    arguments = parser.parse_args()
    gc.disable()  # The simulator makes millions of objects and no cycles.
    rows, bench = read_board_timings(arguments.timings), Bench(arguments.models)
    candidates = best_fits(bench, [row for row in rows if row.use == "fit"], arguments.tolerance)
    if not candidates:
        print(f"No constants bring every row within {arguments.tolerance:.0%}. Raise --tolerance.", file=sys.stderr)
        return 1
    fit = break_tie(bench, candidates, [row for row in rows if row.use == "tie-breaker"]).fit
    report(bench, rows, candidates, fit)
    if arguments.ranges:
        report_ranges(bench, rows, candidates, fit)
    if arguments.write:
        lines = (f"{name} = {getattr(fit, name)}\n" for name in Fit.__struct_fields__)
        header = "# Fitted to board_timings.csv by scripts/fit_timing.py. Every built-in device uses them.\n"
        (DATA / "fit.toml").write_text(header + "".join(lines))
    return 0


if __name__ == "__main__":
    try:
        sys.exit(main())
    except MapperError as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2)
