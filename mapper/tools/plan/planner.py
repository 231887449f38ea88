"""One device's models and demands, and the searches that answer for them."""

from collections.abc import Sequence
from typing import Final

from mapper.errors import MapperError
from mapper.progress import Progress
from mapper.tools.plan.demands import Goal, ModelDemand
from mapper.tools.plan.division import TimedDivision
from mapper.tools.plan.results import Unmet, demand_text
from mapper.tools.plan.search import Budget, DivisionSearch
from mapper.tools.plan.shortfall import performance_text, shortfall
from mapper.tools.plan.timings import ModelTimings

_TRIES_WHEN_RULED_OUT: Final = 1
"""Where the bounds already give the verdict, more tries would only polish the closest division."""


class Planner:
    def __init__(self, models: Sequence[ModelTimings], max_ips: int, budget: Budget, progress: Progress) -> None:
        self.models, self.device = models, models[0].candidates[0].target.device
        self.margins = [Goal(model.demand) for model in models]
        self.together = DivisionSearch(models, max_ips, progress)
        self._alone = [DivisionSearch([model], 1, progress) for model in models]
        self._budget = budget
        # One model has one candidate to choose, where a division has several.
        self._alone_budget = budget._replace(tries=(budget.tries + 1) // 2)

    @property
    def is_proven(self) -> bool:
        return all(search.is_proven for search in (self.together, *self._alone))

    def meets_demands(self, timed: TimedDivision) -> bool:
        return min(timed.scores(self.margins)) >= 1

    def ruled_out(self) -> TimedDivision | None:
        """If no division could meet the demands even at its bounds, the one whose bounds come closest."""
        has_demands = any(model.demand.is_given for model in self.models)
        return self.together.ruled_out(self.margins, self._budget) if has_demands else None

    def first_division(self) -> TimedDivision:
        """One that meets the demands, or else the closest that was tried. It is quicker than the best."""
        return _found(self.together.settle(self.margins, self._budget))

    def best_division(self) -> TimedDivision:
        """Demands come first. What they leave goes to the other models' shares, or if there are none, to margins."""
        if self.ruled_out():
            return _found(self.together.settle(self.margins, self._budget._replace(tries=_TRIES_WHEN_RULED_OUT)))
        timed = None
        if not all(model.demand.is_given for model in self.models):
            timed = self.together.run([self._share_goal(index) for index in range(len(self.models))], self._budget)
        return _found(timed or self.together.run(self.margins, self._budget))

    def unmet(self, timed: TimedDivision) -> tuple[Unmet, ...]:
        missed = [index for index, score in enumerate(timed.scores(self.margins)) if score < 1]
        alone = {index: self._closest_alone(index) for index in missed}
        infeasible = [index for index in missed if alone[index].scores([self.margins[index]])[0] < 1]
        # Making room for an infeasible demand may be all that fails the others.
        return tuple(self._explain(index, timed, alone[index], bool(infeasible)) for index in infeasible or missed)

    def _share_goal(self, index: int) -> Goal:
        model = self.models[index]
        if model.demand.is_given:
            return Goal(model.demand, is_hard=True)
        _found(self._alone[index].run([Goal(ModelDemand(samples_per_s=1.0))], self._alone_budget))
        return Goal(ModelDemand(samples_per_s=model.best_alone()))

    def _closest_alone(self, index: int) -> TimedDivision:
        search, goals, budget = self._alone[index], [self.margins[index]], self._alone_budget
        if search.ruled_out(goals, budget):
            return _found(search.settle(goals, budget._replace(tries=_TRIES_WHEN_RULED_OUT)))
        return _found(search.run(goals, budget))

    def _explain(self, index: int, together: TimedDivision, alone: TimedDivision, is_infeasible: bool) -> Unmet:
        model = self.models[index]
        timed, at = (alone, 0) if is_infeasible else (together, index)
        others = ", ".join(each.name for each in self.models if each is not model)
        where = "even with the device to itself" if is_infeasible else f"beside {others}"
        verb = "cannot reach" if self.is_proven else "was not found to reach"
        wanted, short = demand_text(model.demand.samples_per_s, model.demand.latency_ms), shortfall(model, timed, at)
        return Unmet(
            model.name,
            f"{model.name} {verb} {wanted} on {self.device.name}, {where}. {short.cause} "
            f"The closest division gives it {performance_text(model, timed, at)}. {short.cure}",
            short.resource,
        )


def _found(timed: TimedDivision | None) -> TimedDivision:
    """The models can always take turns on one IP, so only the solver's limit leaves none."""
    if timed is None:
        raise MapperError(
            "the solver reached its limit before it found a division. "
            "Raise --effort, or give it fewer choices with --ip, --batch and --max-ips."
        )
    return timed
