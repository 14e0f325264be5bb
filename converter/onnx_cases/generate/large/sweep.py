"""A sweep builds one operator from named dimensions, each of which is made large in turn."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from onnx_cases.generate.operand import Value

type SweepFunction = Callable[..., Sequence[Value]]
"""Takes a LargeNode, and the size of each dimension as a keyword."""

TYPES = ("float32", "float16", "bfloat16", "uint8", "int8", "int32", "int64", "bool")
"""The types that models use. The first that an operator accepts is its main type."""


class Sweep(NamedTuple):
    """One form of an operator, such as a reduction over the last axis."""

    op_type: str
    variant: str
    function: SweepFunction
    dimensions: Mapping[str, Sequence[int]]
    """By name, the ascending sizes that a dimension may have while another one is large."""
    reduced: Sequence[str]
    """The dimensions that are summed, which are therefore swept in the 16-bit types too."""
    max_thresholds: Mapping[str, int]
    """By dimension, the largest threshold that time and memory allow. 0 keeps the dimension small."""
    types: Sequence[str]


SWEEPS: dict[tuple[str, str], Sweep] = {}
"""By operator and variant."""


def sweeps(
    op_types: str,
    variant: str = "",
    *,
    reduced: str = "",
    max_thresholds: Mapping[str, int] | None = None,
    types: Sequence[str] = TYPES,
    **dimensions: Sequence[int],
) -> Callable[[SweepFunction], SweepFunction]:
    """Register the decorated function for `op_types`. Spaces separate the names in it and in `reduced`.

    The first two `dimensions` are also large together, unless either is in `max_thresholds`.
    """

    def register(function: SweepFunction) -> SweepFunction:
        for op_type in op_types.split():
            sweep = Sweep(op_type, variant, function, dimensions, reduced.split(), max_thresholds or {}, types)
            SWEEPS[op_type, variant] = sweep
        return function

    return register
