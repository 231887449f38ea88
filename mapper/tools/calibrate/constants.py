"""The constants that timings can fix. Each is fitted as a cost, in which a time is close to linear."""

from collections.abc import Collection, Sequence
from typing import Final, NamedTuple

from msgspec.structs import replace

from snapshot_format.target import Device, Host

_DIGITS: Final = 3


class Constant(NamedTuple):
    table: str
    name: str
    typical_cost: float
    """Its errors are judged against this, or against its own cost if that is higher."""
    likely_change: float
    """Of its cost, between platforms. It chooses among fits that explain the rows alike."""
    most_cost: float
    is_efficiency: bool = False
    """Then its cost is its inverse."""

    @property
    def key(self) -> str:
        return f"{self.table}.{self.name}"

    @property
    def least_cost(self) -> float:
        return float(self.is_efficiency)

    def value(self, device: Device) -> float:
        value: float = getattr(getattr(device, self.table), self.name)
        return value

    def cost(self, device: Device) -> float:
        return 1 / self.value(device) if self.is_efficiency else self.value(device)


CONSTANTS: Final = (
    Constant("profile", "kernel_efficiency", 1, 0.4, 1000, is_efficiency=True),
    Constant("profile", "layer_overhead_cycles", 5000, 30_000, 1e9),
    Constant("profile", "spill_passes", 1, 3, 1e6),
    Constant("profile", "spill_transfers_per_mb", 50, 500, 1e6),
    Constant("ddr", "efficiency", 1, 0.5, 1000, is_efficiency=True),
)


HOST_COSTS: Final = Host.cost_names()


def with_costs(device: Device, costs: Sequence[float]) -> Device:
    """A constant whose cost is the device's own stays as it is. The others are rounded."""
    for constant, cost in zip(CONSTANTS, costs, strict=True):
        if cost != constant.cost(device):
            value = float(f"{1 / cost if constant.is_efficiency else cost:.{_DIGITS}g}")
            changes = {constant.name: round(value) if constant.name.endswith("_cycles") else value}
            device = replace(device, **{constant.table: replace(getattr(device, constant.table), **changes)})
    return device


def without_profile(device: Device, kept: Collection[Constant]) -> Device:
    """The silicon alone, but for the `kept` constants."""
    costs = (
        each.least_cost if each.table == "profile" and each not in kept else each.cost(device) for each in CONSTANTS
    )
    return with_costs(device, list(costs))
