"""What a strategy is given: the problem, the user's settings, and the means to evaluate a Plan."""

import time
from typing import NamedTuple, Protocol

from mapper.errors import L2OverflowError, MapperError, PlacementError
from mapper.options import SearchSettings
from mapper.placement.cost.costed_plan import Shortages, cost_plan
from mapper.placement.cost.costs import Costs
from mapper.placement.cost.terms import Terms
from mapper.placement.plan import Plan, SplitSum, Units
from mapper.placement.problem import Problem
from mapper.placement.sketch import Sketch
from mapper.progress import Progress


class SearchPoint(NamedTuple):
    """The best estimate after `work` moves."""

    work: int
    cycles: float
    move: str


class Evaluation(NamedTuple):
    """What one process tells another of a Plan."""

    plan: Plan
    cycles: float
    code: bytes | None
    """Its program, which is far quicker to decode than to generate again."""


class Evaluator(Protocol):
    def __call__(self, plan: Plan) -> float: ...

    def export(self, plan: Plan) -> Evaluation: ...

    def adopt(self, evaluation: Evaluation) -> None: ...


class Context:
    def __init__(self, problem: Problem, settings: SearchSettings, evaluator: Evaluator, progress: Progress) -> None:
        self.problem, self.settings, self.evaluator, self.progress = problem, settings, evaluator, progress
        self.history: list[SearchPoint] = []
        self.interrupted = False
        self._moves = 0
        self._deadline_s = None if settings.time_limit_s is None else time.monotonic() + settings.time_limit_s
        self._costs: dict[tuple[Units, tuple[SplitSum, ...]], Costs] = {}
        self._terms: dict[Costs, Terms] = {}
        self._check_pins()

    @property
    def is_late(self) -> bool:
        return self.interrupted or (self._deadline_s is not None and time.monotonic() >= self._deadline_s)

    @property
    def seconds_left(self) -> float | None:
        return None if self._deadline_s is None else max(self._deadline_s - time.monotonic(), 0.0)

    @property
    def is_pinned(self) -> bool:
        return bool(self.settings.dp_size or self.settings.tp_size)

    def evaluate(self, plan: Plan) -> float:
        """A Plan's simulated cycles. It raises L2OverflowError if the Plan does not fit in L2."""
        return self.evaluator(plan)

    def note(self, cycles: float, move: str) -> None:
        """Counts one move, and adds it to the history if its estimate is the best so far."""
        self._moves += 1
        if not self.history or cycles < self.history[-1].cycles:
            self.history.append(SearchPoint(self._moves, cycles, move))

    def costs(self, units: Units, split_sums: tuple[SplitSum, ...] = ()) -> Costs:
        if (units, split_sums) not in self._costs:
            self._costs[units, split_sums] = Costs(self.problem.with_split_sums(split_sums), units)
        return self._costs[units, split_sums]

    def terms(self, costs: Costs) -> Terms:
        if costs not in self._terms:
            self._terms[costs] = Terms(costs)
        return self._terms[costs]

    def units(self, columns: int | None = None) -> Units:
        """One sample a unit, within the user's pins: `columns` each, or else all columns divided evenly."""
        target, settings = self.problem.target, self.settings
        if settings.tp_size:
            columns = settings.tp_size * self._amd_columns
        count = settings.dp_size or min(self.problem.samples, target.columns // min(columns or 1, target.columns))
        return Units(count, min(columns or target.columns, target.columns // count))

    def complete(self, sketch: Sketch, split_sums: tuple[SplitSum, ...] = ()) -> Plan:
        """A legal Plan: where the allocator finds no room, the layers there get as much less of L2 as was missing."""
        shortages: Shortages = {}
        costs = self.costs(sketch.units, split_sums)
        while True:
            plan = cost_plan(costs, sketch, shortages).plan
            try:
                self.evaluate(plan)
            except L2OverflowError as error:
                for name in error.layers:
                    if shortages.get(name, 0) > 2 * self.problem.target.device.l2_column_bytes:
                        raise PlacementError({name: "its buffers do not fit in a column's L2"}) from error
                    # A copy that the estimate did not foresee calls for tiles before it calls for spills.
                    is_first_copy = name not in shortages and costs.may_gather(name)
                    shortages[name] = 0 if is_first_copy else max(2 * shortages.get(name, 0), error.missing_bytes)
            else:
                return plan

    @property
    def _amd_columns(self) -> int:
        return min(self.problem.target.device.unit_columns, self.problem.target.columns)

    def _check_pins(self) -> None:
        target, dp_size, tp_size = self.problem.target, self.settings.dp_size, self.settings.tp_size
        needed = (dp_size or 1) * (tp_size * self._amd_columns if tp_size else 1)
        if needed > target.columns:
            pins = " with ".join(f"--{flag}-size {size}" for flag, size in (("dp", dp_size), ("tp", tp_size)) if size)
            raise MapperError(
                f"{pins} needs {needed} columns at least, but {target.ip} has {target.columns}. "
                "Lower it, or choose a larger IP."
            )
        if dp_size and dp_size > self.problem.samples:
            raise MapperError(
                f"--dp-size {dp_size} runs {dp_size} samples side by side, but the batch has {self.problem.samples}. "
                f"Add --batch {dp_size}, or lower --dp-size."
            )
