from mapper.io.onnx_sessions import import_onnxruntime

# Before any test imports it directly, which would start its telemetry.
import_onnxruntime()
