"""Plans, and the strategies that make them. A strategy in another package may use these names."""

from mapper.placement.context import Context, SearchPoint, SearchSettings
from mapper.placement.plan import Chain, Grid, LayerPlan, Plan, Units
from mapper.placement.plan_files import plans_json, read_plans
from mapper.placement.registry import strategy_names
from mapper.placement.sketch import Sketch, Spot

__all__ = [
    "Chain", "Context", "Grid", "LayerPlan", "Plan", "SearchPoint", "SearchSettings", "Sketch", "Spot", "Units",
    "plans_json", "read_plans", "strategy_names",
]  # fmt: skip
