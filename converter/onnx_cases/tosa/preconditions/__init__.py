"""The REQUIREs of each version of TOSA. Data that violates one has no defined result.

Both functions take a graph for which `rules.find_violation` returns None.
"""

from onnx_cases.tosa.preconditions.inputs import sample_valid_inputs
from onnx_cases.tosa.preconditions.traversal import find_violation

__all__ = ["find_violation", "sample_valid_inputs"]
