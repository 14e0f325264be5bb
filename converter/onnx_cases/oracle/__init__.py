"""The oracle: a model's expected outputs, their tolerance intervals and unspecified elements.

It is written from ONNX's specification and never fitted to a runtime. See docs/oracle.md.
"""
