"""Paths and named suites as sequences of cases.

The CLI imports this package, and must load neither numpy nor onnx. So the readers and the
generators are imported where they are first needed.
"""
