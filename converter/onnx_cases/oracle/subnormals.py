"""The operators that may treat a subnormal number as zero.

ONNX does not specify the handling of subnormals. A processor that flushes them flushes the operands
of its arithmetic as well as the results. An operator that moves elements, or whose result is
discrete, has no rounding error that could account for a flush.
"""

from collections.abc import Iterable, Sequence
from typing import Any, TypeVar

from onnx_cases.oracle.float_interval import FloatInterval
from onnx_cases.oracle.numeric_interval import NumericInterval

_EXACT_OPERATORS = frozenset(
    "Abs ArgMax ArgMin Bernoulli Binarizer Ceil Dropout Floor Greater GreaterOrEqual Hardmax IsInf "
    "IsNaN Less LessOrEqual MaxUnpool MelWeightMatrix Multinomial Neg OneHot Range Round "
    "Sign TopK TreeEnsemble".split()
)


def may_flush(op_type: str, annotations: Iterable[object]) -> bool:
    """Return whether `op_type`, with these parameter `annotations`, does float arithmetic.

    An operator that takes a base IntervalTensor calls `allow_flush` itself where it computes.
    """
    classes = (annotation.__bound__ if isinstance(annotation, TypeVar) else annotation for annotation in annotations)
    return op_type not in _EXACT_OPERATORS and any(
        annotation in (FloatInterval, NumericInterval) for annotation in classes
    )


def allow_flush(values: Sequence[Any]) -> list[Any]:
    """Widen each float interval in `values`. One that occurs twice remains one object."""
    widened = {id(value): value.allow_flush() for value in values if isinstance(value, FloatInterval)}
    return [widened.get(id(value), value) for value in values]
