"""The precision and range of each float type, and rounding to it."""

import functools
from typing import NamedTuple

import ml_dtypes
import numpy as np

from onnx_cases import dtypes
from onnx_cases.dtypes import Array, DType


class Precision(NamedTuple):
    """The rounding error and the range of a float format."""

    roundoff: float
    """The largest relative error of one rounding."""
    wide_roundoff: float
    """The unit roundoff of the type that computes elementary functions: float32 or wider."""
    underflow_error: float
    """The largest absolute error of one rounding near zero, where float32 and wider may flush."""
    min_normal: float
    max_finite: float
    significand_bits: int
    """The significand's width, including the leading bit."""
    flush_threshold: float
    """A magnitude below this may be flushed to 0. It is 0 for a type that is never flushed."""

    @property
    def is_narrow(self) -> bool:
        return self.roundoff > self.wide_roundoff


@functools.cache
def get_precision(dtype: DType) -> Precision:
    """Return the precision of the float type `dtype`."""
    info = ml_dtypes.finfo(dtype)
    bits, min_normal = int(info.nmant) + 1, float(info.smallest_normal)
    if dtype == dtypes.FLOAT64:
        # The oracle also computes in float64, so its own rounding error doubles the unit roundoff.
        return Precision(2.0**-52, 2.0**-52, min_normal, min_normal, float(info.max), bits, min_normal)
    underflow = max(min_normal * 2.0**-bits, 2.0**-126)
    # Only types with float32's exponent range have values that are subnormal in float32.
    flush_threshold = 2.0**-126 * (min_normal <= 2.0**-126)
    return Precision(2.0**-bits, 2.0**-24, underflow, min_normal, float(info.max), bits, flush_threshold)


def round_to_nearest(values: Array, dtype: DType) -> Array:
    """Round float64 `values` to `dtype`, ties to even. An overflow gives an infinity."""
    if dtype.kind == "f" and dtype.itemsize > 1:
        return values.astype(dtype, copy=False).astype(np.float64, copy=False)
    # ml_dtypes would round twice, through float32, and some of its types have no infinity.
    float_format = get_precision(dtype)
    ulp = 2 * compute_half_ulp(np.maximum(np.abs(values), float_format.min_normal), float_format)
    rounded = np.where(np.isfinite(values), np.rint(values / ulp) * ulp, values)
    return np.where(np.abs(rounded) > float_format.max_finite, rounded * np.inf, rounded)


def compute_half_ulp(magnitudes: Array, float_format: Precision) -> Array:
    """Return half a ULP of `float_format` at each of `magnitudes`."""
    return np.asarray(np.ldexp(0.5, np.frexp(magnitudes)[1] - float_format.significand_bits) * (magnitudes != 0))
