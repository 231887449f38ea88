"""From an ONNX file to a model with fixed shapes and folded constants."""

from mapper.frontend.model import Model
from mapper.frontend.onnx.decoders import DecoderStep
from mapper.frontend.onnx.loading import load_model
from mapper.frontend.onnx.reading import model_files, read_model
from mapper.frontend.pixels import with_pixel_inputs

__all__ = ["DecoderStep", "Model", "load_model", "model_files", "read_model", "with_pixel_inputs"]
