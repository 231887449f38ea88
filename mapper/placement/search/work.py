"""Work is counted in rough milliseconds, from what was done, never from the clock."""

from mapper.placement.cost.terms import Terms

COSTING_WORK = 0.025
"""For each layer of a Sketch that is estimated."""
_NEW_LAYER_WORK, _NEW_OWN_WORK, _NEW_PAIR_WORK = 0.6, 0.25, 0.08


def work_done(terms: Terms) -> float:
    """So far, on costs that were not yet known."""
    owns, pairs = terms.computed
    return _NEW_LAYER_WORK * terms.costs.layers_costed + _NEW_OWN_WORK * owns + _NEW_PAIR_WORK * pairs
