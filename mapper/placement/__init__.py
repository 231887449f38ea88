"""Plans, and the strategies that make them. A strategy in another package may use these names."""

from mapper.options import SearchSettings
from mapper.options.strategies import strategy_names
from mapper.placement.context import Context, SearchPoint
from mapper.placement.plan import Chain, Grid, LayerPlan, Plan, Units
from mapper.placement.plan_files import plans_json, read_plans
from mapper.placement.sketch import Sketch, Spot

__all__ = [
    "Chain", "Context", "Grid", "LayerPlan", "Plan", "SearchPoint", "SearchSettings", "Sketch", "Spot", "Units",
    "plans_json", "read_plans", "strategy_names",
]  # fmt: skip
