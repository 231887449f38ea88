"""The move that runs layers depth-first: CP-SAT picks the set of chains that saves the most."""

import random
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from ortools.sat.python import cp_model

from mapper.placement.cost.shares import layer_weight_bytes
from mapper.placement.pipeline_stages import assign_stages
from mapper.placement.plan import WHOLE, Grid
from mapper.placement.search.shared_columns import across_the_width, by_heads
from mapper.placement.search.solver import solve, ticks
from mapper.placement.search.state import Proposals, State
from mapper.placement.sketch import Sketch, Spot

_REGION_CHAINS = 24
_LENGTHS = (1, 2, 3, 4, 6, 9, 13)
_PIPELINE_LENGTHS = (2, 3, 4)
_MAX_STAGES = 10
_STAGE_OVERHEADS = 1.7
"""To start a stage, make its first stripe and pass that on."""
_TURNS_TO_HIDE = 3
"""Hiding one end's transfers takes stripes, and each stripe starts every layer again."""
_WORTH_SHARE = 0.04
"""Of a run's time. If it loses less to moving data, no chain can gain enough."""
_SOLVE_WORK = 0.02


class _Candidate(NamedTuple):
    saved_cycles: float
    span: range
    spots: dict[str, Spot]


def region_sites(state: State, rng: random.Random) -> list[str]:
    chains = state.sketch.chains
    starts = [0, *range(rng.randrange(_REGION_CHAINS // 2, _REGION_CHAINS), len(chains) - 1, _REGION_CHAINS)]
    return [chains[index][0] for index in starts]


def depth_first(state: State, site: str, _rng: random.Random) -> Proposals:
    """Chains whose layers take turns on the same columns, where spills or DDR transfers take time."""
    candidates: list[_Candidate | None] = []
    for span in _spans(state, site, _LENGTHS):
        names = state.names(span)
        if _moves_data(state, span):
            candidates.append(_candidate(state, span, across_the_width(state, names)))
        candidates += (_candidate(state, span, spots, may_spill=True) for spots in by_heads(state, names))
    yield from _proposals(state, [candidate for candidate in candidates if candidate])


def pipelines(state: State, site: str, _rng: random.Random) -> Proposals:
    """Chains whose layers each have columns of their own."""
    candidates = []
    for span in _spans(state, site, _PIPELINE_LENGTHS):
        names = state.names(span)
        if len(names) <= _PIPELINE_LENGTHS[-1] and _may_overlap(state, span):
            stages = assign_stages(state.costs, names, *state.ranges[names[0]]) or {}
            spots = {name: spot._replace(home=state.sketch.spots[name].home) for name, spot in stages.items()}
            candidates += [candidate] if (candidate := _candidate(state, span, spots)) else []
    yield from _proposals(state, candidates)


def chain_sites(state: State, _rng: random.Random) -> list[str]:
    return [chain[0] for chain in state.sketch.chains if len(chain) > 1]


def unchain(state: State, site: str, _rng: random.Random) -> Proposals:
    """Frees all a chain's layers, its first or its last, or cuts it in the middle."""
    index, chains = state.positions[site], state.sketch.chains
    chain = chains[index]
    singles = tuple((name,) for name in chain)
    halves = ((chain[:at], chain[at:]) for at in (1, len(chain) - 1, len(chain) // 2))
    for parts in dict.fromkeys((singles, *halves)) if len(chain) > 1 else ():
        spots = {**state.sketch.spots, **{part[0]: state.spot_alone(part[0]) for part in parts if len(part) == 1}}
        yield state.propose(replace(state.sketch, chains=(*chains[:index], *parts, *chains[index + 1 :]), spots=spots))


def stage_sites(state: State, _rng: random.Random) -> list[str]:
    """Pipelines, and the single layers beside them."""
    piped = [False, *(bool(each.cost.stages) for each in state.costed.chains), False]
    return [chain[0] for index, chain in enumerate(state.sketch.chains) if piped[index + 1] or piped[index + 2]]


def restage(state: State, site: str, rng: random.Random) -> Proposals:
    """Cuts two neighbouring pipelines elsewhere, or assigns their columns otherwise."""
    index, chains, allowed = state.positions[site], state.sketch.chains, state.ranges[site]
    span = range(index, min(index + 2, len(chains)))
    if state.ranges[chains[span[-1]][0]] != allowed:
        span = span[:1]
    names, border = state.names(span), len(chains[index])
    borders = {at for at in (border - 2, border - 1, border + 1, border + 2, len(names)) if 0 < at <= len(names)}
    for at in (*rng.sample(sorted(borders), min(len(borders), 2)), border):
        parts = [part for part in (names[:at], names[at:]) if part]
        assigned = [assign_stages(state.costs, part, *allowed, rng) for part in parts if len(part) <= _MAX_STAGES]
        if len(assigned) == len(parts) and all(assigned):
            spots = {name: spot for each in assigned if each for name, spot in each.items()}
            sketch = replace(state.sketch, chains=(*chains[:index], *parts, *chains[span.stop :]))
            yield state.propose(sketch.with_spots(spots))


def _spans(state: State, site: str, lengths: Sequence[int]) -> Iterator[range]:
    chains, first = state.sketch.chains, state.positions[site]
    for start in range(first, min(first + _REGION_CHAINS, len(chains) - 1)):
        for length in lengths:
            span = range(start, start + length)
            names = state.names(span)
            if span.stop > len(chains) or len(names) > 2 * _LENGTHS[-1]:
                break
            ranges = {state.ranges[name] for name in names}
            weight_bytes = sum(layer_weight_bytes(state.costs.problem.specs[name]) for name in names)
            if len(ranges) > 1 or weight_bytes > ranges.pop().width * state.costs.device.l2_column_bytes:
                break
            if len(names) > 1:
                yield span


def _cycles_now(state: State, span: range) -> float:
    costed_chains = state.costed.chains
    return max(each.slot.end for each in costed_chains[span.start : span.stop]) - costed_chains[span.start].slot.start


def _moves_data(state: State, span: range) -> bool:
    """Whether both its ends touch DDR, or one waits long for it, and a fair share of its time is not computing."""
    costed_chains, terms = state.costed.chains, state.terms
    overhead, spots = state.costs.overhead_cycles, state.sketch.spots
    ends = [costed_chains[index].cost.map_traffic_cycles for index in (span.start, span.stop - 1)]
    if not all(ends) and max(ends) < _TURNS_TO_HIDE * len(span) * overhead:
        return False
    computing = sum(overhead + terms.own(name, spots[name]).compute_cycles for name in state.names(span))
    return computing < (1 - _WORTH_SHARE) * _cycles_now(state, span)


def _may_overlap(state: State, span: range) -> bool:
    """Whether its layers lose more to being spread over the whole range than a pipeline loses to filling."""
    terms, names = state.terms, state.names(span)
    ideal = sum(terms.own(name, Spot(0, Grid())).compute_cycles for name in names) / state.ranges[names[0]].width
    return 1.25 * ideal + len(names) * _STAGE_OVERHEADS * state.costs.overhead_cycles < _cycles_now(state, span)


def _candidate(state: State, span: range, spots: dict[str, Spot], *, may_spill: bool = False) -> _Candidate | None:
    """With `may_spill`, the chain is taken to be worth the room of every tensor that waits beside it."""
    if not spots:
        return None
    costs, costed_chains, names = state.costs, state.costed.chains, state.names(span)
    spots = {name: spots[name] for name in names}
    first = costed_chains[span.start]
    placed = costs.place(names, {**state.sketch.spots, **spots})
    room_bytes = costs.usable_bytes
    if not may_spill:
        held_bytes = costs.usable_bytes - first.room_bytes - first.placed.kept_bytes
        room_bytes -= held_bytes + placed.kept_bytes
    cost = placed.chooser.choose(room_bytes, costs.buffer_bytes) if room_bytes > 0 else None
    if cost is None or cost.cuts == WHOLE:
        return None
    cycles = cost.finish_cycles(cost.weights.cycles / 2, costs.overhead_cycles, False) + cost.ddr_lead_cycles
    saved = _cycles_now(state, span) + first.cost.ddr_lead_cycles - cycles
    return _Candidate(saved, span, spots) if ticks(saved) > 0 else None


def _proposals(state: State, candidates: list[_Candidate]) -> Proposals:
    chosen = _best_set(candidates) if len(candidates) > 1 else candidates
    if len(chosen) > 1 and (yield state.propose(_with_chains(state.sketch, chosen))) is not state:
        return
    for candidate in sorted(chosen, key=lambda each: -each.span.start):
        names = tuple(candidate.spots)
        if state.names(candidate.span) == names:  # A chain that was kept may have made an earlier one too large.
            state = yield state.propose(_with_chains(state.sketch, [candidate]))


def _best_set(candidates: list[_Candidate]) -> list[_Candidate]:
    model = cp_model.CpModel()
    picks = [model.new_bool_var("") for _ in candidates]
    for index in sorted({candidate.span.start for candidate in candidates}):
        model.add_at_most_one(pick for pick, each in zip(picks, candidates, strict=True) if index in each.span)
    model.maximize(cp_model.LinearExpr.weighted_sum(picks, [ticks(candidate.saved_cycles) for candidate in candidates]))
    solver = solve(model, _SOLVE_WORK)
    return [candidate for pick, candidate in zip(picks, candidates, strict=True) if solver and solver.value(pick)]


def _with_chains(sketch: Sketch, chosen: list[_Candidate]) -> Sketch:
    chains, spots = list(sketch.chains), dict(sketch.spots)
    for candidate in sorted(chosen, key=lambda each: -each.span.start):
        chains[candidate.span.start : candidate.span.stop] = [tuple(candidate.spots)]
        spots |= candidate.spots
    return replace(sketch, chains=tuple(chains), spots=spots)
