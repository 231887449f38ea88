"""The default."""

from mapper.placement.context import Context
from mapper.placement.plan import Plan
from mapper.placement.strategies import data_parallel, greedy, tensor_parallel


def place(context: Context) -> Plan:
    return min((each.place(context) for each in (data_parallel, tensor_parallel, greedy)), key=context.evaluate)
