"""Facts about the operands of a long sum that bound its error far below the worst case.

If every partial sum is representable, no addition rounds. An addition's error is also at most its
smaller operand, so a term of zero adds none. Both hold in any order, but not once an optimiser has
folded another node's scale into the terms, so they apply only to a graph of one node.
"""

import contextlib
from collections.abc import Callable
from contextvars import ContextVar
from typing import NamedTuple

import numpy as np

from onnx_cases.dtypes import Array
from onnx_cases.oracle.float_interval import FloatInterval, zero_nonfinite

_MAX_SHORT_TERM_COUNT = 256
_IS_ENABLED = ContextVar("analyzes_long_sums", default=False)


class Sparsity(NamedTuple):
    """For each sum, the terms whose expected value is zero and the others."""

    nonzero_count: Array
    zero_magnitude: Array | float
    """The sum of the magnitudes that the intervals of the zero terms allow."""


def analyze_long_sums() -> contextlib.AbstractContextManager[object]:
    """Enable the analysis for a `with` block."""
    return _IS_ENABLED.set(True)


def is_enabled() -> bool:
    """Return whether the caller is inside an `analyze_long_sums` block."""
    return _IS_ENABLED.get()


def is_analyzed(term_count: Array | int) -> bool:
    """Return whether the analysis applies to sums of `term_count` terms."""
    return is_enabled() and bool(np.any(term_count > _MAX_SHORT_TERM_COUNT))


def measure_sparsity(add: Callable[..., Array], *factors: FloatInterval) -> Sparsity | None:
    """Return the sparsity of the sums of products of `factors` that `add` computes.

    Returns None for dense factors, and for a type whose worst-case bound is narrow enough.
    """
    if not factors[0].precision.is_narrow or all(2 * np.count_nonzero(x.value) > x.value.size for x in factors):
        return None
    nonzero_count = add(*((x.value != 0) * 1.0 for x in factors))
    magnitudes = [zero_nonfinite(x.get_magnitude()) for x in factors]
    zero_magnitude: Array | float = 0.0
    for i, x in enumerate(factors):
        if not x.is_point:
            zero_magnitude = zero_magnitude + add(*magnitudes[:i], magnitudes[i] * (x.value == 0), *magnitudes[i + 1 :])
    return Sparsity(nonzero_count, zero_magnitude)
