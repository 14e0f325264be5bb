"""Conversion of conformance tests to ONNX cases. This package imports no runtime."""
