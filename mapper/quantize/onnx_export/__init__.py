"""Primitives and quantized networks as ONNX."""
