"""Measures a snapshot, run on the emulator, against the ONNX model that it came from."""

from mapper.tools.verify.measure import measure_accuracy
from mapper.tools.verify.report import AccuracyReport, ChannelAccuracy, LayerLoss, OutputAccuracy

__all__ = ["AccuracyReport", "ChannelAccuracy", "LayerLoss", "OutputAccuracy", "measure_accuracy"]
