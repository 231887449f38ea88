"""Plan to program: draft it, give it addresses, emit it, and add its control."""

from collections.abc import Sequence
from dataclasses import dataclass

from mapper.codegen.addresses import place_groups
from mapper.codegen.control import add_control
from mapper.codegen.drafting import draft_program
from mapper.codegen.emit import emit
from mapper.codegen.weights import WeightsLayout
from mapper.placement.plan import Plan
from mapper.placement.problem import Problem
from snapshot_format.layout import NativeFormat
from snapshot_format.program import Program


@dataclass(frozen=True)
class Code:
    program: Program
    weights: WeightsLayout


def generate(problem: Problem, plan: Plan, output_formats: Sequence[NativeFormat]) -> Code:
    """Raises L2OverflowError if the Plan's buffers do not fit in L2."""
    draft, weights = draft_program(problem, plan, output_formats)
    places = place_groups(draft, problem.target, plan.units.columns)
    program = emit(problem, plan.units, draft, places, weights)
    return Code(add_control(program, problem.target, plan.memory_streams), weights)
