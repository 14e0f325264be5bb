"""Elementary functions, each with the error that a correct implementation may have.

ONNX specifies no accuracy for them. Tolerances are in roundings of float32, or of float64 for that
type: a relative term, and an absolute term where common formulas have an absolute error.
"""

from collections.abc import Callable

import numpy as np

from onnx_cases import dtypes
from onnx_cases.dtypes import Array
from onnx_cases.oracle import long_sums
from onnx_cases.oracle.error_function import compute_erf
from onnx_cases.oracle.float_interval import FloatInterval, zero_nonfinite
from onnx_cases.oracle.interval import UNSTABLE

_MASKED_LOGIT = -1000


def exp(x: FloatInterval) -> FloatInterval:
    y = x.add_argument_error().map_increasing(np.exp).add_function_error(8)
    if x.dtype == dtypes.FLOAT16 and long_sums.is_enabled():
        # A masked logit contributes at most the smallest subnormal, or else thousands of them would add up.
        return y.clip_bounds(0, np.where(x.high < _MASKED_LOGIT, 2.0**-24, np.inf))
    return y.clip_bounds(0, np.inf)


def log(x: FloatInterval) -> FloatInterval:
    return x.map_increasing(np.log).add_function_error(8, absolute=8)


def tanh(x: FloatInterval) -> FloatInterval:
    return x.map_increasing(np.tanh).add_function_error(32, absolute=8)


def sigmoid(x: FloatInterval) -> FloatInterval:
    """Compute the sigmoid of `x`, with the absolute error of an implementation based on tanh."""
    return x.add_argument_error().map_increasing(lambda a: 1 / (1 + np.exp(-a))).add_function_error(16, absolute=8)


def erf(x: FloatInterval) -> FloatInterval:
    """Compute erf(x). A common approximation has a 16th power, which multiplies its error by 16."""
    return x.map_increasing(compute_erf).add_function_error(16, absolute=40)


def softplus(x: FloatInterval) -> FloatInterval:
    """Compute log(1 + exp(x)), whose sum may be rounded. The result is finite wherever `x` is."""
    return x.map_increasing(lambda a: np.logaddexp(a, 0)).add_function_error(16, 8).widen_absolute(x.precision.roundoff)


def sin(x: FloatInterval) -> FloatInterval:
    return _apply_sinusoid(x, np.sin)


def cos(x: FloatInterval) -> FloatInterval:
    return _apply_sinusoid(x, np.cos)


def _apply_sinusoid(x: FloatInterval, function: Callable[[Array], Array]) -> FloatInterval:
    result = x.with_arrays(function(x.value), undefined_flags=x.undefined_flags)
    if not x.tracks_bounds:
        return result
    # The derivatives of sin and cos are at most 1 in magnitude.
    radius = x.add_argument_error().get_radius()
    result = result.widen_absolute(np.minimum(radius, 2)).clip_bounds(-1, 1).mark_undefined(np.isinf(radius), UNSTABLE)
    return result.add_function_error(8, absolute=8)


def tan(x: FloatInterval) -> FloatInterval:
    x = x.add_argument_error()
    result = x.map_increasing(np.tan)
    has_pole = (x.high - x.low >= np.pi) | (result.low > result.high)
    return result.mark_undefined(has_pole, UNSTABLE).add_function_error(16, absolute=8)


def power(x: FloatInterval, y: FloatInterval) -> FloatInterval:
    """Compute C's pow(x, y). The error of the form exp(y log x) grows with y log x."""
    # For a scalar exponent of 0.5, np.power takes a square root, which differs at -infinity.
    result = x.map_monotonic(np.float_power, y)
    if not x.tracks_bounds:
        return result
    may_be_zero = x.may_be_zero()
    result = result.extend_bounds(x.make_constant(0).map_monotonic(np.float_power, y), may_be_zero & (x.low < x.high))
    # A negative base needs an integer exponent. The sign of a zero base sets that of an infinity.
    result = result.mark_undefined((x.low < 0) & (y.low < y.high), UNSTABLE)
    result = result.mark_undefined(may_be_zero & (y.low < 0) & (not x.is_input_data), UNSTABLE)
    return result.add_function_error(16 + 4 * zero_nonfinite(np.log(np.abs(result.value)), np.abs))
