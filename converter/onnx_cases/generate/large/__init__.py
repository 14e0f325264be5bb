"""`suite:large`: one node at the sizes where kernels change path."""

from onnx_cases.generate.large.families import list_families

__all__ = ["list_families"]
