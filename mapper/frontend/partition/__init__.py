"""Dividing a model between the NPU and the CPU."""

from mapper.frontend.partition.dropped_scales import dropped_scales_warning
from mapper.frontend.partition.network import build_network

__all__ = ["build_network", "dropped_scales_warning"]
