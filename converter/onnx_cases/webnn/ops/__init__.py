"""The lowerings, a file per family of operators."""

from onnx_cases.plugins import import_submodules
from onnx_cases.webnn.ops.binding import LOWERINGS

__all__ = ["LOWERINGS", "find_operator", "list_operators"]

import_submodules(__name__)
_OPERATOR_BY_LOWER_CASE = {name.lower(): name for name in LOWERINGS}


def list_operators() -> list[str]:
    """Return the names of the WebNN operators that have a lowering."""
    return sorted(LOWERINGS)


def find_operator(word: str) -> str | None:
    """Return the operator that `word`, in snake case or camel case, names, or None."""
    return _OPERATOR_BY_LOWER_CASE.get(word.replace("_", "").lower())
