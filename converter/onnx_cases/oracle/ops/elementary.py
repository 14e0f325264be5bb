"""Exponentials, logarithms and trigonometry. `elementary_functions` explains the tolerances."""

import numpy as np

from onnx_cases.oracle import elementary_functions
from onnx_cases.oracle.casts import round_to_integer
from onnx_cases.oracle.float_interval import FloatInterval
from onnx_cases.oracle.integer_interval import IntegerInterval
from onnx_cases.oracle.numeric_interval import NumericInterval
from onnx_cases.oracle.registry import op

op("Exp")(elementary_functions.exp)
op("Log")(elementary_functions.log)
op("Sin")(elementary_functions.sin)
op("Cos")(elementary_functions.cos)
op("Tan")(elementary_functions.tan)
op("Tanh")(elementary_functions.tanh)


@op("Sqrt")
def sqrt(x: FloatInterval) -> FloatInterval:
    return x.sqrt()


@op("Erf")
def erf(x: NumericInterval) -> NumericInterval:
    if isinstance(x, IntegerInterval):
        return round_to_integer(elementary_functions.erf(x.to_float()).clip_bounds(-x.is_signed, 1), x.dtype)
    assert isinstance(x, FloatInterval)
    return elementary_functions.erf(x)


@op("Expm1")
def expm1(x: FloatInterval) -> FloatInterval:
    """The specification requires accuracy for small results, so there is no absolute tolerance."""
    return x.add_argument_error().map_increasing(np.expm1).add_roundoff(2).add_argument_error(8)


@op("Log1p")
def log1p(x: FloatInterval) -> FloatInterval:
    return x.map_increasing(np.log1p).add_roundoff(2).add_argument_error(8)


@op("Asin")
def asin(x: FloatInterval) -> FloatInterval:
    return x.map_increasing(np.arcsin).add_function_error(16, absolute=8)


@op("Acos")
def acos(x: FloatInterval) -> FloatInterval:
    return x.map_decreasing(np.arccos).add_function_error(16, absolute=8)


@op("Atan")
def atan(x: FloatInterval) -> FloatInterval:
    return x.map_increasing(np.arctan).add_function_error(16, absolute=8)


@op("Sinh")
def sinh(x: FloatInterval) -> FloatInterval:
    return x.add_argument_error().map_increasing(np.sinh).add_function_error(16, absolute=8)


@op("Cosh")
def cosh(x: FloatInterval) -> FloatInterval:
    return abs(x).add_argument_error().map_increasing(np.cosh).add_function_error(16)


@op("Asinh")
def asinh(x: FloatInterval) -> FloatInterval:
    return x.map_increasing(np.arcsinh).add_function_error(16, absolute=8)


@op("Acosh")
def acosh(x: FloatInterval) -> FloatInterval:
    """The function is ill-conditioned at 1, where log(x + sqrt(x * x - 1)) amplifies rounding."""
    result = x.map_increasing(np.arccosh).extend_bounds(
        x.add_argument_error(1).clip_bounds(1, np.inf).map_increasing(np.arccosh), x.low > 1
    )
    return result.add_function_error(16, absolute=8)


@op("Atanh")
def atanh(x: FloatInterval) -> FloatInterval:
    """Common formulas round 1 + x or 1 - x, which perturbs the argument."""
    perturbed = x.extend_bounds(x.add_argument_error().clip_bounds(-1, 1), np.abs(x.value) < 1)
    return perturbed.map_increasing(np.arctanh).add_function_error(16, absolute=8)
