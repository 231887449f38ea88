"""Reads an ONNX file, fixes its shapes and folds its constants."""
