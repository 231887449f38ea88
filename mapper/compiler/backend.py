"""From one quantized subgraph to its program: placement, steered by codegen and the simulator."""

import pickle
from collections.abc import Sequence
from dataclasses import replace

import msgspec

from mapper.codegen.generate import Code, generate
from mapper.errors import L2OverflowError, MapperError
from mapper.ir.graph import Graph
from mapper.machine.simulator import simulate
from mapper.machine.timeline import Timeline
from mapper.placement import Context, Plan, SearchSettings
from mapper.placement.context import Evaluation
from mapper.placement.cost.bound import lower_bound_cycles
from mapper.placement.placeable import require_placeable
from mapper.placement.problem import Problem
from mapper.placement.prologues import graph_to_place
from mapper.placement.registry import load_strategy
from mapper.placement.validate import validate_plan
from mapper.progress import Progress
from mapper.report.compiled import MappedSubgraph
from snapshot_format.layout import NativeFormat
from snapshot_format.program import Program
from snapshot_format.target import Target


class PlanEvaluator:
    """Generates and simulates each Plan once, and keeps the programs of the last and the best."""

    def __init__(self, problem: Problem, output_formats: Sequence[NativeFormat]) -> None:
        self._problem, self._formats = problem, output_formats
        self._cycles: dict[Plan, float] = {}
        self._overflows: dict[Plan, tuple[tuple[str, ...], int]] = {}
        self._kept: dict[Plan, tuple[Code, Timeline]] = {}
        self._adopted: Evaluation | None = None

    def __call__(self, plan: Plan) -> float:
        if plan not in self._cycles:
            self.build(plan)
        return self._cycles[plan]

    def export(self, plan: Plan) -> Evaluation:
        """With its code, if it is the fastest so far."""
        cycles = self(plan)
        if plan not in self._kept or cycles > min(self._cycles.values()):
            return Evaluation(plan, cycles, None)
        code, _ = self._kept[plan]
        return Evaluation(plan, cycles, pickle.dumps((msgspec.msgpack.encode(code.program), code.weights)))

    def adopt(self, evaluation: Evaluation) -> None:
        self._cycles[evaluation.plan] = evaluation.cycles
        if evaluation.code and evaluation.cycles <= min(self._cycles.values()):
            self._adopted = evaluation

    def build(self, plan: Plan) -> tuple[Code, Timeline]:
        if plan in self._overflows:
            raise L2OverflowError(*self._overflows[plan])
        if plan not in self._kept:
            code = self._code(plan)
            timeline = simulate(code.program, self._problem.target)
            self._cycles[plan] = timeline.cycles
            best = sorted(self._kept, key=self._cycles.__getitem__)[:1]
            self._kept = {each: self._kept[each] for each in best} | {plan: (code, timeline)}
        return self._kept[plan]

    def _code(self, plan: Plan) -> Code:
        if self._adopted and self._adopted.code and self._adopted.plan == plan:
            program, weights = pickle.loads(self._adopted.code)
            return Code(msgspec.msgpack.decode(program, type=Program), weights)
        try:
            return generate(validate_plan(self._problem, plan), plan, self._formats)
        except L2OverflowError as error:
            self._overflows[plan] = error.layers, error.missing_bytes
            raise


def map_subgraph(
    graph: Graph,
    target: Target,
    samples: int,
    settings: SearchSettings,
    *,
    output_formats: Sequence[NativeFormat],
    plan: Plan | None = None,
    progress: Progress | None = None,
) -> MappedSubgraph:
    """Raises PlacementError, naming the layers that no Plan can fit on the target."""
    progress = progress or Progress()
    planned = frozenset(each.layer for each in plan.layers) if plan else frozenset()
    problem = Problem(
        graph_to_place(graph, target.device, samples, planned), target, samples, settings.objective == "throughput"
    )
    require_placeable(problem)
    evaluate = PlanEvaluator(problem, output_formats)
    context = Context(problem, settings, evaluate, progress)
    if plan is not None and context.is_pinned:
        progress.warn("--dp-size and --tp-size have no effect with --plan. Edit the Plan's units instead.")
    if plan is None:
        plan = load_strategy(settings.strategy)(context)
        if not isinstance(plan, Plan):
            raise MapperError(f"strategy {settings.strategy!r} returned {type(plan).__name__}. It must return a Plan.")
    code, timeline = evaluate.build(plan)
    unpinned = Context(problem, SearchSettings(), evaluate, progress) if context.is_pinned else context
    keeps_weights = problem.keeps_weights or bool(code.program.resident)  # The bound is for any Plan.
    return MappedSubgraph(
        graph=problem.with_split_sums(plan.split_sums).graph,
        plan=plan,
        program=code.program,
        weights_layout=code.weights,
        timeline=timeline,
        lower_bound_cycles=lower_bound_cycles(replace(problem, keeps_weights=keeps_weights)),
        data_parallel_cycles=context.evaluate(load_strategy("data_parallel")(unpinned)),
        history=tuple(context.history),
        output_formats=tuple(output_formats),
        interrupted=context.interrupted,
    )
