"""Users' files, settings and data, and onnxruntime."""
