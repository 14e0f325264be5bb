"""Tests in ONNX format: test directories, exports and standalone models."""
