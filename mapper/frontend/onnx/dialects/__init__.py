"""Operators that one tool writes for its own runtime, put back into ONNX's before anything is folded."""
