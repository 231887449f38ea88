"""The move that runs independent branches side by side: CP-SAT assigns their columns."""

import itertools
import random
from collections.abc import Sequence
from dataclasses import replace

from ortools.sat.python import cp_model
from ortools.sat.python.cp_model import LinearExpr

from mapper.placement.cost.shares import layer_weight_bytes
from mapper.placement.plan import Grid
from mapper.placement.search.offers import offered_splits
from mapper.placement.search.solver import solve, ticks
from mapper.placement.search.state import ColumnRange, Proposal, Proposals, State
from mapper.placement.sketch import Spot

_REACH_CHAINS = 64
_MAX_BRANCHES = 6
_DEPTHS = (_REACH_CHAINS, 3, 1)
_SOLVE_WORK = 0.01
_WIDTHS = 12

_Branch = tuple[str, ...]


def fork_sites(state: State, _rng: random.Random) -> list[str]:
    """Those with the most layers beside their longest branch come first, since small forks cut the column ranges up."""
    forks = [index for index in range(len(state.sketch.chains)) if _opens_fork(state, index)]
    lengths = {index: sorted(map(len, _branches(state, index, _REACH_CHAINS))) for index in forks}
    return [state.sketch.chains[index][0] for index in sorted(forks, key=lambda index: -sum(lengths[index][:-1]))]


def side_by_side(state: State, site: str, _rng: random.Random) -> Proposals:
    first, allowed = state.positions[site], state.ranges[site]
    for branches in dict.fromkeys(_branches(state, first, depth) for depth in _DEPTHS):
        if len(branches) > 1 and allowed.width > 1 and (packed := _pack(state, branches, allowed)):
            yield _arranged(state, first, packed)


def _opens_fork(state: State, index: int) -> bool:
    """Whether something beside this chain became ready with it, or is ready and has been waiting."""
    return state.ranges[state.sketch.chains[index][0]].width > 1 and len(_branches(state, index, 1)) > 1


def _branches(state: State, first: int, depth: int) -> tuple[_Branch, ...]:
    """Groups of layers from `first` on, none reading another's or any layer that is left out."""
    chains, producers = state.sketch.chains, state.costs.problem.feeders
    allowed = state.ranges[chains[first][0]]
    owners: dict[str, int] = {}
    branches: list[list[str]] = []
    for chain in chains[first : first + _REACH_CHAINS]:
        name = chain[0]
        pending = [producer for producer in producers[name] if state.positions[producer] >= first]
        sources = {owners.get(producer) for producer in pending}
        if len(chain) > 1 or state.ranges[name] != allowed or len(sources) > 1 or None in sources:
            if not branches:
                return ()
            continue
        owner = next(iter(sources), None)
        if owner is None and len(branches) < _MAX_BRANCHES:
            owner = len(branches)
            branches.append([])
        if owner is not None and len(branches[owner]) < depth:
            owners[name] = owner
            branches[owner].append(name)
    return tuple(map(tuple, branches))


def _branch_cycles(state: State, branch: _Branch, width: int, full_width: int) -> float:
    """Between the layers' times on one column and on the whole range, the loss to splitting grows slowly."""
    costs, terms = state.costs, state.terms
    total = weight_bytes = 0.0
    for name in branch:
        _, placed, cost, *_ = state.costed.chains[state.positions[name]]
        alone = terms.own(name, Spot(0, Grid())).compute_cycles
        spread = cost.cycles - costs.overhead_cycles + cost.lead_share * placed.wait_cycles
        loss = max(spread - alone / full_width, 0) * (full_width / width) ** 0.3 * (width > 1 or full_width > 4)
        total += costs.overhead_cycles + alone / width + loss
        weight_bytes += layer_weight_bytes(costs.problem.specs[name])
    return max(total, costs.rates.weights_cycles(weight_bytes / width))


def _pack(state: State, branches: Sequence[_Branch], allowed: ColumnRange) -> list[tuple[_Branch, ColumnRange]] | None:
    """Packs the branches as rectangles of columns and time; returns them in the order of starting."""
    widths = sorted(
        {max(round(allowed.width * part / _WIDTHS), 1) for part in range(_WIDTHS + 1)}
        | {min(2, allowed.width), allowed.width - 1}
    )
    tables = [[ticks(_branch_cycles(state, branch, width, allowed.width)) for width in widths] for branch in branches]
    in_turn = sum(table[-1] for table in tables)
    if max(map(min, tables)) >= in_turn:
        return None
    model = cp_model.CpModel()
    makespan = model.new_int_var(max(map(min, tables)), in_turn - 1, "")
    across, along, areas, corners = [], [], [], []
    for table in tables:
        picks = [model.new_bool_var("") for _ in widths]
        model.add_exactly_one(picks)
        width, cycles = model.new_int_var(1, allowed.width, ""), model.new_int_var(min(table), max(table), "")
        model.add(width == LinearExpr.weighted_sum(picks, widths))
        model.add(cycles == LinearExpr.weighted_sum(picks, table))
        areas.append(LinearExpr.weighted_sum(picks, [each * time for each, time in zip(widths, table, strict=True)]))
        left, right = model.new_int_var(0, allowed.width - 1, ""), model.new_int_var(1, allowed.width, "")
        start, end = model.new_int_var(0, in_turn, ""), model.new_int_var(0, in_turn, "")
        model.add(makespan >= end)
        corners.append((start, end, left, right))
        across.append(model.new_interval_var(left, width, right, ""))
        along.append(model.new_interval_var(start, cycles, end, ""))
    model.add_no_overlap_2d(across, along)
    model.add(sum(areas) <= allowed.width * makespan)
    model.minimize(makespan)
    solver = solve(model, _SOLVE_WORK)
    if solver is None:
        return None
    boxes = [tuple(map(solver.value, each)) for each in corners]
    order = sorted(range(len(branches)), key=lambda index: boxes[index])
    return [(branches[index], _widened(boxes, index, allowed)) for index in order]


def _widened(boxes: list[tuple[int, ...]], index: int, allowed: ColumnRange) -> ColumnRange:
    """Gives a branch the idle columns to its right, and to its left if it is the leftmost."""
    start, end, left, right = boxes[index]
    beside = [box for at, box in enumerate(boxes) if at != index and box[0] < end and start < box[1]]
    left = left if any(box[2] < left for box in beside) else 0
    right = min((box[2] for box in beside if box[2] >= right), default=allowed.width)
    return ColumnRange(allowed.first + left, right - left)


def _arranged(state: State, first: int, packed: list[tuple[_Branch, ColumnRange]]) -> Proposal:
    spots = dict(state.sketch.spots)
    timed: list[tuple[float, float, int, ColumnRange, str]] = []
    for order, (branch, allowed) in enumerate(packed):
        begin = max((end for _, end, _, other, _ in timed if other.meets(allowed)), default=0.0)
        for name in branch:
            spots[name] = _best_spot(state, name, allowed, spots)
            end = begin + state.terms.own(name, spots[name]).cycles
            timed.append((begin, end, order, allowed, name))
            begin = end
    # In the order of starting, so that weights are fetched and buffers freed in the order of need.
    moved = [name for *_, name in sorted(timed)]
    ranges = {name: allowed for *_, allowed, name in timed}
    chains = state.sketch.chains
    rest = (chain for chain in chains[first:] if chain[0] not in ranges)
    ordered = tuple(itertools.chain(chains[:first], ((name,) for name in moved), rest))
    return state.propose(replace(state.sketch, chains=ordered, spots=spots), ranges)


def _best_spot(state: State, name: str, allowed: ColumnRange, spots: dict[str, Spot]) -> Spot:
    costs, terms, producers = state.costs, state.terms, state.costs.problem.feeders[name]
    near = (spots[producer].split for producer in producers)
    usable = (grid for grid in near if costs.can_split(name, grid, allowed.width))
    grids = [*offered_splits(costs, name, allowed.width), *usable]

    def cycles(spot: Spot) -> float:
        pairs = [terms.pair(producer, spots[producer], name, spot) for producer in producers]
        own = terms.own(name, spot)
        return own.cycles + sum(pair.wait_cycles + pair.streaming_cycles for pair in pairs) + 0.3 * own.fetch_cycles

    return min((Spot(allowed.first, grid, spots[name].home) for grid in grids), key=cycles)
