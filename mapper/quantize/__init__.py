"""Gives a float network its number types: INT8, BF16 or a mixture."""

from mapper.options import QuantizeSettings
from mapper.quantize.calibration.outliers import without_outliers
from mapper.quantize.losses import shortfall
from mapper.quantize.mixed.cpu_fallback import imprecise_nodes, needs_cpu
from mapper.quantize.onnx_export.qdq import export_qdq
from mapper.quantize.pipeline import calibration_kind, quantize
from mapper.quantize.settings import Quantized

__all__ = [
    "QuantizeSettings", "Quantized", "calibration_kind", "export_qdq", "imprecise_nodes", "needs_cpu", "quantize",
    "shortfall", "without_outliers",
]  # fmt: skip
