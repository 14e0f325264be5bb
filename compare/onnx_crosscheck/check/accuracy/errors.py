"""The errors of one output under an accuracy rule."""

from dataclasses import dataclass

import numpy as np

from onnx_cases import dtypes
from onnx_cases.dtypes import Array


@dataclass
class ErrorMeasurement:
    """`is_mismatch`, `error` and `tolerance` are per element. `tolerance` may be a scalar."""

    is_mismatch: Array
    error: Array
    tolerance: Array | float
    unit: str = ""
    """The unit of `error` and `tolerance`, such as "ULP". Empty for an absolute difference."""
    bound: str = ""
    """The name of the bound that the mismatched elements exceed, if the rule has several."""
    aggregate_violation: str = ""
    """A description of the exceeded bound on the entire tensor, or empty."""


def widen_dtype(values: Array) -> Array:
    """Return `values` in a built-in numpy type that represents them exactly."""
    if values.dtype.kind in "Vf":
        return values.astype(np.float64 if dtypes.is_float(values.dtype) else np.int64, copy=False)
    return values


def compute_absolute_error(expected: Array, actual: Array) -> Array:
    """Return |expected - actual|: 0 for equal infinities or two NaNs, infinite for one NaN."""
    a, b = widen_dtype(expected), widen_dtype(actual)
    if a.dtype.kind in "iub" and b.dtype.kind in "iub":
        # Modulo 2**64, so that the difference of any two 64-bit integers is exact.
        high = np.maximum(a, b).astype(np.uint64)
        low = np.minimum(a, b).astype(np.uint64)
        return np.asarray(high - low)
    error = np.where((a == b) | (np.isnan(a) & np.isnan(b)), 0, np.abs(a - b))
    return np.where(np.isnan(error), np.inf, error)
