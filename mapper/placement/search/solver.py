"""CP-SAT, set up to give the same answer on every run."""

from concurrent.futures import ThreadPoolExecutor, wait

from ortools.sat.python import cp_model

from mapper.errors import MapperError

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
    # The models are small and already tight, so simplifying them takes longer than solving them.
    parameters.cp_model_presolve = False
    parameters.cp_model_probing_level = 0
    parameters.symmetry_level = 0
    parameters.add_lp_constraints_lazily = False
    parameters.cut_level = 0
    parameters.relative_gap_limit = 0.002
    return solver if run_solver(solver, model) in (cp_model.OPTIMAL, cp_model.FEASIBLE) else None


def run_solver(solver: cp_model.CpSolver, model: cp_model.CpModel) -> cp_model.CpSolverStatus:
    """Solves in a thread, because Python sees Ctrl-C only between its own instructions."""
    solver.parameters.catch_sigint_signal = False
    with ThreadPoolExecutor(1) as thread:
        solving = thread.submit(solver.solve, model)
        try:
            status = solving.result()
        finally:
            # A request to stop is lost if the search has not begun.
            while not solving.done():
                solver.stop_search()
                wait([solving], timeout=0.01)
    if status == cp_model.MODEL_INVALID:
        cause = (model.validate() or solver.solution_info()).partition("\n")[0]
        raise MapperError(
            f"CP-SAT refused the problem that it was given: {cause}. "
            "This is a fault in mapper: please report it, and try --strategy greedy or a smaller batch meanwhile."
        )
    return status
