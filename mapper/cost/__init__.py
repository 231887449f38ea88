"""A layer's L1 tiling and quick time estimate."""

from mapper.cost.layer import layer_cycles

__all__ = ["layer_cycles"]
