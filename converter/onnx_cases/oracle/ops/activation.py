"""Activation functions. A piecewise function is unspecified for NaN, which matches no branch."""

import math

import numpy as np

from onnx_cases import dtypes
from onnx_cases.oracle.casts import cast_to_integer
from onnx_cases.oracle.elementary_functions import erf, exp, sigmoid, softplus, tanh
from onnx_cases.oracle.error_function import compute_erf
from onnx_cases.oracle.errors import UndefinedBehaviorError
from onnx_cases.oracle.float_interval import FloatInterval
from onnx_cases.oracle.integer_interval import IntegerInterval
from onnx_cases.oracle.interval import select_where
from onnx_cases.oracle.numeric_interval import NumericInterval
from onnx_cases.oracle.registry import op

op("Sigmoid")(sigmoid)
op("Softplus")(softplus)


def _mark_indeterminate(y: FloatInterval, x: FloatInterval) -> FloatInterval:
    """Mark `y` unspecified where an infinite `x` gives NaN, since the limit is also correct."""
    return y.mark_undefined(np.isinf(x.value) & y.is_nan)


@op("Relu")
def relu(x: NumericInterval) -> NumericInterval:
    return x.maximum(0)


@op("LeakyRelu")
def leaky_relu(x: FloatInterval, *, alpha: float) -> FloatInterval:
    return _mark_indeterminate(select_where(x.mark_nan_undefined() < 0, x * alpha, x), x)


@op("PRelu")
def prelu(x: NumericInterval, slope: NumericInterval) -> NumericInterval:
    return select_where(x.mark_nan_undefined() < 0, x * slope, x)


@op("ThresholdedRelu")
def thresholded_relu(x: FloatInterval, *, alpha: float) -> FloatInterval:
    return select_where(x.mark_nan_undefined() > alpha, x, x.make_constant(0))


@op("Shrink")
def shrink(x: NumericInterval, *, lambd: float, bias: float) -> NumericInterval:
    if isinstance(x, IntegerInterval):
        return _shrink_integers(x, lambd, bias)
    x = x.mark_nan_undefined()
    return select_where(x < -lambd, x + bias, select_where(x > lambd, x - bias, x.make_constant(0)))


def _shrink_integers(x: IntegerInterval, lambd: float, bias: float) -> NumericInterval:
    """The specification uses float attributes, but the function body casts them to integers."""
    as_float = x.to_float(dtypes.FLOAT32)
    as_float = as_float.extend_bounds(as_float.add_roundoff(2), as_float.get_magnitude() > 2**22).with_dtype(
        dtypes.FLOAT64
    )

    def apply_shrink(threshold: float, shift: float) -> IntegerInterval:
        upper_branch = select_where(
            as_float > threshold, as_float.map_monotonic(np.add, -shift), as_float.make_constant(0)
        )
        return cast_to_integer(
            select_where(as_float < -threshold, as_float.map_monotonic(np.add, shift), upper_branch), x.dtype
        )

    spec_result = apply_shrink(lambd, bias)
    body_result = apply_shrink(math.trunc(lambd), math.trunc(bias))
    return spec_result.extend_bounds(body_result).mark_undefined(not x.is_signed and lambd >= 1)


def _compute_expm1(x: FloatInterval) -> FloatInterval:
    """Compute exp(x) - 1, as in the specification's formulas, for the negative elements of `x`."""
    negative_part = x.clip_bounds(-np.inf, 0)
    return (exp(negative_part) - 1).with_value(np.expm1(x.value))


@op("Elu")
def elu(x: FloatInterval, *, alpha: float) -> FloatInterval:
    return select_where(x.mark_nan_undefined() < 0, _compute_expm1(x) * alpha, x)


@op("Selu")
def selu(x: FloatInterval, *, alpha: float, gamma: float) -> FloatInterval:
    return select_where(x.mark_nan_undefined() > 0, x, _compute_expm1(x) * alpha) * gamma


@op("Celu")
def celu(x: FloatInterval, *, alpha: float) -> FloatInterval:
    negative_branch = (exp(x / alpha) - 1).with_value(np.expm1(x.value / alpha)) * alpha
    return x.maximum(0).map_monotonic(np.add, negative_branch.minimum(0)).add_roundoff()


@op("HardSigmoid")
def hard_sigmoid(x: FloatInterval, *, alpha: float, beta: float) -> FloatInterval:
    # It may also be computed as (x + beta / alpha) * alpha.
    return (x * alpha + beta).add_roundoff(2).minimum(1).maximum(0)


@op("HardSwish")
def hard_swish(x: FloatInterval) -> FloatInterval:
    return _mark_indeterminate(x * hard_sigmoid(x, alpha=1 / 6, beta=0.5), x)


@op("Softsign")
def softsign(x: FloatInterval) -> FloatInterval:
    return _mark_indeterminate(x / (abs(x) + 1), x)


@op("Swish")
def swish(x: FloatInterval, *, alpha: float) -> FloatInterval:
    return _apply_gate(x, sigmoid(x * alpha))


@op("Mish")
def mish(x: FloatInterval) -> FloatInterval:
    return _apply_gate(x, tanh(softplus(x)))


@op("Gelu")
def gelu(x: FloatInterval, *, approximate: str) -> FloatInterval:
    if approximate == "none":
        # 1 + erf(x) cancels for x < 0. The bounds allow for that, and the expected value avoids it.
        exact = compute_erf(x.value * -math.sqrt(0.5), is_complement=True) / 2
        gate = ((erf(x / _make_body_constant(x, math.sqrt(2))) + 1) * 0.5).with_value(exact)
    elif approximate == "tanh":
        # The function body stores 2 / pi to 8 digits, and takes its square root.
        factor = _make_body_constant(x, math.sqrt(2 / math.pi)).extend_bounds(_make_body_constant(x, 0.63661977).sqrt())
        inner = (x + x * x.square() * _make_body_constant(x, 0.044715)) * factor
        gate = ((tanh(inner) + 1) * 0.5).with_value(1 / (1 + np.exp(-2 * inner.value)))
    else:
        raise UndefinedBehaviorError(f"approximate must be 'none' or 'tanh', not {approximate!r}")
    return _apply_gate(x, gate)


def _make_body_constant(x: FloatInterval, constant: float) -> FloatInterval:
    """Return an interval of `constant` and its float32 value, which ONNX's function bodies use."""
    return x.coerce_operand(constant).extend_bounds(x.coerce_operand(float(np.float32(constant))))


@op("SwiGLU")
def swiglu(gate: FloatInterval, x: FloatInterval, *, alpha: float) -> FloatInterval:
    return _apply_gated_unit(swish(gate, alpha=alpha), x)


@op("GeGLU")
def geglu(gate: FloatInterval, x: FloatInterval, *, approximate: str) -> FloatInterval:
    return _apply_gated_unit(gelu(gate.promote_to_float32(), approximate=approximate), x).with_dtype(x.dtype)


def _apply_gated_unit(gate: FloatInterval, x: FloatInterval) -> FloatInterval:
    if gate.shape != x.shape:
        raise UndefinedBehaviorError(f"the input shapes {gate.shape} and {x.shape} differ")
    return gate * x


def _apply_gate(x: FloatInterval, gate: FloatInterval) -> FloatInterval:
    return _mark_indeterminate(x * gate, x)
