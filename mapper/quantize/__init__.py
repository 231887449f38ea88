"""Gives a float network its number types: INT8, BF16 or a mixture."""

from mapper.quantize.export import export_qdq
from mapper.quantize.pipeline import calibration_kind, quantize
from mapper.quantize.settings import MixedOutcome, Quantized, QuantizeSettings

__all__ = ["MixedOutcome", "QuantizeSettings", "Quantized", "calibration_kind", "export_qdq", "quantize"]
