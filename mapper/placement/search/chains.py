"""The move that runs layers depth-first: CP-SAT picks the set of chains that saves the most."""

import random
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from ortools.sat.python import cp_model

from mapper.placement.cost.fit import BUFFER_SHARE, USABLE_SHARE
from mapper.placement.cost.shares import share_of
from mapper.placement.plan import Grid
from mapper.placement.search.shared_columns import across_the_width, by_heads
from mapper.placement.search.solver import solve, ticks
from mapper.placement.search.state import Proposal, State
from mapper.placement.search.terms import Terms
from mapper.placement.sketch import Sketch, Spot
from mapper.placement.splits import good_splits
from mapper.placement.stages import deal_stages

_REGION_CHAINS = 24
_LENGTHS = (1, 2, 3, 4, 6, 9, 13)
_PIPELINE_LENGTHS = (2, 3, 4)
_MAX_STAGES = 10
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


def depth_first(state: State, site: str, _rng: random.Random) -> Iterator[Proposal]:
    """Chains whose layers take turns on the same columns, where spills or DDR transfers show."""
    candidates: list[_Candidate | None] = []
    for span in _spans(state, site, _LENGTHS):
        names = _names(state, span)
        if _moves_data(state, span):
            candidates.append(_priced(state, span, across_the_width(state, names)))
        candidates += (_priced(state, span, spots, may_spill=True) for spots in by_heads(state, names))
    yield from _proposals(state, [candidate for candidate in candidates if candidate])


def pipelines(state: State, site: str, _rng: random.Random) -> Iterator[Proposal]:
    """Chains whose layers each have columns of their own."""
    candidates = []
    for span in _spans(state, site, _PIPELINE_LENGTHS):
        names = _names(state, span)
        if len(names) <= _PIPELINE_LENGTHS[-1] and _may_overlap(state, span):
            stages = deal_stages(state.costs, names, *state.lanes[names[0]]) or {}
            spots = {name: spot._replace(home=state.sketch.spots[name].home) for name, spot in stages.items()}
            candidates += [candidate] if (candidate := _priced(state, span, spots)) else []
    yield from _proposals(state, candidates)


def chain_sites(state: State, _rng: random.Random) -> list[str]:
    return [chain[0] for chain in state.sketch.chains if len(chain) > 1]


def unchain(state: State, site: str, _rng: random.Random) -> Iterator[Proposal]:
    """Frees a chain's first layer, its last, or all."""
    index, costs, chains = state.positions[site], state.costs, state.sketch.chains
    chain = chains[index]
    singles = tuple((name,) for name in chain)
    for parts in dict.fromkeys((singles, (chain[:1], chain[1:]), (chain[:-1], chain[-1:]))) if len(chain) > 1 else ():
        spots = dict(state.sketch.spots)
        for name in (part[0] for part in parts if len(part) == 1):
            lane = state.lanes[name]
            best = good_splits(costs.problem.specs[name], costs.units.samples, lane.width, costs.rates, 2)[0]
            spots[name] = Spot(lane.first, best)
        yield state.propose(replace(state.sketch, chains=(*chains[:index], *parts, *chains[index + 1 :]), spots=spots))


def stage_sites(state: State, _rng: random.Random) -> list[str]:
    """Pipelines, and the single layers beside them."""
    piped = [False, *(bool(each.price.stages) for each in state.fitted.chains), False]
    return [chain[0] for index, chain in enumerate(state.sketch.chains) if piped[index + 1] or piped[index + 2]]


def restage(state: State, site: str, rng: random.Random) -> Iterator[Proposal]:
    """Cuts two neighbouring pipelines elsewhere, or deals their columns otherwise."""
    index, chains, lane = state.positions[site], state.sketch.chains, state.lanes[site]
    span = range(index, min(index + 2, len(chains)))
    if state.lanes[chains[span[-1]][0]] != lane:
        span = span[:1]
    names, border = _names(state, span), len(chains[index])
    borders = {at for at in (border - 2, border - 1, border + 1, border + 2, len(names)) if 0 < at <= len(names)}
    for at in (*rng.sample(sorted(borders), min(len(borders), 2)), border):
        parts = [part for part in (names[:at], names[at:]) if part]
        dealt = [deal_stages(state.costs, part, *lane, rng) for part in parts if len(part) <= _MAX_STAGES]
        if len(dealt) == len(parts) and all(dealt):
            spots = {name: spot for each in dealt if each for name, spot in each.items()}
            sketch = replace(state.sketch, chains=(*chains[:index], *parts, *chains[span.stop :]))
            yield state.propose(sketch.with_spots(spots))


def _names(state: State, span: range) -> tuple[str, ...]:
    return tuple(name for chain in state.sketch.chains[span.start : span.stop] for name in chain)


def _spans(state: State, site: str, lengths: Sequence[int]) -> Iterator[range]:
    chains, first = state.sketch.chains, state.positions[site]
    for start in range(first, min(first + _REGION_CHAINS, len(chains) - 1)):
        for length in lengths:
            span = range(start, start + length)
            names = _names(state, span)
            if (
                span.stop > len(chains)
                or len({state.lanes[name] for name in names}) > 1
                or len(names) > 2 * _LENGTHS[-1]
            ):
                break
            if (
                sum(share_of(state.costs.problem.specs[name], 1, Grid()).weight_bytes for name in names)
                > state.lanes[names[0]].width * state.costs.problem.l2_bytes
            ):
                break
            if len(names) > 1:
                yield span


def _cycles_now(state: State, span: range) -> float:
    fittings = state.fitted.chains
    return max(each.slot.end for each in fittings[span.start : span.stop]) - fittings[span.start].slot.start


def _moves_data(state: State, span: range) -> bool:
    """Whether both its ends touch DDR, and a fair share of its time is not computing."""
    fittings, terms = state.fitted.chains, Terms(state.costs)
    if not (fittings[span.start].price.map_traffic_cycles and fittings[span.stop - 1].price.map_traffic_cycles):
        return False
    computing = sum(
        state.costs.overhead_cycles + terms.compute_cycles(name, state.sketch.spots[name])
        for name in _names(state, span)
    )
    return computing < (1 - _WORTH_SHARE) * _cycles_now(state, span)


def _may_overlap(state: State, span: range) -> bool:
    """Whether its layers lose more to being spread over the whole lane than a pipeline loses to filling."""
    terms, names = Terms(state.costs), _names(state, span)
    ideal = sum(terms.compute_cycles(name, Spot(0, Grid())) for name in names) / state.lanes[names[0]].width
    return 1.25 * ideal + len(names) * state.costs.overhead_cycles < _cycles_now(state, span)


def _priced(state: State, span: range, spots: dict[str, Spot], *, may_spill: bool = False) -> _Candidate | None:
    """With `may_spill`, the chain is taken to be worth the room of every tensor that waits beside it."""
    if not spots:
        return None
    costs, fittings, names = state.costs, state.fitted.chains, _names(state, span)
    spots = {name: spots[name] for name in names}
    first = fittings[span.start]
    held_bytes = USABLE_SHARE * costs.problem.l2_bytes - first.room_bytes - sum(size for *_, size in first.quote.kept)
    quote = costs.quote(names, {**state.sketch.spots, **spots})
    room_bytes = USABLE_SHARE * costs.problem.l2_bytes
    room_bytes -= 0 if may_spill else held_bytes + sum(size for *_, size in quote.kept)
    price = (
        quote.pricer.price(room_bytes, BUFFER_SHARE * costs.rates.device.memory_tile_bytes) if room_bytes > 0 else None
    )
    if price is None:
        return None
    cycles = price.finish_cycles(price.weights.cycles / 2, costs.overhead_cycles, False) + price.ddr_lead_cycles
    saved = _cycles_now(state, span) + first.price.ddr_lead_cycles - cycles
    return _Candidate(saved, span, spots) if ticks(saved) > 0 else None


def _proposals(state: State, candidates: list[_Candidate]) -> Iterator[Proposal]:
    chosen = _best_set(candidates) if len(candidates) > 1 else candidates
    if chosen:
        yield state.propose(_with_chains(state.sketch, chosen))
    for candidate in sorted(chosen, key=lambda each: -each.saved_cycles) if len(chosen) > 1 else ():
        yield state.propose(_with_chains(state.sketch, [candidate]))


def _best_set(candidates: list[_Candidate]) -> list[_Candidate]:
    model = cp_model.CpModel()
    picks = [model.new_bool_var("") for _ in candidates]
    for index in sorted({candidate.span.start for candidate in candidates}):
        model.add_at_most_one(
            pick for pick, candidate in zip(picks, candidates, strict=True) if index in candidate.span
        )
    model.maximize(cp_model.LinearExpr.weighted_sum(picks, [ticks(candidate.saved_cycles) for candidate in candidates]))
    solver = solve(model, _SOLVE_WORK)
    return [candidate for pick, candidate in zip(picks, candidates, strict=True) if solver and solver.value(pick)]


def _with_chains(sketch: Sketch, chosen: list[_Candidate]) -> Sketch:
    chains, spots = list(sketch.chains), dict(sketch.spots)
    for candidate in sorted(chosen, key=lambda each: -each.span.start):
        chains[candidate.span.start : candidate.span.stop] = [tuple(candidate.spots)]
        spots |= candidate.spots
    return replace(sketch, chains=tuple(chains), spots=spots)
