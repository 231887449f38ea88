"""An open compiler from ONNX to AMD AI Engine NPUs."""
