"""Dividing a model between the NPU and the CPU."""

from mapper.frontend.partition.dropped_scales import dropped_scales_warning
from mapper.frontend.partition.end_to_end import EndToEnd
from mapper.frontend.partition.network import build_network, cpu_reasons
from mapper.frontend.partition.prices import Prices

__all__ = ["EndToEnd", "Prices", "build_network", "cpu_reasons", "dropped_scales_warning"]
