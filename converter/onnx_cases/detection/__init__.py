"""Format detection for files and directories. It imports neither numpy nor onnx."""
