"""From an ONNX file to a model with fixed shapes and folded constants."""

from mapper.frontend.loading import load_model
from mapper.frontend.model import Model
from mapper.frontend.reading import model_files, read_model

__all__ = ["Model", "load_model", "model_files", "read_model"]
