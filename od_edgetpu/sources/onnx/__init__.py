"""ONNX models, read with `onnx` itself."""
