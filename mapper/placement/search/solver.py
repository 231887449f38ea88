"""CP-SAT, set up to give the same answer on every run."""

from ortools.sat.python import cp_model

CYCLES_PER_TICK = 32
"""Models count in ticks and blocks, because CP-SAT does far better on small numbers."""
BLOCKS_PER_L2 = 256


def ticks(cycles: float) -> int:
    return round(cycles / CYCLES_PER_TICK)


def solve(model: cp_model.CpModel, work: float, time_limit_s: float | None = None) -> cp_model.CpSolver | None:
    """`work` is in CP-SAT's deterministic seconds. Returns the solver if it found a solution."""
    solver = cp_model.CpSolver()
    parameters = solver.parameters
    parameters.num_workers = 1
    parameters.max_deterministic_time = work
    if time_limit_s is not None:
        parameters.max_time_in_seconds = time_limit_s
    parameters.catch_sigint_signal = False
    # The models are small and already tight, so simplifying them takes longer than solving them.
    parameters.cp_model_presolve = False
    parameters.cp_model_probing_level = 0
    parameters.symmetry_level = 0
    parameters.add_lp_constraints_lazily = False
    parameters.cut_level = 0
    parameters.relative_gap_limit = 0.002
    return solver if solver.solve(model) in (cp_model.OPTIMAL, cp_model.FEASIBLE) else None
