"""The lowering of each TOSA operator, in a file for each chapter of the specification.

A lowering takes the operator's inputs in the order of TOSA 1.0, and its attributes as keywords.
"""

from onnx_cases.plugins import import_submodules
from onnx_cases.tosa.graph import CONSTANT_OPS, VARIABLE_OPS
from onnx_cases.tosa.ops.binding import LOWERINGS

__all__ = ["LOWERINGS", "list_operators"]

import_submodules(__name__)


def list_operators() -> list[str]:
    """List the TOSA operators that can be converted."""
    return sorted(CONSTANT_OPS | VARIABLE_OPS | LOWERINGS.keys())
