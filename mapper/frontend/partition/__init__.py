"""Dividing a model between the NPU and the CPU."""

from mapper.frontend.partition.network import build_network

__all__ = ["build_network"]
