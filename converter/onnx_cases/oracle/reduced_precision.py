"""The reduced precision that one runtime's options request, as a context for the oracle.

It widens tolerance intervals and never changes an expected value. Like the limits of `budget`, it
is a context variable, so one `allow_reduced_precision` block covers every caller inside it.
"""

import contextlib
import functools
import math
from collections.abc import Callable, Collection
from contextvars import ContextVar
from typing import NamedTuple

import numpy as np

from onnx_cases import dtypes
from onnx_cases.dtypes import Array, DType
from onnx_cases.oracle.precision import Precision, compute_half_ulp, get_precision

_TF32 = get_precision(dtypes.FLOAT32)._replace(
    roundoff=2.0**-11, significand_bits=11, max_finite=math.ldexp(2 - 2.0**-10, 127)
)
_CONVERTED_TYPES = dtypes.FLOAT32, dtypes.FLOAT16, dtypes.BFLOAT16


class ReducedPrecision(NamedTuple):
    """The precision reductions that a runtime's options permit."""

    product_format: Precision | None
    """The format to which the operands of a float32 product may be rounded or truncated."""
    compute_types: tuple[DType, ...]
    """The types in which any float32 or 16-bit node may be computed, least precise first."""
    quantizes_activations: bool
    """A product with a dequantized matrix may quantize its first operand to int8."""
    flushes_subnormals: bool
    """Every operator that inspects a float may treat a subnormal as zero."""

    def get_compute_types(self, dtype: DType) -> tuple[DType, ...]:
        """Return the other types in which a tensor of `dtype` may be computed."""
        if dtype not in _CONVERTED_TYPES:
            return ()
        return tuple(other for other in self.compute_types if other != dtype)


_CURRENT = ContextVar[ReducedPrecision | None]("reduced_precision", default=None)
get_reduced_precision = _CURRENT.get
"""Return the allowed reduced precision, or None if every node uses its declared type."""


def allow_reduced_precision(names: Collection[str]) -> contextlib.AbstractContextManager[object]:
    """Allow exactly the precisions in `names` for a `with` block. See `ReducedPrecision`."""
    product_format = _TF32 if "tf32-products" in names else None
    reduced = ReducedPrecision(
        get_precision(dtypes.BFLOAT16) if "bfloat16-products" in names else product_format,
        tuple(dtype for dtype in (dtypes.BFLOAT16, dtypes.FLOAT16) if dtype.name in names),
        "int8-activations" in names,
        "flush-subnormals" in names,
    )
    return _CURRENT.set(reduced if names else None)


def get_working_precision(dtype: DType) -> Precision:
    """Return the lowest precision in which a value of `dtype` may be computed."""
    reduced = _CURRENT.get()
    return _combine_precisions(dtype, reduced) if reduced else get_precision(dtype)


def get_accumulator_type(dtype: DType) -> DType:
    """Return the least precise type in which a sum of `dtype` may be accumulated."""
    reduced = _CURRENT.get()
    candidates = (dtype, *reduced.get_compute_types(dtype)) if reduced else (dtype,)
    return max(candidates, key=lambda candidate: get_precision(candidate).roundoff)


@functools.cache
def _combine_precisions(dtype: DType, reduced: ReducedPrecision) -> Precision:
    formats = [get_precision(float_format) for float_format in (dtype, *reduced.get_compute_types(dtype))]
    combined = Precision(*map(max, zip(*formats, strict=True)))
    return combined._replace(
        max_finite=min(float_format.max_finite for float_format in formats),
        significand_bits=min(float_format.significand_bits for float_format in formats),
    )


def round_to_format(values: Array, target: Precision, round_to_integer: Callable[[Array], Array]) -> Array:
    """Round the significands of `values` to `target`, with no overflow."""
    ulp = 2 * compute_half_ulp(np.maximum(np.abs(values), target.min_normal), target)
    return np.asarray(round_to_integer(values / ulp) * ulp)


def saturate(values: Array, target: Precision) -> Array:
    """Clamp the finite `values` to the range of `target`."""
    return np.where(np.isinf(values), values, np.clip(values, -target.max_finite, target.max_finite))


def compute_lowest_rounding(values: Array, target: Precision, may_truncate: bool) -> Array:
    """Return the minimum of `values` and of their possible conversions to `target`.

    A tie may be rounded either way, and an overflow may saturate.
    """
    lowest = round_to_format(values, target, lambda x: np.ceil(x - 0.5))
    if may_truncate:
        lowest = np.minimum(lowest, round_to_format(values, target, np.trunc))
    return np.where(lowest < -target.max_finite, -np.inf, np.minimum(values, saturate(lowest, target)))
