"""ONNX Runtime's own operators. `evaluate` imports every module here when a model first uses one."""
