"""TOSA's compliance modes, as Arm's verifier applies them. All arrays are flat.

The names in the comments are those of the specification's pseudocode library.
"""

import dataclasses
import functools
import math
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np

from onnx_cases import dtypes, literals
from onnx_cases.case import ExpectedOutput
from onnx_cases.dtypes import Array, DType
from onnx_cases.errors import InvalidTestError
from onnx_cases.tosa import compliance
from onnx_cases.tosa.graph import BLOCK_SIZE
from onnx_crosscheck.check.accuracy import elementwise
from onnx_crosscheck.check.accuracy.errors import ErrorMeasurement, compute_absolute_error, widen_dtype


class _FloatFormat(NamedTuple):
    dtype: DType
    min_normal: float
    max_value: float
    fraction_bits: int
    min_value: float
    has_nan: bool
    has_infinity: bool


@functools.cache
def _get_float_format(dtype: DType) -> _FloatFormat:
    if dtype == dtypes.INT8:
        # MXINT8, counted in units of its last place.
        return _FloatFormat(dtype, 128, 127, 7, -128, False, False)
    info = ml_dtypes.finfo(dtype)
    normal, maximum = float(info.smallest_normal), float(info.max)
    nan, infinity = widen_dtype(literals.round_to(np.array([np.nan, np.inf]), dtype))
    has_nan, has_infinity = math.isnan(nan), math.isinf(infinity)
    return _FloatFormat(dtype, normal, maximum, int(info.nmant), -maximum, has_nan, has_infinity)


def rescale_blocks(expected: ExpectedOutput, scales: ExpectedOutput, actual_scales: Array) -> ExpectedOutput:
    """tosa_reference_check_scale: rescale `expected` from `scales` to `actual_scales`."""
    if expected.values is None or scales.values is None:
        return expected
    is_compatible = (actual_scales.dtype, actual_scales.shape) == (scales.dtype, scales.values.shape)
    has_blocks = expected.values.size == BLOCK_SIZE * actual_scales.size
    if not (expected.rule.params["mode"] == "ULP" and is_compatible and has_blocks):
        return expected
    with np.errstate(all="ignore"):
        ratio = widen_dtype(scales.values).reshape(-1, 1) / widen_dtype(actual_scales).reshape(-1, 1)
        values = widen_dtype(expected.values).reshape(len(ratio), -1) * np.nan_to_num(ratio, nan=1)
    return dataclasses.replace(expected, values=values.reshape(expected.values.shape))


def measure_errors(expected: Array, actual: Array, bounds: Array | None, params: dict[str, Any]) -> ErrorMeasurement:
    """Measure the errors of `actual` under the compliance mode that `params` selects."""
    mode = compliance.parse_mode(params, actual.dtype, "the accuracy rule")
    if bounds is None or not mode.needs_bounds:
        bounds = np.empty(0)
    if mode.needs_bounds and bounds.size != actual.size:
        raise InvalidTestError(f"the compliance mode {params['mode']} needs a bound for each element")
    if isinstance(mode, compliance.RescaleInexact):
        return _measure_rescale_inexact(expected, bounds, actual, mode.unsigned_data)
    if not (dtypes.is_float(actual.dtype) or params.get("data_type") == "MXINT8"):
        return elementwise.measure_exact(expected, actual)

    finfo = _get_float_format(actual.dtype)
    reference, output, bounds = (x.astype(np.float64, copy=False) for x in (expected, actual, bounds))
    if isinstance(mode, compliance.DotProduct):
        return _measure_dot_product(reference, output, bounds, finfo, mode)
    if isinstance(mode, compliance.FpSpecial):
        return _measure_fp_special(reference, output, bounds)
    if isinstance(mode, compliance.Ulp):
        return _measure_ulp(reference, output, finfo, mode)
    if isinstance(mode, compliance.Exact) and finfo.dtype.itemsize == 1:
        return elementwise.measure_exact(reference, output)
    tolerance = _compute_tolerance(mode, reference, bounds, finfo)
    is_mismatch = ~_is_within_bounds(reference, output, tolerance, tolerance, finfo)
    bound = "" if isinstance(mode, compliance.Exact) else params["mode"]
    return ErrorMeasurement(is_mismatch, compute_absolute_error(reference, output), tolerance, bound=bound)


def _compute_tolerance(mode: compliance.Mode, reference: Array, bounds: Array, finfo: _FloatFormat) -> Array | float:
    match mode:
        case compliance.Precomputed():
            return bounds
        case compliance.MaxRelative():
            return _compute_max_relative_bound(reference, finfo, mode)
        case compliance.ReduceProduct():
            growth = np.float64(1 + 2.0 ** (-finfo.fraction_bits - 1)) ** mode.n - 1
            return np.asarray(np.maximum(np.abs(reference), finfo.min_normal) * growth)
        case compliance.AbsError():
            return _compute_abs_error_bound(reference, bounds, finfo, mode)
        case compliance.FromBlock():
            # tosa_reference_check_from_block. The bounds file holds each element's scale.
            unit = _compute_ulp(reference / bounds, finfo) * bounds
            return np.where(unit > 0, np.maximum(unit, finfo.min_normal), 0)
    return 0.0


def _compute_ulp(reference: Array, finfo: _FloatFormat) -> Array:
    """tosa_reference_ulp: the ULP at each `reference` value.

    It is 0 for zeros, infinities and NaNs.
    """
    if finfo.dtype == dtypes.INT8:
        return np.ones_like(reference)
    power = np.maximum(np.ldexp(0.5, np.frexp(reference)[1]), finfo.min_normal)
    return np.where(np.isfinite(reference) & (reference != 0), power * 2.0**-finfo.fraction_bits, 0)


def _compute_max_relative_bound(reference: Array, finfo: _FloatFormat, mode: compliance.MaxRelative) -> Array | float:
    """RESIZE's bound, from the largest input. An 8-bit float is a float32 result, rounded."""
    compute_finfo = _get_float_format(dtypes.FLOAT32) if finfo.dtype.itemsize == 1 else finfo
    ulps = 2.0**-compute_finfo.fraction_bits * max(mode.max, compute_finfo.min_normal) * mode.ulp_bound
    tolerance = max(ulps, mode.max * mode.scale)
    if compute_finfo == finfo:
        return tolerance
    rounded = np.maximum(np.abs(reference) + tolerance, finfo.min_normal)
    return np.asarray(tolerance + rounded * 2.0**-finfo.fraction_bits)


def _compute_abs_error_bound(reference: Array, bounds: Array, finfo: _FloatFormat, mode: compliance.AbsError) -> Array:
    """calcAbsErrorBound. For SIN and COS the bounds file holds the magnitude, not the factor."""
    magnitude = np.abs(bounds if mode.bound_as_magnitude else reference)
    factor = mode.base_bound + (0 if mode.bound_as_magnitude else bounds)
    scale = np.maximum(magnitude, finfo.min_normal)
    if mode.lower_bound:
        scale = np.maximum(np.divide(mode.lower_bound, factor), scale)
    tolerance = 2.0 ** (-finfo.fraction_bits / mode.normal_divisor) * scale * factor
    tolerance = np.where(np.isfinite(factor) | (magnitude != 0), tolerance, 0)
    return np.maximum(tolerance, mode.max_compare) if mode.max_compare else tolerance


def _is_within_bounds(
    reference: Array, output: Array, below: Array | float, above: Array | float, finfo: _FloatFormat
) -> Array:
    """tosa_reference_check_fp_bnd. `below` is the tolerance toward zero, `above` away from it."""
    magnitude = np.abs(reference)
    value = np.where(reference < 0, -output, output)
    high, low = magnitude + above, magnitude - below
    if finfo.has_nan:
        high[high > finfo.max_value] = np.inf
        low[np.abs(low) > finfo.max_value] *= np.inf
    else:
        # A type with no NaN and no infinity saturates.
        low = np.minimum(low, np.where(reference < 0, -finfo.min_value, finfo.max_value))
    is_within = (low <= value) & (value <= high)
    if finfo.dtype.itemsize > 1:
        is_within |= (value == 0) & (low < finfo.min_normal)
    elif not finfo.has_infinity:
        is_within |= np.isnan(value) & (high == np.inf)
    is_within |= np.isposinf(below) & np.isposinf(above)
    is_within &= np.minimum(below, above) >= 0
    # A block whose scale should be NaN may have any scale, and any values of a type with no NaN.
    is_unconstrained = not finfo.has_nan or finfo.dtype == dtypes.FLOAT8E8M0
    return np.where(np.isnan(reference), np.isnan(output) | is_unconstrained, is_within)


def _measure_ulp(reference: Array, output: Array, finfo: _FloatFormat, mode: compliance.Ulp) -> ErrorMeasurement:
    unit = _compute_ulp(reference, finfo)
    lower = mode.ulp if mode.ulp_lower is None else mode.ulp_lower
    is_mismatch = ~_is_within_bounds(reference, output, lower * unit, mode.ulp * unit, finfo)
    error = compute_absolute_error(reference, output)
    toward_zero = np.where(reference < 0, output > reference, output < reference)
    tolerance = np.where(unit == 0, 0, np.where(toward_zero, lower, mode.ulp))
    # A reference of zero has no tolerance, so its error is counted in the smallest subnormals.
    unit[unit == 0] = finfo.min_normal * 2.0**-finfo.fraction_bits
    return ErrorMeasurement(is_mismatch, error / unit, tolerance, "ULP")


def _measure_dot_product(
    reference: Array, output: Array, bounds: Array, finfo: _FloatFormat, mode: compliance.DotProduct
) -> ErrorMeasurement:
    """tosa_reference_check_dotproduct. `bounds` is the same product of absolute values."""
    limit = mode.abs_bound or 2 * mode.ksb
    half_ulp = 2.0 ** (-1 - finfo.fraction_bits)
    must_be_nan = np.isnan(reference)
    is_overflow = np.isinf((bounds * (1 + limit * half_ulp)).astype(finfo.dtype))
    is_unspecified = must_be_nan | np.isnan(bounds) | is_overflow
    must_be_zero = ~is_unspecified & (bounds == 0)

    error = (output - reference) / np.maximum(bounds * half_ulp, finfo.min_normal)
    error[is_unspecified | must_be_zero] = 0
    is_violation = (must_be_nan & ~np.isnan(output)) | (must_be_zero & ((reference != 0) | (output != 0)))
    error[is_violation | np.isnan(error)] = np.inf
    magnitude = np.abs(error)
    measurement = ErrorMeasurement(magnitude > limit, magnitude, limit, "error units", "DOT_PRODUCT absolute")
    if not measurement.is_mismatch.any():
        measurement.aggregate_violation = _check_statistics(error, mode)
    return measurement


def _check_statistics(error: Array, mode: compliance.DotProduct) -> str:
    variance = (mode.variance_error_bound or 4 * 0.4 * mode.ksb) * error.size
    error_sum = abs(float(error.sum()))
    squared_error_sum = float(np.square(error).sum())
    # Only data sets 3 to 5 have no inherent positive bias.
    if 3 <= mode.s <= 5 and error_sum > (bias := math.sqrt(10 * variance)):
        return f"DOT_PRODUCT's bias bound is exceeded: error sum {error_sum:.6g}, allowed {bias:.6g}"
    if squared_error_sum > variance:
        return (
            "DOT_PRODUCT's variance bound is exceeded: "
            f"squared error sum {squared_error_sum:.6g}, allowed {variance:.6g}"
        )
    return ""


def _measure_fp_special(reference: Array, output: Array, bounds: Array) -> ErrorMeasurement:
    """Compare only the sign and the class of each value: NaN, infinite or finite."""
    has_same_class = (
        (np.isnan(reference) == np.isnan(output))
        & (np.isfinite(reference) == np.isfinite(output))
        & (np.signbit(reference) == np.signbit(output))
    )
    is_zero = (reference == 0) & (output == 0)
    # The bound is NaN where a product with padding is NaN. An implementation may compute it.
    is_allowed_nan = np.isnan(output) & (np.isnan(reference) | np.isnan(bounds))
    is_mismatch = ~(has_same_class | is_zero | is_allowed_nan)
    error = np.where(is_mismatch, compute_absolute_error(reference, output), 0)
    return ErrorMeasurement(is_mismatch, error, 0, bound="FP_SPECIAL")


def _measure_rescale_inexact(minimum: Array, maximum: Array, actual: Array, unsigned: bool) -> ErrorMeasurement:
    low, high, output = (values.astype(np.int64) for values in (minimum, maximum, actual))
    if unsigned:
        mask = (1 << dtypes.get_bit_width(actual.dtype)) - 1
        low, high, output = low & mask, high & mask, output & mask
    tolerance = np.where(output < low, 0, high - low)
    is_mismatch = (output < low) | (output > high)
    return ErrorMeasurement(is_mismatch, np.abs(output - low), tolerance, bound="RESCALE_INEXACT")
